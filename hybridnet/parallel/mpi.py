"""The link between processes. Importing this module starts MPI."""

import atexit
import enum
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import mpi4py.run
import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status

from hybridnet.errors import DeviceError
from hybridnet.glog import mute_log
from hybridnet.gpu import GpuArray
from hybridnet.host_memory import Array, Memory, aligned_empty
from hybridnet.parallel.arithmetic import copy
from hybridnet.parallel.link import T

_POLL_SECONDS = 0.0005
_LONGEST_NAP = 0.005


class _Purpose(enum.IntEnum):
    """What a rank has come to meet the others for."""

    BROADCAST, GATHER, ANNOUNCE, COLLECT, EXIT = range(5)


class Ranks:
    """This process's `Job`. From now on only rank 0 logs, and an uncaught error ends all ranks."""

    def __init__(self, launched: int) -> None:
        if MPI.COMM_WORLD.size != launched:
            raise DeviceError(
                f"{launched} ranks were started, but MPI sees {MPI.COMM_WORLD.size}. Use the "
                f"mpiexec that belongs to mpi4py's library, {MPI.get_vendor()[0]}."
            )
        self._world = MPI.COMM_WORLD.Dup()  # A script's own messages stay apart.
        self.rank, self.size = self._world.rank, self._world.size
        self._courier = ThreadPoolExecutor(1, "hybridnet-mpi")
        self._sums: list[tuple[Future[None], Array, Memory]] = []
        self._is_awaited = threading.Event()
        self._has_failed = False
        if self.rank:
            mute_log()
        self._watch_for_failure()
        atexit.register(self._leave)

    def start_sum(self, values: Memory) -> None:
        host = _on_host(values, is_read=True)
        self._sums.append((self._courier.submit(self._sum, host), host, values))

    def finish_sums(self) -> None:
        self._is_awaited.set()
        while self._sums:
            future, host, values = self._sums[0]
            future.result()
            if host is not values:
                copy(values, host)
            del self._sums[0]
        self._is_awaited.clear()

    def broadcast(self, arrays: Sequence[Memory]) -> None:
        self._meet(_Purpose.BROADCAST)
        for values in arrays:
            self._world.Bcast(host := _on_host(values, is_read=self.rank == 0))
            if self.rank and host is not values:
                copy(values, host)

    def gather(self, item: T) -> list[T]:
        self._meet(_Purpose.GATHER)
        return self._world.allgather(item)

    def announce(self, item: T) -> T:
        self._meet(_Purpose.ANNOUNCE)
        announced: T = self._world.bcast(item)
        return announced

    def collect(self, item: T) -> list[T]:
        self._meet(_Purpose.COLLECT)
        return self._world.gather(item) or []

    def abandon(self, status: int = 1) -> None:
        self._has_failed = True
        set_abort_status(status)

    def _watch_for_failure(self) -> None:
        """A failure aborts the job at exit, and that must wait for nobody."""
        report = sys.excepthook

        def report_and_abandon(*error: Any) -> None:
            self.abandon()
            report(*error)

        def note_status(status: Any) -> None:
            """`python -m mpi4py` calls this when a script exits, with any status."""
            self._has_failed |= getattr(status, "code", status) not in (None, 0)
            set_abort_status(status)

        sys.excepthook, mpi4py.run.set_abort_status = report_and_abandon, note_status

    def _sum(self, values: Array) -> None:
        """MPI moves data only within its calls, so this thread makes them while kernels run."""
        request = self._world.Iallreduce(MPI.IN_PLACE, values)
        while not (self._has_failed or request.Test()):
            self._is_awaited.wait(_POLL_SECONDS)

    def _leave(self) -> None:
        """Ranks that still count on this one would wait for ever, unless they heard of its exit."""
        if not (self._has_failed or MPI.Is_finalized()):
            try:
                self._meet(_Purpose.EXIT)
            except DeviceError as error:
                sys.stderr.write(f"hybridnet (rank {self.rank}): error: {error}\n")

    def _meet(self, purpose: _Purpose) -> None:
        """A blocking call would spin on a core, and hold up signal handlers, until all had come."""
        if self._has_failed:
            raise DeviceError("This rank has failed before, so the job cannot go on.")
        purposes = np.full(self.size, purpose, np.uint8)
        request, started = self._world.Iallgather(MPI.IN_PLACE, purposes), time.monotonic()
        while not request.Test():
            time.sleep(min((time.monotonic() - started) / 16, _LONGEST_NAP))
        if (purposes != purpose).any():
            self.abandon()
            raise DeviceError(
                f"{_describe_discord(purposes.tolist())} All ranks must make the same calls to "
                "the solver, `snapshot` and `restore` included, and as many steps."
            )


def _describe_discord(purposes: list[int]) -> str:
    if _Purpose.EXIT in purposes:
        return f"Rank {purposes.index(_Purpose.EXIT)} has exited, but another still needs it."
    rank = next(rank for rank, purpose in enumerate(purposes) if purpose != purposes[0])
    return f"Rank {rank} is in another call than rank 0."


def _on_host(values: Memory, is_read: bool) -> Array:
    """Not every MPI can reach a GPU's memory."""
    if not isinstance(values, GpuArray):
        return values
    host = aligned_empty((values.size,))
    if is_read:
        values.download(host)
    return host
