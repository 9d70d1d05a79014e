"""A real GPU, through NVIDIA's bindings to its driver.

All work goes to the legacy default stream, so it is in order with itself and with that of libraries
that do the same. Memory comes from the driver's stream-ordered pool: freeing it never waits.
"""

import ctypes
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from cuda.bindings import driver as cu

from hybridnet.cuda import exchange
from hybridnet.cuda.compiler import HOPPER, compiled, signature_of
from hybridnet.cuda.language import THREADS
from hybridnet.cuda.steps import Launch, flattened, place_of
from hybridnet.errors import DeviceError
from hybridnet.gpu import GpuArray
from hybridnet.host_memory import Array
from hybridnet.tensor import Shape

_STREAM = cu.CUstream(cu.CU_STREAM_LEGACY)
_STAGING_BYTES = 2**21  # Small enough that filling one buffer overlaps sending the other.
_POOL_BYTES = 2**30  # Freed memory that the pool may keep.
_CACHED_GRAPHS = 8


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if not status:
        return results[0] if results else None
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise DeviceError("The GPU is out of memory. Use a smaller batch or input.")
    raise DeviceError(f"The GPU's driver reported {status.name} in {function.__name__}.")


def gpu_count() -> int:
    try:
        (status,) = cu.cuInit(0)
    except RuntimeError as error:
        raise DeviceError("A GPU needs NVIDIA's driver, and libcuda was not found.") from error
    if status == cu.CUresult.CUDA_ERROR_NO_DEVICE:
        return 0
    if status != cu.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"NVIDIA's driver cannot start: {status.name}.")
    return int(_call(cu.cuDeviceGetCount))


class Gpu:
    has_tensor_cores = True

    def __init__(self, index: int) -> None:
        self.name, self._process = f"cuda:{index}", os.getpid()
        device = self._device = _call(cu.cuDeviceGet, index)

        def attribute(name: str) -> int:
            key = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_call(cu.cuDeviceGetAttribute, key, device))

        major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        self.capability, self.multiprocessors = (major, minor), attribute("MULTIPROCESSOR_COUNT")
        self.has_warpgroups = self.capability == HOPPER
        self._most_shared_bytes = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        model = _call(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
        self.description = (
            f"{model}, compute capability {major}.{minor}, {self.multiprocessors} multiprocessors, "
            f"{_call(cu.cuDeviceTotalMem, device) / 2**30:.1f} GiB"
        )
        self._context = _call(cu.cuDevicePrimaryCtxRetain, device)
        self._functions: dict[Any, Any] = {}
        self._staging_lock = threading.Lock()
        self._peers: set[str] = set()  # The GPUs that have copied from this one.
        with self.current():
            threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            pool = self._pool = _call(cu.cuDeviceGetDefaultMemPool, device)
            _call(cu.cuMemPoolSetAttribute, pool, threshold, cu.cuuint64_t(_POOL_BYTES))
            self._staging = itertools.cycle([_Pinned(), _Pinned()])

    @contextmanager
    def current(self) -> Iterator[None]:
        """Work on this GPU, and leave the caller's current one as it was."""
        if os.getpid() != self._process:
            raise DeviceError(
                "A forked process cannot use its parent's GPU. Start it with 'spawn'."
            )
        _call(cu.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            _call(cu.cuCtxPopCurrent)

    def when_dropped(self, owner: object, function: Callable[..., Any], *arguments: Any) -> None:
        def release() -> None:
            if os.getpid() == self._process:
                with self.current():
                    function(*arguments)

        weakref.finalize(owner, release).atexit = False  # Ending the process frees it all.

    def allocate(self, size: int) -> exchange.Allocation:
        with self.current():
            allocation = exchange.Allocation(int(_call(cu.cuMemAllocAsync, 4 * size, _STREAM)))
        self.when_dropped(allocation, cu.cuMemFreeAsync, allocation.address, _STREAM)
        return allocation

    def upload(self, target: GpuArray, source: Array) -> None:
        with self._staging_lock, self.current():
            for address, part, pinned in self._pieces(target, source):
                pinned.when_idle()[: part.size] = part
                _call(cu.cuMemcpyHtoDAsync, address, pinned.address, part.size, _STREAM)
                pinned.mark_busy()

    def download(self, target: Array, source: GpuArray) -> None:
        with self._staging_lock, self.current():
            arriving: list[tuple[Array, _Pinned]] = []
            for address, part, pinned in self._pieces(source, target):
                _call(cu.cuMemcpyDtoHAsync, pinned.address, address, part.size, _STREAM)
                pinned.mark_busy()
                _receive(arriving)
                arriving = [(part, pinned)]
            _receive(arriving)

    def _pieces(self, array: GpuArray, host: Array) -> Iterator[tuple[int, Array, "_Pinned"]]:
        content = host.view(np.uint8)
        for start in range(0, content.size, _STAGING_BYTES):
            part = content[start : start + _STAGING_BYTES]
            yield exchange.address_of(array) + start, part, next(self._staging)

    def copy(self, target: GpuArray, source: GpuArray) -> None:
        if not source.size:
            return
        peer, size = cast(Gpu, source.gpu), 4 * source.size
        to, origin = map(exchange.address_of, (target, source))
        if peer is self:
            with self.current():
                _call(cu.cuMemcpyDtoDAsync, to, origin, size, _STREAM)
            return
        peer._admit(self)
        self._follow(peer)
        with self.current():
            _call(cu.cuMemcpyPeerAsync, to, self._context, origin, peer._context, size, _STREAM)
        peer._follow(self)  # It must not overwrite the source, or free it, too soon.

    def _admit(self, peer: "Gpu") -> None:
        """Let a peer reach this GPU's memory, if it can. Otherwise copies pass through the host."""
        if peer.name in self._peers:
            return
        if _call(cu.cuDeviceCanAccessPeer, peer._device, self._device):
            access = cu.CUmemAccessDesc()
            access.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            access.location.id = int(peer._device)
            access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
            with self.current():
                _call(cu.cuMemPoolSetAccess, self._pool, [access], 1)
        self._peers.add(peer.name)

    def _follow(self, peer: "Gpu") -> None:
        """Make later work here wait for all that a peer has been asked so far."""
        with peer.current():
            done = _call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            _call(cu.cuEventRecord, done, _STREAM)
        with self.current():
            _call(cu.cuStreamWaitEvent, _STREAM, done, 0)
            _call(cu.cuEventDestroy, done)

    def fill(self, target: GpuArray, bits: int) -> None:
        if target.size:
            with self.current():
                _call(cu.cuMemsetD32Async, exchange.address_of(target), bits, target.size, _STREAM)

    def may_overlap(self, a: GpuArray, b: GpuArray) -> bool:
        return -4 * a.size < exchange.address_of(a) - exchange.address_of(b) < 4 * b.size

    def export(self, array: GpuArray, shape: Shape) -> Any:
        return exchange.Exported(array, shape)

    def load(self, launches: Sequence[Launch]) -> "_Program":
        if self.capability < (8, 0):
            raise DeviceError(
                f"hybridnet needs compute capability 8.0 or later: {self.description}."
            )
        with self.current():
            return _Program(self, launches, [self._function(launch) for launch in launches])

    def _function(self, launch: Launch) -> Any:
        key = launch.kernel, signature_of(len(launch.operands), launch.parameters)
        if key not in self._functions:
            entry, cubin = compiled(*key, self.capability)
            module = _call(cu.cuModuleLoadData, cubin)
            function = _call(cu.cuModuleGetFunction, module, entry.encode())
            if launch.shared_size:
                limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                _call(cu.cuFuncSetAttribute, function, limit, self._most_shared_bytes)
            self._functions[key] = function
        return self._functions[key]


class _Pinned:
    """Page-locked host memory, which the GPU can copy from or to while the CPU goes on."""

    def __init__(self) -> None:
        self.address = int(_call(cu.cuMemHostAlloc, _STAGING_BYTES, 0))
        self._content = np.ctypeslib.as_array(
            (ctypes.c_uint8 * _STAGING_BYTES).from_address(self.address)
        )
        self._done = _call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)

    def mark_busy(self) -> None:
        _call(cu.cuEventRecord, self._done, _STREAM)

    def when_idle(self) -> Array:
        _call(cu.cuEventSynchronize, self._done)
        return self._content


def _receive(arriving: Sequence[tuple[Array, _Pinned]]) -> None:
    for part, pinned in arriving:
        part[:] = pinned.when_idle()[: part.size]


class _Graph:
    def __init__(self, gpu: Gpu, launch_all: Callable[[Any], None]) -> None:
        # On a stream of its own, and relaxed, so that no other work can fall into the capture.
        stream = _call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        gpu.when_dropped(self, cu.cuStreamDestroy, stream)
        _call(
            cu.cuStreamBeginCapture, stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        )
        try:
            launch_all(stream)
        finally:
            graph = _call(cu.cuStreamEndCapture, stream)
            gpu.when_dropped(self, cu.cuGraphDestroy, graph)
        self.executable = _call(cu.cuGraphInstantiate, graph, 0)
        gpu.when_dropped(self, cu.cuGraphExecDestroy, self.executable)


class _Program:
    """Launches with their arguments packed, one to each 64-bit cell."""

    def __init__(self, gpu: Gpu, launches: Sequence[Launch], functions: Sequence[Any]) -> None:
        self._gpu, self._lock = gpu, threading.Lock()
        self._graphs: dict[tuple[int, ...], _Graph] = {}  # By the addresses that they hold.
        cells: list[int] = []
        pointers, firsts = [], []
        for launch in launches:
            firsts.append(len(cells))
            for view in launch.operands:
                pointers.append((len(cells), *place_of(view)))
                cells.append(0)
            cells += map(_bits_of, flattened(launch.parameters))
        self._cells = np.array(cells, np.int64)
        self._pointer_cells, self._slots, self._offsets = np.array(pointers, int).reshape(-1, 3).T
        self._arguments = self._cells.ctypes.data + 8 * np.arange(len(cells), dtype=np.int64)
        self._launches = [
            (function, _configuration(launch), self._arguments.ctypes.data + 8 * first)
            for function, launch, first in zip(functions, launches, firsts, strict=True)
        ]

    def run(self, slots: Sequence[GpuArray]) -> None:
        addresses = tuple(map(exchange.address_of, slots))
        with self._lock, self._gpu.current():
            if len(self._launches) <= 1:
                self._launch_all(addresses, _STREAM)
                return
            graph = self._graphs.pop(addresses, None) or _Graph(
                self._gpu, lambda stream: self._launch_all(addresses, stream)
            )
            self._graphs[addresses] = graph
            if len(self._graphs) > _CACHED_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            _call(cu.cuGraphLaunch, graph.executable, _STREAM)

    def time(self, slots: Sequence[GpuArray]) -> list[float]:
        events: list[Any] = []

        def mark() -> None:
            events.append(_call(cu.cuEventCreate, 0))
            _call(cu.cuEventRecord, events[-1], _STREAM)

        with self._lock, self._gpu.current():
            mark()
            self._launch_all(tuple(map(exchange.address_of, slots)), _STREAM, mark)
            _call(cu.cuEventSynchronize, events[-1])
            spans = [_call(cu.cuEventElapsedTime, *pair) for pair in itertools.pairwise(events)]
            for event in events:
                _call(cu.cuEventDestroy, event)
        return [milliseconds / 1e3 for milliseconds in spans]

    def _launch_all(
        self, addresses: Sequence[int], stream: Any, after_each: Callable[[], None] = lambda: None
    ) -> None:
        self._cells[self._pointer_cells] = np.take(addresses, self._slots) + 4 * self._offsets
        for function, configuration, arguments in self._launches:
            configuration.hStream = stream
            # Only within a graph, where the kernel before is one of ours.
            configuration.numAttrs = int(stream is not _STREAM and self._gpu.capability >= HOPPER)
            _call(cu.cuLaunchKernelEx, configuration, function, arguments, 0)
            after_each()


def _configuration(launch: Launch) -> Any:
    early_start = cu.CUlaunchAttribute()
    early_start.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early_start.value.programmaticStreamSerializationAllowed = 1
    c = cu.CUlaunchConfig()
    c.gridDimX, c.gridDimY, c.gridDimZ = launch.blocks, 1, 1
    c.blockDimX, c.blockDimY, c.blockDimZ = THREADS, 1, 1
    c.sharedMemBytes, c.attrs = 4 * launch.shared_size, [early_start]
    return c


def _bits_of(number: Any) -> int:
    """A 32-bit argument is the low half of its cell, which comes first in memory."""
    return int(number.view(np.uint32) if isinstance(number, np.float32) else number)
