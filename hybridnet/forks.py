"""State that must not follow a process through a fork.

A child has only the thread that forked, so a lock that another one held would stay locked for ever.
"""

import importlib
import logging  # noqa: F401 (see below)
import os
import threading
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# Imports take logging's lock, so a fork must take this one first. The latest hook runs first.
_importing = threading.RLock()
os.register_at_fork(
    before=lambda: _importing.acquire(),
    after_in_parent=lambda: _importing.release(),
    after_in_child=lambda: globals().update(_importing=threading.RLock()),
)


def import_before_fork(module: str) -> ModuleType:
    """Make a fork wait for this import, or the child would find the module's lock held."""
    with _importing:
        return importlib.import_module(module)


class Cached(Generic[T]):
    """As ``functools.cached_property``, without the lock that Python 3.11 gives it."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __set_name__(self, owner_type: type, name: str) -> None:
        self._name = name

    def __get__(self, owner: object, owner_type: type | None = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        value: T = vars(owner).setdefault(self._name, self._compute(owner))  # The first one wins.
        return value


class PerProcess(Cached[T]):
    """A cached value that a forked child computes again."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        def noting(owner: object) -> T:
            self._owners[id(owner)] = owner
            return compute(owner)

        super().__init__(noting)
        self._owners = weakref.WeakValueDictionary[int, object]()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        for owner in list(self._owners.values()):
            vars(owner).pop(self._name, None)


def own_lock() -> "PerProcess[threading.RLock]":
    """Give each instance of a class a reentrant lock, which is free in a forked child."""
    return PerProcess(lambda _: threading.RLock())
