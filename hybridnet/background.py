"""Letting another core do slow work outside Python, while this one builds a graph."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Start the work, and return a function that waits for its result.

    It should be one long call that frees the GIL: taking that back can take 5 ms each time. If it
    fails, or no thread can be had, the function does it again, and so raises any error itself.
    """
    results: list[T] = []

    def attempt() -> None:
        with suppress(Exception):
            results.append(work())

    thread = threading.Thread(target=attempt, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return work

    def result() -> T:
        thread.join()
        return results.pop() if results else work()

    return result
