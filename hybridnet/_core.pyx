# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""The CPU's tensor math, and the runner that executes a list of steps without Python.

A kernel computes one *item*, a small independent part of its output, and knows nothing of
threads. The runner deals the items of each step to its threads. This file is compiled once per
instruction set; the Python modules in ``cpu/`` choose each kernel's parameters and items.
"""

cimport cython
cimport openmp
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer,
)
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport (
    INFINITY, M_2_SQRTPI, M_LN2, M_LOG2E, M_SQRT1_2, M_SQRT2, NAN, ceilf, floorf, fmaf, roundf,
)
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

include "cpu/simd.pxi"

cdef enum:
    MAX_OPERANDS = 8
    CURSOR_SPACING = 16  # Keeps two threads' cursors out of one pair of cache lines.

cdef struct Worker:
    float* scratch  # This thread's own, aligned to a cache line.
    Py_ssize_t cached  # A kernel's note of what its scratch holds; -1 when a step begins.
    float density  # The share of nonzero values in the rows that scratch points to.
    bint refused  # Set by a kernel that met an index out of range.
    float culprit  # That index.
    float** slots  # The run's arrays.
    double* inner_clock  # Where a step that has steps of its own may time them; or NULL.

# Operands are the output and then the inputs; an absent one is NULL.
ctypedef void (*KernelFunction)(
    const void* parameters, float** operands, Py_ssize_t item, Worker* worker
) noexcept nogil

cdef struct Step:
    KernelFunction function
    const void* parameters
    Py_ssize_t items
    Py_ssize_t slots[MAX_OPERANDS]  # Which of the run's arrays holds each operand, or -1.
    Py_ssize_t offsets[MAX_OPERANDS]
    bint waits  # Whether every earlier step must end before this one begins.
    bint is_serial  # The first thread runs it alone, so a row of such steps needs no barrier.

cdef struct Run:
    const Step* steps
    Py_ssize_t count
    float** slots
    Py_ssize_t* cursors  # How many items have been taken, by step and by owning thread.
    float* scratch
    Py_ssize_t scratch_size
    double* started  # When each step began, if wanted.
    Py_ssize_t refused  # The first step that refused its input, or -1.
    float culprit
    int threads, patience  # The rest is only for a run with a team.
    char spacing[128]  # Keeps what the threads write out of the cache lines that they read.
    Py_ssize_t items_done, helpers_gone


cdef inline Py_ssize_t share_start(
    Py_ssize_t total, Py_ssize_t shares, Py_ssize_t share
) noexcept nogil:
    """Where a share begins when `total` things are dealt as evenly as can be."""
    return total * share // shares


cdef inline const float* optional(const float* start, Py_ssize_t offset) noexcept nogil:
    return start + offset if start else NULL


cdef inline Py_ssize_t take_items(
    Run* run, Py_ssize_t index, float** operands, Worker* worker, Py_ssize_t me, Py_ssize_t team
) noexcept nogil:
    """Do one thread's part of a step, and return how many items that was.

    A thread owns a contiguous share of the items, so it tends to find the previous step's output
    in its own cache. When that is done it takes from the others, so none waits for a slow core.
    """
    cdef const Step* step = &run.steps[index]
    cdef Py_ssize_t i, owner, first, count, taken, done = 0
    cdef Py_ssize_t* cursor
    for i in range(team):
        owner = (me + i) % team
        first = share_start(step.items, team, owner)
        count = share_start(step.items, team, owner + 1) - first
        cursor = run.cursors + (owner * (run.count + CURSOR_SPACING) + index)
        while atomic_peek(cursor) < count:
            taken = atomic_take(cursor)
            if taken < count:
                step.function(step.parameters, operands, first + taken, worker)
                done += 1
    return done


cdef void work_through(Run* run, Py_ssize_t me, Py_ssize_t team) noexcept nogil:
    """Run every step as one thread of the team.

    A step waits for the items before it, not for threads, so one that is late holds up no other.
    """
    cdef Py_ssize_t index, i, done, items_so_far = 0
    cdef const Step* step
    cdef float* operands[MAX_OPERANDS]
    cdef Worker worker = Worker(
        run.scratch + me * run.scratch_size, -1, 1, False, 0, run.slots, NULL
    )
    cdef uint64_t callers_mode = get_float_mode()
    set_float_mode(callers_mode | FLUSH_DENORMALS)
    if run.started and me == 0:
        worker.inner_clock = run.started + run.count + 1

    for index in range(run.count):
        step = &run.steps[index]
        items_so_far += step.items
        if step.is_serial and me:
            continue
        if step.waits and team > 1:
            wait_until(&run.items_done, items_so_far - step.items, run.patience)
        if run.started and me == 0 and (index > 0 or team == 1):
            run.started[index] = openmp.omp_get_wtime()
        for i in range(MAX_OPERANDS):
            operands[i] = run.slots[step.slots[i]] + step.offsets[i] if step.slots[i] >= 0 else NULL
        worker.cached, done = -1, 0
        if team > 1:
            done = take_items(run, index, operands, &worker, me, team)
        else:
            for i in range(step.items):
                step.function(step.parameters, operands, i, &worker)
        if worker.refused and run.refused < 0:
            run.refused, run.culprit = index, worker.culprit
        if done:
            shared_add(&run.items_done, done)
    set_float_mode(callers_mode)


cdef class Kernel:
    """A kernel function bound to a copy of its parameters."""

    cdef KernelFunction function
    cdef bytes parameters
    cdef object table  # Memory that the parameters point into.


cdef Kernel bind(KernelFunction function, const void* parameters, Py_ssize_t size):
    cdef Kernel kernel = Kernel.__new__(Kernel)
    kernel.function = function
    kernel.parameters = (<const char*>parameters)[:size]
    return kernel


cdef void* allocate(Py_ssize_t count, Py_ssize_t size) except NULL:
    cdef void* memory = PyMem_Calloc(count + 1, size)
    if memory == NULL:
        raise MemoryError
    return memory


cdef float* address_of(array) except? NULL:
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_C_CONTIGUOUS)
    cdef float* address = <float*>buffer.buf
    PyBuffer_Release(&buffer)
    return address


cdef class StepList:
    """Steps given as (kernel, items, [(slot, offset), ...], waits, is_serial).

    Slot 0 is a workspace: the arena, and then each thread's scratch.
    """

    cdef list kernels
    cdef Step* steps
    cdef Py_ssize_t arena_size, scratch_size
    cdef int threads
    cdef readonly Py_ssize_t workspace_size

    def __cinit__(self, list steps, Py_ssize_t arena_size, Py_ssize_t scratch_size, int threads):
        cdef Kernel kernel
        cdef Step* step
        self.arena_size, self.scratch_size, self.threads = arena_size, scratch_size, threads
        self.workspace_size = arena_size + threads * scratch_size
        self.kernels = []
        self.steps = <Step*>allocate(len(steps), sizeof(Step))
        for index, (kernel, items, operands, waits, is_serial) in enumerate(steps):
            self.kernels.append(kernel)
            step = &self.steps[index]
            step.function, step.parameters = kernel.function, <const char*>kernel.parameters
            step.items, step.waits, step.is_serial = items, waits, is_serial
            for i in range(MAX_OPERANDS):
                step.slots[i], step.offsets[i] = operands[i] if i < len(operands) else (-1, 0)

    def __dealloc__(self):
        PyMem_Free(self.steps)


@cython.final
cdef class BoundSteps:
    """Steps with the arrays of their last slots, which many runs share. So may threads."""

    cdef StepList steps
    cdef tuple constants
    cdef float** addresses

    def __cinit__(self, StepList steps, constants):
        self.steps, self.constants = steps, tuple(constants)
        self.addresses = <float**>allocate(len(self.constants), sizeof(float*))
        for i, array in enumerate(self.constants):
            self.addresses[i] = address_of(array)

    def __dealloc__(self):
        PyMem_Free(self.addresses)

    def run(self, list arrays, double[::1] clock=None):
        """Run with these arrays in the first slots.

        Return the step that refused its input and the value that it met, or None. ``clock``
        receives the time at which each step began, and that at which the last one ended; and then
        the same for the inner steps of one sample, if there are any.
        """
        cdef float** slots = <float**>allocate(len(arrays) + len(self.constants), sizeof(float*))
        try:
            for i in range(len(arrays)):
                slots[i] = address_of(arrays[i])
            return self.execute(slots, len(arrays), NULL if clock is None else &clock[0])
        finally:
            PyMem_Free(slots)

    cdef execute(self, float** slots, Py_ssize_t filled, double* clock, bint is_brief=False):
        """As `run`, given addresses with room after them for those of the constants.

        A brief run is over before another thread could use the GIL, and so keeps it.
        """
        cdef int threads = self.steps.threads
        cdef Run run
        memcpy(slots + filled, self.addresses, len(self.constants) * sizeof(float*))
        run.steps, run.count, run.slots = self.steps.steps, len(self.steps.kernels), slots
        run.scratch, run.scratch_size = slots[0] + self.steps.arena_size, self.steps.scratch_size
        run.started, run.refused = clock, -1
        if threads == 1 and is_brief:
            work_through(&run, 0, 1)
        elif threads == 1:
            with nogil:
                work_through(&run, 0, 1)
        else:
            run.threads = threads
            run.cursors = <Py_ssize_t*>allocate(
                threads * (run.count + CURSOR_SPACING), sizeof(Py_ssize_t)
            )
            try:
                run_with_team(&run)
            finally:
                PyMem_Free(run.cursors)
        if clock:
            clock[run.count] = openmp.omp_get_wtime()
        return None if run.refused < 0 else (run.refused, run.culprit)


def builds_for_this_cpu():
    return runnable_builds().decode().split()


lanes, accumulators, panel_vectors = LANES, ACCUMULATORS, PANEL_VECTORS

include "cpu/team.pxi"
include "cpu/pages.pxi"
include "cpu/shortcuts.pxi"
include "cpu/samples.pxi"
include "cpu/walk.pxi"
include "cpu/copy.pxi"
include "cpu/elementwise.pxi"
include "cpu/reduction.pxi"
include "cpu/narrow.pxi"
include "cpu/epilogue.pxi"
include "cpu/tile.pxi"
include "cpu/packing.pxi"
include "cpu/convolution.pxi"
include "cpu/gemv.pxi"
include "cpu/winograd.pxi"
include "cpu/depthwise.pxi"
include "cpu/tap_products.pxi"
include "cpu/pooling.pxi"
include "cpu/regions.pxi"
include "cpu/indexing.pxi"
include "cpu/descent.pxi"
include "cpu/patches.pxi"
include "cpu/suppression.pxi"
include "cpu/pixels.pxi"
