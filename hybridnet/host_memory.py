"""Host memory, and how the engine learns that a script may have changed it.

Scripts get writable NumPy views, so a write cannot be seen as it happens. What can be seen is
whether any view still exists. While one does the memory is *exposed*, and is compared with a copy
before each use; once the last view has gone it is compared one final time.
"""

import ctypes
import math
import mmap
import resource
import sys
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hybridnet.device import kernels_for
from hybridnet.errors import ShapeError
from hybridnet.gpu import GpuArray
from hybridnet.limits import check_tensor

Array = NDArray[Any]
Memory = Array | GpuArray

_CACHE_LINE = 64
_HUGE_PAGE = 2**21
_WORTH_ALIGNING = 4096  # Values.


def aligned_zeros(size: int, dtype: DTypeLike = np.float32) -> Array:
    return _aligned(np.zeros, size, dtype)


def aligned_empty(shape: tuple[int, ...]) -> Array:
    if (size := math.prod(shape)) < _WORTH_ALIGNING:
        return np.empty(shape, np.float32)
    return _aligned(np.empty, size, np.float32).reshape(shape)


def fresh_pages(length: int) -> memoryview:
    """Return bytes for `fault_in`. NumPy would ask for huge pages, however slowly they come."""
    try:
        return memoryview(mmap.mmap(-1, max(length, 1), mmap.MAP_PRIVATE))[:length]
    except OSError:
        raise _too_large(length) from None


def fault_in(memory: memoryview, *, backwards: bool = False, only_huge: bool = False) -> None:
    """Touch the pages without the GIL; ``backwards``, to meet a thread that is filling them.

    ``only_huge`` leaves any small ones to the threads that will fill them, which share that work.
    """
    kernels_for("baseline").fault_in(memory, backwards, only_huge)


def can_reserve_freely() -> bool:
    """Whether pages cost nothing until used. ``ulimit -v`` counts them, and threads' stacks."""
    kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA
    return all(resource.getrlimit(kind)[0] == resource.RLIM_INFINITY for kind in kinds)


def _too_large(length: int) -> ShapeError:
    return ShapeError(f"Cannot allocate {length / 2**30:.1f} GiB. Use a smaller batch or input.")


def _aligned(allocate: Callable[..., Array], size: int, dtype: DTypeLike) -> Array:
    """Return a flat array that starts on a cache line; a large one, on a huge page."""
    length = size * np.dtype(dtype).itemsize
    # NumPy asks the kernel for huge pages from 4 MiB on.
    alignment = _HUGE_PAGE if length >= _HUGE_PAGE else _CACHE_LINE
    try:
        raw = allocate(length + alignment, np.uint8)
    except (MemoryError, ValueError):
        raise _too_large(length) from None
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % alignment
    return raw[start : start + length].view(dtype)


class Version:
    """A storage's values at one moment. Its identity serves as a version number.

    It shares the storage's memory until something may write there, and is then given a copy.
    """

    __slots__ = ("__weakref__", "_shared", "is_current", "values")
    doubts: ClassVar[int] = 0  # Of all versions: while it stands still, the current ones stay so.

    def __init__(self, memory: Memory, size: int) -> None:
        self.values: Any = memory[:size]
        self._shared: Memory | None = memory
        self.is_current = True  # Known to be, without a comparison.

    @property
    def is_attached(self) -> bool:
        return self._shared is not None

    def holds(self, memory: Array, size: int) -> bool:
        if self.values.size != size:
            return False
        return self._shared is memory or _same_bits(self.values, memory[:size])

    def attach(self, memory: Array) -> None:
        self.values, self._shared, self.is_current = memory[: self.values.size], memory, True

    def detach(self) -> None:
        if self._shared is not None:
            self.values, self._shared = self.values.copy(), None
        self.doubt()

    def doubt(self) -> None:
        self.is_current = False
        Version.doubts += 1


class _Lease:
    """The base of the arrays made from it, so it lives exactly as long as any of them."""

    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self.__array_interface__ = memory.__array_interface__


def is_live_view(value: object) -> bool:
    """Whether it is an array that reaches a tensor's memory."""
    while isinstance(value, np.ndarray):
        value = value.base
    return isinstance(value, _Lease)


def nobody() -> None:
    """Stands in for a weak reference to something that is gone."""


class HostMemory:
    """A flat buffer, allocated when it is first needed."""

    def __init__(self, size: int = 0, dtype: DTypeLike = np.float32) -> None:
        self.size, self.dtype = size, np.dtype(dtype)
        self._memory: Array | None = None
        self._borrowed: _Lease | None = None  # Holds the caller's array, if the memory is that.
        self._lease: Callable[[], _Lease | None] = nobody
        self._version: Callable[[], Version | None] = nobody

    @classmethod
    def owning(cls, memory: Array) -> Self:
        """Use a flat array that no script can reach."""
        host = cls(memory.size, memory.dtype)
        host._memory = memory
        return host

    @classmethod
    def borrowing(cls, array: Array) -> Self:
        """Use a caller's C-contiguous array as the memory."""
        lease = _Lease(array)
        host = cls.owning(np.asarray(lease).reshape(-1))
        host._borrowed = lease
        return host

    @property
    def is_allocated(self) -> bool:
        return self._memory is not None

    @property
    def is_exposed(self) -> bool:
        """Whether an array that a script holds can reach this memory."""
        return self._lease() is not None or self.is_borrowed

    @property
    def is_borrowed(self) -> bool:
        """Whether the memory is a caller's array, and the caller still has a way to it."""
        return self._borrowed is not None and _has_other_holders(self._borrowed)

    def read(self) -> Array:
        if self._memory is None:
            check_tensor([self.size])
            self._memory = aligned_zeros(self.size, self.dtype)
        return self._memory

    def write(self) -> Array:
        if (version := self._version()) is not None:
            version.detach()
        return self.read()

    def written(self) -> None:
        """Disown a version that another thread took during the write: it saw only a part."""
        if (version := self._version()) is not None and version.is_attached:
            version.detach()
            self._version = nobody

    def view(self) -> Array:
        memory, lease = self.write(), self._lease()
        if lease is None:
            lease = _Lease(memory)
            self._lease = weakref.ref(lease)
        return np.asarray(lease)

    def touch(self) -> None:
        """Make whoever holds the latest version look again."""
        if (version := self._version()) is not None:
            version.doubt()

    def version(self, size: int) -> Version:
        """Return the first ``size`` values: the same object as last time if they are the same."""
        memory, version = self.read(), self._version()
        if version is None or not version.holds(memory, size):
            if version is not None:
                version.detach()
            version = Version(memory, size)
            self._version = weakref.ref(version)
        if self.is_exposed:
            version.detach()
        else:
            version.attach(memory)
        return version


def _has_other_holders(lease: _Lease) -> bool:
    """Whether anything but the lease refers to its array or to one that the array is a view of."""
    link: Any = lease.memory
    while isinstance(link, np.ndarray):
        if sys.getrefcount(link) > _SOLE_HOLDER_COUNT:
            return True
        if link.flags.owndata:
            return False
        link = link.base
    return True  # Memory from outside NumPy: there is no telling who can reach it.


def _sole_holder_count() -> int:
    """Measured, since what getrefcount itself adds depends on the Python version."""
    lease = _Lease(np.empty(0))
    link = lease.memory
    return sys.getrefcount(link)


_SOLE_HOLDER_COUNT = _sole_holder_count()


def _same_bits(a: Array, b: Array) -> bool:
    """Compare in pieces, to stay in cache and to stop at the first difference."""
    if a.dtype != b.dtype:
        return False
    if a.size < 4096:  # NumPy takes longer to start on so few.
        return a.tobytes() == b.tobytes()
    a, b, piece = a.view(np.uint32), b.view(np.uint32), 1 << 16
    return all((a[i : i + piece] == b[i : i + piece]).all() for i in range(0, a.size, piece))
