"""Holding back Python's cycle collector while a graph is built.

Thousands of new objects would set it off many times, at last over the whole heap, to find nothing.
That was a third of the time to plan a net.
"""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_holders: set[int] = set()  # The threads that found it on, and must turn it on again.


@contextmanager
def collector_paused() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    try:
        _holders.add(threading.get_ident())
        gc.disable()
        yield
    finally:
        gc.enable()
        _holders.discard(threading.get_ident())


def _resume_in_child() -> None:
    if _holders:
        _holders.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)
