"""Weights as they were at one moment, and what plans derive from them: folded and packed copies."""

import functools
import itertools
import weakref
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from hybridnet.background import in_background
from hybridnet.device import CPU
from hybridnet.errors import ShapeError
from hybridnet.forks import own_lock
from hybridnet.graph import Value, in_order
from hybridnet.host_memory import Memory, Version, can_reserve_freely, fault_in, fresh_pages
from hybridnet.plan.backend import Workspaces
from hybridnet.plan.program import Plan
from hybridnet.plan.views import aligned
from hybridnet.primitives.movement import literal
from hybridnet.storage import empty_on
from hybridnet.tensor import Tensor

_WORTH_MAPPING = 2**19  # Values. Fewer never get huge pages.
_GROWTH = 3  # Through Winograd, few classifiers' weights grow more than this.
_MOST_EXPECTED = 2**28 // _GROWTH


class Weights:
    """A snapshot that never changes: a write to any tensor leads to a new one.

    Derived constants live here, on ``device``, so that plans for other input sizes share them.
    The source of a constant leaf is its tensor.
    """

    _lock = own_lock()

    def __init__(self, tensors: Iterable[Tensor], device: str) -> None:
        self._versions: dict[Tensor, Version] = {
            t: t.storage.version_near(device, t.size) for t in tensors
        }
        self.device, self._sure_at = device, -1
        self.shapes = [tensor.shape for tensor in self._versions]
        self._derived: weakref.WeakKeyDictionary[Value, Memory] = weakref.WeakKeyDictionary()
        self._bound: weakref.WeakKeyDictionary[Plan, Any] = weakref.WeakKeyDictionary()
        self._spare: Memory | None = None  # For the first constants.

    def refreshed(self) -> "Weights":
        """Return this snapshot if it still holds; else a new one, with all that still applies."""
        doubts = Version.doubts
        if doubts == self._sure_at or self._is_current():
            self._sure_at = doubts
            return self
        latest = Weights(self._versions, self.device)
        changed = {t for t, version in latest._versions.items() if version is not self._versions[t]}
        if not changed and latest.shapes == self.shapes:
            return self
        with self._lock:
            lasting = {
                value: array
                for value, array in self._derived.items()
                if not any(x.op is None and x.source in changed for x in in_order([value]))
            }
            # Arrays share allocations, so a few small ones would keep all the stale ones too.
            if 2 * sum(x.size for x in lasting) >= sum(x.size for x in self._derived):
                latest._derived.update(lasting)
            # A pass that still holds this snapshot can derive them again.
            self._derived.clear()
            self._bound.clear()
        return latest

    def _is_current(self) -> bool:
        """Any reader of the same values makes a version current again, whatever its shape."""
        shapes = [tensor.shape for tensor in self._versions]
        return shapes == self.shapes and all(x.is_current for x in self._versions.values())

    def expect_plan(self, outputs: Iterable[Value]) -> None:
        """While a first plan for the CPU is made, let another core fault in its constants' memory.

        That is most of what packing takes. In float32 they are no smaller than the weights.
        """
        size = sum(x.size for x in in_order(outputs) if x.op is None and x.is_constant)
        if _WORTH_MAPPING <= size <= _MOST_EXPECTED and can_reserve_freely():
            with self._lock, suppress(ShapeError):
                spare = fresh_pages(4 * _GROWTH * size)
                self._spare = np.frombuffer(spare, np.float32)
                in_background(functools.partial(fault_in, spare[: 4 * size], backwards=True))

    def bound_to(self, plan: Plan) -> Any:
        """Return the constants for ``plan.run``, computing those that no other plan has needed."""
        bound = self._bound.get(plan)
        if bound is None:
            with self._lock:
                if missing := [value for value in plan.constants if value not in self._derived]:
                    self._derive(missing, plan)
                bound = self._bound[plan] = plan.bind([self._derived[x] for x in plan.constants])
        return bound

    def _derive(self, values: Sequence[Value], user: Plan) -> None:
        starts = [0, *itertools.accumulate(aligned(x.size) for x in values)]
        memory, self._spare = self._spare, None
        is_mostly_used = memory is not None and 2 * starts[-1] > memory.size // _GROWTH
        if memory is None or memory.size < starts[-1] or not is_mostly_used:
            memory = _room_on(self.device, starts[-1])
        arrays = [memory[start : start + x.size] for start, x in zip(starts, values, strict=False)]

        plan = user.deriving(tuple(values))
        with ExitStack() as locks:  # Or another thread could write a weight as it is being read.
            for storage in sorted({tensor.storage for tensor in self._versions}, key=id):
                locks.enter_context(storage.lock)
            plan.run([self.values_of(x) for x in plan.inputs], arrays, plan.bind([]), Workspaces())
        self._derived.update(zip(values, arrays, strict=True))

    def values_of(self, leaf: Value) -> Memory:
        if leaf.op is literal:
            return literal.definition(**leaf.attributes)
        values: Memory = self._versions[leaf.source].values
        return values


def _room_on(device: str, size: int) -> Memory:
    if device == CPU and size >= _WORTH_MAPPING:
        fault_in(memory := fresh_pages(4 * size), only_huge=True)
        return np.frombuffer(memory, np.float32)
    return empty_on(device, size)
