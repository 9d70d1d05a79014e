"""Sources that read their batches from files, ahead of the passes that need them."""

import functools
import os
import weakref
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np
from numpy.typing import NDArray

from hybridnet.blob import Blob
from hybridnet.host_memory import Array
from hybridnet.layers.fillers import pass_generator
from hybridnet.layers.sources import Source
from hybridnet.tensor import Shape

Batch = Sequence[Array]  # One array for each top.
# Gives batch n for a seed, whatever it gave before. It must not refer to its layer.
Loader = Callable[[int, int], Batch]

_BATCHES_AHEAD = 4


class Prefetcher:
    """A thread that loads consecutive batches. It ends when this object is dropped."""

    def __init__(self, load: Callable[[int], Batch], first: int, depth: int) -> None:
        self.process = os.getpid()
        self._load, self._next = load, first
        self._thread = ThreadPoolExecutor(1, "hybridnet-prefetch")
        weakref.finalize(self, self._thread.shutdown, wait=False, cancel_futures=True)
        self._queue = deque(self._submit() for _ in range(depth))

    def take(self) -> Future[Batch]:
        """Wait for the next batch, or for the error that it ended in."""
        wait([self._queue[0]])
        self._queue.append(self._submit())
        return self._queue.popleft()

    def _submit(self) -> Future[Batch]:
        self._next += 1
        return self._thread.submit(self._load, self._next - 1)


class PrefetchingSource(Source):
    """Its files are opened for the first pass, so that a net can be built and run without them."""

    _prefetcher: Prefetcher | None = None

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.check(self.param.batch_size, "batch_size must be set, and above 0.")
        super().setup(bottom)
        self._seed, self._batches = int(pass_generator().integers(2**53)), 0

    @abstractmethod
    def open(self) -> Loader:
        """Check the files, and return what reads them."""

    @property
    def batches_ahead(self) -> int:
        return _BATCHES_AHEAD

    @property
    def progress(self) -> dict[str, int]:
        return {"seed": self._seed, "batches": self._batches}

    @progress.setter
    def progress(self, saved: Mapping[str, int]) -> None:
        self._seed, self._batches = saved.get("seed", self._seed), saved.get("batches", 0)
        self._prefetcher = None

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        # A thread does not follow its process through a fork.
        if self._prefetcher is None or self._prefetcher.process != os.getpid():
            load = functools.partial(self.open(), self._seed)
            self._prefetcher = Prefetcher(load, self._batches, self.batches_ahead)
        loaded = self._prefetcher.take()
        self._batches += 1  # Even if it failed, so that a script can catch the error and go on.
        for blob, array in zip(top, loaded.result(), strict=False):
            blob.overwrite(array)


def random_for(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    """Return a generator that these arguments alone decide."""
    key = (int.from_bytes(purpose.encode()), *counters)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def epoch_order(count: int, shuffle: bool, seed: int, *counters: int) -> NDArray[np.intp]:
    """Return the order of ``count`` items in the epoch that the counters name."""
    return random_for(seed, "order", *counters).permutation(count) if shuffle else np.arange(count)
