"""A GPU for tests, which runs a kernel's plain Python, with a greenlet for each thread that waits.

Unlike Numba's simulator it has warps, and it is deterministic and strict: memory starts as NaN, an
asynchronous copy poisons its target until the wait, and a misaligned or negative index, or a
barrier that some threads skip, raises.
"""

import dis
import functools
import threading
from collections import defaultdict
from types import CellType, FunctionType, SimpleNamespace

import numpy as np
from greenlet import getcurrent, greenlet

from hybridnet.cuda import language, simulator
from hybridnet.cuda.language import THREADS, WARP, ZEROS
from tests.gpu import lockstep

# A tile's arithmetic has no branches, so it runs once for a warp, with an array for each number.
IN_LOCKSTEP = {"multiply", "spill", "wait_for_products"}


class Pointer:
    def __init__(self, values):
        self.values, self.start = values, values.ctypes.data // 4

    def __getitem__(self, index):
        assert index >= 0
        return self.values[index]

    def __setitem__(self, index, value):
        if type(index) is slice:
            assert (self.start + index.start) % 4 == 0 <= index.start
        else:
            assert index >= 0 and type(value) is np.float32, type(value)
        self.values[index] = value


def poisoned(shape, dtype):
    return np.full(shape, np.nan if dtype == np.float32 else -(2**31), dtype)


class Cuda:
    """The ``cuda`` that kernels see: the block that is running, and its running thread."""

    def begin(self, launch, block):
        self.launch, self.shared_array, self.local_arrays = launch, None, []
        self.blockIdx, self.threadIdx = SimpleNamespace(x=block), SimpleNamespace(x=0)
        self.shared = SimpleNamespace(array=self.declare_shared)
        self.local = SimpleNamespace(array=self.declare_local)
        self.declared, self.copies = {}, defaultdict(lambda: [[]])  # By thread.
        self.products = {}  # By warp.

    @property
    def warp(self):
        return self.threadIdx.x // WARP

    def grid(self, axes):
        return self.blockIdx.x * THREADS + self.threadIdx.x

    def gridsize(self, axes):
        return self.launch.blocks * THREADS

    def declare_shared(self, size, dtype, alignment=None):
        if self.shared_array is None:
            self.shared_array = poisoned(size or self.launch.shared_size, dtype)
        return self.shared_array

    def declare_local(self, size, dtype, alignment=None):
        thread = self.threadIdx.x
        number = self.declared.get(thread, 0)
        self.declared[thread] = number + 1
        if number == len(self.local_arrays):
            self.local_arrays.append(poisoned((THREADS // WARP, size, WARP), dtype))
        return self.local_arrays[number][thread // WARP, :, thread % WARP]

    def syncthreads(self):
        wait("barrier")


cuda = Cuda()


def wait(reason, *arguments):
    getcurrent().parent.switch((reason, arguments))


def load4(source, index):
    if type(source) is Pointer:
        assert (source.start + index) % 4 == 0 <= index
        source = source.values
    else:
        assert index % 4 == 0 <= index
    return source[index], source[index + 1], source[index + 2], source[index + 3]


def copy_async(shared, at, source, index, is_inside, is_reused):
    assert at % 4 == 0 == (source.start + index) % 4
    target = shared[at : at + 4]
    target.fill(np.nan)
    cuda.copies[cuda.threadIdx.x][-1].append((target, load4(source, index) if is_inside else ZEROS))


def wait_for_copies(pending):
    groups = cuda.copies[cuda.threadIdx.x]
    while len(groups) > pending + 1:
        for target, values in groups.pop(0):
            target[0], target[1], target[2], target[3] = values


def wait_for_products():
    """They happen as late as they may, so that sums read or weights replaced too soon show."""
    for arguments in cuda.products.pop(cuda.warp):
        lockstep.warpgroup_mma(*arguments)


FOR_A_THREAD = {
    "load4": load4,
    "copy_async": copy_async,
    "commit_copies": lambda: cuda.copies[cuda.threadIdx.x].append([]),
    "wait_for_copies": wait_for_copies,
    "prefetch": Pointer.__getitem__,
}
FOR_A_WARP = {
    "int32": np.asarray,  # They index shared memory, so one that would wrap raises.
    "load4": lockstep.load4,
    "load_matrices": lockstep.load_matrices,
    "mma_tf32": functools.partial(lockstep.mma, False),
    "mma_bf16": functools.partial(lockstep.mma, True),
    "begin_products": lambda: cuda.products.setdefault(cuda.warp, []),
    "warpgroup_mma": lambda *arguments: cuda.products[cuda.warp].append(arguments),
    "wait_for_products": wait_for_products,
}


def linked(x, is_for_a_warp, names):
    """Return what a function that uses those names should see in place of ``x``."""
    if x is language:
        used = (name for name in names if name in vars(x))
        return SimpleNamespace(**{n: linked(vars(x)[n], is_for_a_warp, ()) for n in used})
    if x is language.cuda:
        return cuda
    return with_primitives(x, is_for_a_warp) if isinstance(x, FunctionType) else x


@functools.cache
def with_primitives(function, is_for_a_warp):
    """Return a copy of a function, and of all it calls, which uses the primitives above."""
    name, names = function.__name__, function.__code__.co_names
    if name in IN_LOCKSTEP and not is_for_a_warp:
        return functools.partial(wait, with_primitives(function, True))
    primitives = FOR_A_WARP if is_for_a_warp else FOR_A_THREAD
    if name in primitives and function is getattr(language, name):
        return primitives[name]
    scope = dict(function.__globals__)
    used = (x.argval for x in dis.get_instructions(function) if x.opname == "LOAD_GLOBAL")
    scope |= {n: linked(scope[n], is_for_a_warp, names) for n in used if n in scope}
    cells = (linked(x.cell_contents, is_for_a_warp, names) for x in function.__closure__ or ())
    return FunctionType(function.__code__, scope, closure=tuple(map(CellType, cells)))


def of_the_warp(lanes):
    """Return one argument of a call that all the lanes make."""
    if isinstance(lanes[0], np.ndarray):
        return lanes[0] if lanes[0] is cuda.shared_array else lanes[0].base[cuda.warp]
    return lanes[0] if len(set(lanes)) == 1 else np.array(lanes)


def advance(threads, warp, work):
    """Run a warp up to its next barrier, and return whether it reached one."""
    while True:
        requests = []
        for cuda.threadIdx.x in range(warp * WARP, (warp + 1) * WARP):
            requests.append(threads[cuda.threadIdx.x].switch(work))
        reasons, arguments = zip(*requests, strict=True)
        (reason,) = set(reasons)
        if reason in ("barrier", "end"):
            return reason == "barrier"
        reason(*map(of_the_warp, zip(*arguments, strict=True)))


def serve(work):
    """A greenlet is slow to start, so it takes one block's work after another."""
    with np.errstate(all="ignore"):
        while True:
            work()
            work = getcurrent().parent.switch(("end", ()))


idle = threading.local()  # A greenlet belongs to the thread that made it.


def run_with_barriers(work):
    # A failure leaves them in the middle of a kernel, so they come back only after a success.
    threads = vars(idle).pop("threads", None) or [greenlet(serve) for _ in range(THREADS)]
    warps, at_barrier = range(THREADS // WARP), True
    while at_barrier:
        (at_barrier,) = {advance(threads, warp, work) for warp in warps}
        warps = warps[::-1]  # So that a missing barrier shows whichever warp would be ahead.
    idle.threads = threads


def run_in_turn(work):
    for cuda.threadIdx.x in range(THREADS):
        work()


class Gpu(simulator.Gpu):
    description = "the test emulator"
    has_tensor_cores = has_warpgroups = True

    def launch(self, launch, operands):
        kernel, pointers = with_primitives(launch.kernel, False), tuple(map(Pointer, operands))
        run = run_with_barriers if "syncthreads" in kernel.__code__.co_names else run_in_turn
        with simulator.launch_lock, np.errstate(all="ignore"):
            for block in range(launch.blocks):
                cuda.begin(launch, block)
                run(functools.partial(kernel, pointers, launch.parameters))


def gpu_count():
    return 2
