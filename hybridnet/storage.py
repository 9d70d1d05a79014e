"""Storage: values on the host, on a GPU or on both, and which of the copies is fresh."""

import functools
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from hybridnet.device import CPU, default_device, gpu_for
from hybridnet.forks import Cached, own_lock
from hybridnet.gpu import GpuArray
from hybridnet.host_memory import Array, HostMemory, Memory, Version, aligned_empty, nobody

_WORTH_FREEING = 2**23  # Values. The C library may keep a smaller block for itself anyway.


def is_wasteful(room: int, needed: int) -> bool:
    return room > 4 * needed and room - needed >= _WORTH_FREEING


def empty_on(device: str, size: int) -> Memory:
    return aligned_empty((size,)) if device == CPU else GpuArray.empty(gpu_for(device), size)


def reachable_from(device: str, memory: Memory) -> Memory:
    """Return memory that a plan for that device takes: its own, or the host's."""
    if not isinstance(memory, GpuArray) or memory.gpu.name == device:
        return memory
    memory.download(values := aligned_empty((memory.size,)))
    return values


def apart_from(outputs: Collection[Memory], inputs: Sequence[Memory]) -> list[Memory]:
    """Return the inputs, with a copy in place of each that an output would overwrite."""
    return [functools.reduce(apart, outputs, x) for x in inputs]


def apart(memory: Memory, output: Memory) -> Memory:
    return memory.copy() if _may_overlap(memory, output) else memory


def _may_overlap(a: Memory, b: Memory) -> bool:
    if isinstance(a, GpuArray) and isinstance(b, GpuArray):
        return a.gpu is b.gpu and a.gpu.may_overlap(a, b)
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)


@dataclass
class _Zeros:
    size: int

    def __call__(self) -> Array:
        return np.zeros(self.size, np.float32)


@dataclass
class _Kept:
    values: Memory

    def __call__(self) -> Memory:
        return self.values


class Storage:
    """A flat buffer, copied between host and GPU only when a stale copy is needed.

    Tensors that alias share one. An op's shortcut makes one by setting `plain` alone, so all else
    has a default.
    """

    __slots__ = ("__dict__", "__weakref__", "plain")
    was_read = False
    was_set = False  # Whether a script ever gave it an array.
    _device = CPU
    _pending: Callable[[], Memory] | None = None
    _mirror: GpuArray | None = None
    _ahead = 0  # How many values the mirror has that the host has not.
    _mirrored: Version | None = None  # The host's values, if the mirror has them too.
    _mirror_version: Callable[[], Version | None] = staticmethod(nobody)
    _is_exported = False  # Another library can write to the mirror at any time.
    _is_adopted = False
    _needed: int | None = None  # A far smaller size, to shrink to once no script can tell.
    _shrunk_from = 0
    # Threads that run a net take versions of its weights, while another may write them.
    lock = own_lock()

    def __init__(self, size: int = 0) -> None:
        self._device, self.host = default_device(), HostMemory(size)
        # The host's floats, while an op on the CPU can use them with no call to `read` or `write`.
        self.plain: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the values alone. Nets that are copied together go on sharing weights."""
        return Storage, (), (self.version(self.host.size).values, self.was_set)

    def __setstate__(self, state: tuple[Array, bool]) -> None:
        values, self.was_set = state
        self.replace(values.size, values.dtype)
        self.write(CPU, values.size)[:] = values

    @Cached
    def host(self) -> HostMemory:
        return HostMemory.owning(np.frombuffer(self.plain, np.float32))

    @property
    def device(self) -> str:
        """The residency flag: where ops on it run."""
        return self._device

    @device.setter
    def device(self, device: str) -> None:
        if device != self._device:
            self._end_plain()
            self._device = device

    @property
    def pending(self) -> Callable[[], Memory] | None:
        """If set, the values have yet to be computed: calling it returns them."""
        return self._pending

    @pending.setter
    def pending(self, compute: Callable[[], Memory] | None) -> None:
        self._end_plain()
        self._pending = compute

    def make_plain(self, floats: Callable[[Array, bool], Any], *, was_written: bool) -> None:
        """After an op on the CPU, let the next ones repeat its `read`, or also its `write`.

        That lasts until there is a promise, a version, a mirror, other memory or another flag.
        """
        if self._mirror is None and (was_written or self.plain is None):
            self.plain = floats(self.host.read(), was_written)
            if was_written:
                self.host.written()  # Another thread may have taken a version while the op ran.

    def _end_plain(self) -> None:
        if self.plain is not None:
            self.host, self.plain = self.host, None  # `host` may yet have to be made from it.

    def replace(self, size: int, dtype: DTypeLike = np.float32) -> None:
        """Leave the old memory to its views and start again with zeros."""
        self._start_again(HostMemory(size, dtype))

    def _start_again(self, host: HostMemory) -> None:
        with self.lock:
            self.touch()
            self.host, self.plain, self._pending = host, None, None
            self._needed, self._shrunk_from = None, 0
            self._drop_mirror()

    def _drop_mirror(self) -> None:
        self._mirror, self._ahead, self._mirrored, self._mirror_version = None, 0, None, nobody
        self._is_exported = self._is_adopted = False

    def with_room_for(self, size: int) -> Self:
        """As in Caffe, growing past the largest size so far loses the old values."""
        if size > self.host.size:
            if size <= self._shrunk_from:
                self._reallocate(size)
            else:
                self.replace(size, self.host.dtype)
        return self

    def resize(self, size: int) -> None:
        """Make room for that many values, and give back what is far more than that."""
        self._needed = size if is_wasteful(self.with_room_for(size).host.size, size) else None
        self._shrink()
        self.touch()

    def _shrink(self) -> None:
        if self._needed is not None and not (self._is_exported or self.host.is_exposed):
            self._reallocate(self._needed)

    def _reallocate(self, size: int) -> None:
        """Change to memory of that size, with the values that fit."""
        pending, kept = self._pending, min(size, self.host.size)
        if self.is_zero:
            pending = None
        elif pending is None:
            pending = _Kept(self.read(self.device, kept)[:kept].copy())
        largest = max(self._shrunk_from, self.host.size)
        self.replace(size, self.host.dtype)
        self._pending, self._shrunk_from = pending, largest

    def take(self, array: Array) -> None:
        """Share a caller's C-contiguous array; on a GPU, upload it."""
        self.was_set = True
        if self.device == CPU:
            array = array if array.flags.writeable else array.copy()
            self._start_again(HostMemory.borrowing(array))
            return
        if (array.size, array.dtype) != (self.host.size, self.host.dtype) or self.is_borrowed:
            self.replace(array.size, array.dtype)  # Otherwise a graph finds it where it was.
        self.write(self.device, array.size).upload(array.reshape(-1))
        self.written()

    def start_with(self, values: Array) -> bool:
        """Take as its first memory an array that nothing else holds, if it has had none yet."""
        with self.lock:
            is_usable = values.flags.carray and values.dtype == self.host.dtype
            is_new = not self.host.is_allocated and self._mirror is None
            if can := is_usable and is_new and values.size == self.host.size:
                self._start_again(HostMemory.owning(values.reshape(-1)))
            return can

    def adopt(self, array: GpuArray) -> None:
        """Share a caller's GPU memory."""
        self.replace(array.size, array.dtype)
        self.device, self._mirror, self._ahead = array.gpu.name, array, array.size
        self.was_set = self._is_exported = self._is_adopted = True

    @property
    def is_borrowed(self) -> bool:
        """Whether a write would change an array that a caller handed in."""
        return self._is_adopted or self.host.is_borrowed

    @property
    def is_zero(self) -> bool:
        """Whether the values are known to be zeros, without looking at them."""
        if self._pending is not None:
            return isinstance(self._pending, _Zeros)
        return self._mirror is None and not self.host.is_allocated

    def clear(self) -> None:
        """Make the values zeros. Nothing is written unless something reads them."""
        if not self.is_zero:
            self.pending = _Zeros(self.host.size)
            self.touch()
            if self._is_exported or self.host.is_exposed:
                self._settle_pending()
                self.written()

    def is_watched(self) -> bool:
        """Whether a script has read the values since this was last asked, or can at any time."""
        was_read, self.was_read = self.was_read, False
        return was_read or self._is_exported or self.host.is_exposed

    def read(self, device: str, size: int) -> Any:
        """Return memory that starts with ``size`` fresh values, for the engine to read at once."""
        self.with_room_for(size)._settle_pending()
        if device == CPU:
            if self._mirror is not None:
                self._refresh_host()
            return self.host.read()
        if self._ahead < size or self._mirror is None or self._mirror.gpu.name != device:
            self._refresh_mirror(device, size)
        return self._mirror

    def write(self, device: str, size: int, *, overwrite: bool = True) -> Any:
        """Return memory for the engine to write ``size`` values to, and then call `written`."""
        self.with_room_for(size)
        if overwrite:
            self._pending = None
        else:
            self.read(device, size)
        if device != CPU:
            return self._write_mirror(device, size)
        if self._mirror is not None:
            if self._ahead > size:
                self._refresh_host()
            self._ahead, self._mirrored = 0, None
            self.touch()
        with self.lock:
            return self.host.write()

    def written(self) -> None:
        """End a write, and pass it on to the side where a script may look without asking."""
        if not self._ahead:
            with self.lock:
                self.host.written()
        if self._ahead and self.host.is_exposed:
            self._refresh_host()
        elif self._is_exported and self._mirror is not None and not self._ahead:
            self._refresh_mirror(self._mirror.gpu.name, self._mirror.size)

    def view(self, size: int) -> Array:
        """Return host memory, for a script to read and write whenever it likes."""
        with self.lock:
            if size == self._needed:
                self._shrink()
            self.read(CPU, size)
            self.was_read = True
            view = self.host.view()
        if self._is_exported:  # The other library cannot ask for what the script has written.
            weakref.finalize(view.base, self.written).atexit = False
        return view

    def export(self, size: int) -> GpuArray:
        """Return GPU memory, for another library to read and write whenever it likes."""
        mirror: GpuArray = self.read(self.device, size)
        self._detach_mirror_version()
        self._is_exported = True
        self.host.touch()
        return mirror[:size]

    def version(self, size: int) -> Version:
        """Return the values on the host: the same object as last time if they are the same."""
        with self.lock:
            self.read(CPU, size)
            version = self.host.version(size)
            self._end_plain()
        if self._is_exported:
            version.doubt()
        return version

    def version_near(self, device: str, size: int) -> Version:
        """As `version`; but values that only that GPU has stay there."""
        is_there = self._ahead >= size > 0 and self._mirror and self._mirror.gpu.name == device
        if is_there and self.pending is None and not self._is_exported:
            version = self.snapshot(device, size)
            version.is_current = True
            return version
        return self.version(size)

    def touch(self) -> None:
        """Make whoever holds a version look again."""
        self.host.touch()
        if (version := self._mirror_version()) is not None:
            version.doubt()

    def snapshot(self, device: str, size: int) -> Version:
        """Return the values on a device as they are now, whatever happens to them later."""
        if device == CPU:
            return self.version(size)
        mirror = self.read(device, size)
        version = self._mirror_version()
        if version is None or version.values.size != size:
            self._detach_mirror_version()
            version = Version(mirror, size)
            self._mirror_version = weakref.ref(version)
        if self._is_exported:
            self._detach_mirror_version()
        return version

    def move(self, device: str, size: int, discard: bool) -> None:
        """Set the residency flag, and bring the values there unless they are not needed."""
        if discard and device != self.device:
            self.replace(self.host.size, self.host.dtype)
            self.write(device, size)
        self.read(device, size)
        self.device = device
        if device == CPU:
            self._drop_mirror()

    def _settle_pending(self) -> None:
        if self._pending is None:
            return
        values = self._pending()
        if isinstance(values, GpuArray):
            count = min(values.size, self.host.size)
            values.gpu.copy(self.write(values.gpu.name, count)[:count], values[:count])
        else:
            values = values.reshape(-1)[: self.host.size]
            self.write(CPU, values.size)[: values.size] = values

    def _refresh_host(self) -> None:
        if self._is_exported and self._is_mirrored():
            assert self._mirrored is not None
            self._ahead = self._mirrored.values.size
        if self._ahead:
            assert self._mirror is not None
            self._mirrored = None
            self.touch()  # From now on a script may write on this side.
            self._mirror.download(self.host.write()[: self._ahead])
            self._mirrored, self._ahead = self.host.version(self._ahead), 0

    def _is_mirrored(self) -> bool:
        mirrored = self._mirrored
        return mirrored is not None and mirrored is self.host.version(mirrored.values.size)

    def _refresh_mirror(self, device: str, size: int) -> None:
        is_there = self._mirror is not None and self._mirror.gpu.name == device
        if (
            is_there
            and self._mirrored
            and self._mirrored.values.size >= size
            and self._is_mirrored()
        ):
            return
        self._refresh_host()
        if self.host.is_allocated:
            version = self.host.version(size)
            self._write_mirror(device, size).upload(version.values)
            self._mirrored, self._ahead = version, 0
        else:
            self._write_mirror(device, size)  # A new mirror is all zeros too.

    def _write_mirror(self, device: str, size: int) -> GpuArray:
        self._end_plain()
        self._detach_mirror_version()
        if self._mirror is None or self._mirror.gpu.name != device:
            mirror = GpuArray.empty(gpu_for(device), self.host.size, self.host.dtype)
            mirror.gpu.fill(mirror, 0)
            self._drop_mirror()
            self._mirror = mirror
        self._ahead, self._mirrored = max(size, self._ahead), None
        self.host.touch()
        return self._mirror

    def _detach_mirror_version(self) -> None:
        if (version := self._mirror_version()) is not None:
            version.detach()
        self._mirror_version = nobody
