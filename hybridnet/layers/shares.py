"""Which share of the training data a net reads, when it is one of several replicas."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from hybridnet.layers.fillers import own_generator


class Share(NamedTuple):
    rank: int
    replicas: int


WHOLE = Share(0, 1)
_share = ContextVar("share", default=WHOLE)


def solver_rank() -> int:
    """Within a Python layer's methods, the number of its replica. The root's is 0."""
    return _share.get().rank


def solver_count() -> int:
    """Within a Python layer's methods, how many replicas share its data. In a test net, 1."""
    return _share.get().replicas


@contextmanager
def as_replica(share: Share, random: np.random.Generator) -> Iterator[None]:
    """Within the block, this thread builds or runs that replica. The root draws as any net does."""
    with ExitStack() as stack:
        stack.callback(_share.reset, _share.set(share))
        stack.callback(own_generator.reset, own_generator.set(random if share.rank else None))
        yield
