"""Sources that read their batches from files, ahead of the passes that need them."""

import functools
import itertools
import os
import threading
import weakref
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np
from numpy.typing import NDArray

from hybridnet.blob import Blob
from hybridnet.host_memory import Array, aligned_empty
from hybridnet.layers.fillers import pass_generator
from hybridnet.layers.shares import solver_count, solver_rank
from hybridnet.layers.sources import Source
from hybridnet.tensor import Shape

Batch = Sequence[Array]  # One array for each top.
# Given a seed and a position in the endless run of samples, it gives the batch that starts there,
# whatever it gave before. It must not refer to its layer.
Loader = Callable[[int, int], Batch]

_BATCHES_AHEAD = 4
_THREAD_NAME = "hybridnet-prefetch"

_executors = weakref.WeakSet[ThreadPoolExecutor]()


class Prefetcher:
    """A thread that loads the batches at those positions. It ends when this object is dropped."""

    def __init__(self, load: Callable[[int], Batch], positions: Iterator[int], depth: int) -> None:
        self.process = os.getpid()
        self._load, self._positions = load, positions
        self._thread = ThreadPoolExecutor(1, _THREAD_NAME)
        _executors.add(self._thread)
        weakref.finalize(self, self._thread.shutdown, wait=False, cancel_futures=True)
        self._queue = deque(self._submit() for _ in range(depth))

    def take(self) -> Future[Batch]:
        """Wait for the next batch, or for the error that it ended in."""
        wait([self._queue[0]])
        self._queue.append(self._submit())
        return self._queue.popleft()

    def _submit(self) -> Future[Batch]:
        return self._thread.submit(self._load, next(self._positions))


def stop_prefetching() -> None:
    """Wait for every thread to end, even one whose net has gone. For a process about to exit."""
    for executor in list(_executors):
        executor.shutdown(wait=False)
    for thread in threading.enumerate():
        if thread.name.startswith(_THREAD_NAME):
            thread.join()


class PrefetchingSource(Source):
    """Its files are opened for the first pass, so that a net can be built and run without them.

    Replicas take consecutive batches, which together are the batch of one larger net.
    """

    _prefetcher: Prefetcher | None = None

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.check(self.param.batch_size, "batch_size must be set, and above 0.")
        super().setup(bottom)
        self._seed, self._batches = int(pass_generator().integers(2**53)), 0
        self._position = 0  # How many samples all the replicas have taken.
        self._offset = solver_rank() * self.param.batch_size
        self._stride = solver_count() * self.param.batch_size

    @abstractmethod
    def open(self) -> Loader:
        """Check the files, and return what reads them."""

    def checked_loader(self) -> Loader:
        for shape in self.shapes:
            aligned_empty(shape)  # A batch that no memory holds is refused before it is read.
        return self.open()

    @property
    def batches_ahead(self) -> int:
        return _BATCHES_AHEAD

    @property
    def progress(self) -> dict[str, int]:
        return {"seed": self._seed, "batches": self._batches, "position": self._position}

    @progress.setter
    def progress(self, saved: Mapping[str, int]) -> None:
        self._seed, self._batches = saved.get("seed", self._seed), saved.get("batches", 0)
        self._position = saved.get("position", self._batches * self.param.batch_size)
        self._prefetcher = None

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        # A thread does not follow its process through a fork.
        if self._prefetcher is None or self._prefetcher.process != os.getpid():
            load = functools.partial(self.checked_loader(), self._seed)
            positions = itertools.count(self._position + self._offset, self._stride)
            self._prefetcher = Prefetcher(load, positions, self.batches_ahead)
        loaded = self._prefetcher.take()
        # Even if it failed, so that a script can catch the error and go on.
        self._batches, self._position = self._batches + 1, self._position + self._stride
        for blob, array in zip(top, loaded.result(), strict=False):
            blob.overwrite(array)


def random_for(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    """Return a generator that these arguments alone decide."""
    key = (int.from_bytes(purpose.encode()), *counters)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def epoch_order(count: int, shuffle: bool, seed: int, *counters: int) -> NDArray[np.intp]:
    """Return the order of ``count`` items in the epoch that the counters name."""
    return random_for(seed, "order", *counters).permutation(count) if shuffle else np.arange(count)
