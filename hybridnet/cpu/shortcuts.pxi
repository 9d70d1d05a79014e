# Repeating a call that `dispatch.py` has already checked and planned, without Python.

from types import MemberDescriptorType

cdef extern from "structmember.h":
    ctypedef struct PyMemberDef:
        Py_ssize_t offset
    ctypedef struct PyMemberDescrObject:
        PyMemberDef* d_member

cdef enum:
    LINE_BYTES = 64
    MOST_SLOTS = 16
    STACK_FLOATS = 8192  # A workspace of up to this size lies on the stack.
    SPARE_FLOATS = 1 << 14
    HEAP_FLOATS = 1 << 18  # A larger result is worth a call to the allocator that knows huge pages.


cdef inline float* on_cache_line(void* address) noexcept:
    return <float*>((<size_t>address + LINE_BYTES - 1) // LINE_BYTES * LINE_BYTES)


# The memory of the last small result to be dropped. Taking it from malloc costs as much as its op.
cdef void* spare = NULL
cdef Py_ssize_t spare_size = 0


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Floats:
    """Floats on the host, with their address at hand: an array's, or memory of its own."""

    cdef float* start
    cdef Py_ssize_t size
    cdef bint is_writable
    cdef object array
    cdef void* allocation

    def __init__(self, array, bint is_writable):
        self.array, self.is_writable = array, is_writable
        self.start, self.size = address_of(array), array.size

    def __dealloc__(self):
        global spare, spare_size
        if self.allocation and self.size <= SPARE_FLOATS:
            self.allocation, spare, spare_size = spare, self.allocation, self.size
        PyMem_Free(self.allocation)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.start, self.size * sizeof(float), False, flags)


@cython.final
cdef class Shortcut:
    cdef BoundSteps bound
    cdef tuple shape  # Of the result.
    cdef Py_ssize_t sizes[MOST_SLOTS]  # Of each input, and then of the output.
    cdef bint can_overwrite[MOST_SLOTS]
    cdef bint is_brief
    cdef tuple key


@cython.final
cdef class Shortcuts:
    """Stands in front of ``dispatch``, and leaves to it every call that needs a decision."""

    cdef dict known
    cdef dict latest  # By function. Comparing with its key is quicker than making one.
    cdef object dispatch, workspaces, aligned_empty
    cdef type tensor_type, storage_type
    cdef Py_ssize_t shape_at, storage_at, plain_at  # Where their instances keep those slots.

    def __init__(self, dispatch, workspaces, aligned_empty, tensor_type, storage_type):
        self.known, self.latest, self.dispatch = {}, {}, dispatch
        self.workspaces, self.aligned_empty = workspaces, aligned_empty
        self.tensor_type, self.storage_type = tensor_type, storage_type
        self.shape_at = offset_of(tensor_type.shape)
        self.storage_at = offset_of(tensor_type.storage)
        self.plain_at = offset_of(storage_type.plain)

    def add(self, tuple key, BoundSteps bound, tuple shape, sizes, can_overwrite):
        """Return whether it is a new one. ``key`` comes from `key_of`."""
        if key in self.known or 1 + len(sizes) + len(bound.constants) > MOST_SLOTS:
            return False
        cdef Shortcut shortcut = Shortcut()
        shortcut.bound, shortcut.shape, shortcut.key = bound, shape, key
        shortcut.is_brief = max(sizes) <= STACK_FLOATS
        for i, size in enumerate(sizes):
            shortcut.sizes[i], shortcut.can_overwrite[i] = size, i in can_overwrite
        self.known[key] = shortcut
        return True

    def discard(self, tuple key):
        self.known.pop(key, None)
        self.latest.pop(key[0], None)

    def run(self, function, tuple operands, out=None, tuple options=(), number=None):
        cdef Shortcut shortcut = self.latest.get(function)
        if shortcut is None or not self.fits(shortcut.key, operands, out, options):
            shortcut = self.known.get(self.key_of(function, operands, out, options))
            self.latest[function] = shortcut
        result = None if shortcut is None else self.take(shortcut, operands, out, number)
        return self.dispatch(function, operands, out, options, number) if result is None else result

    cpdef tuple key_of(self, function, operands, out, tuple options):
        """All that a plan and its checks depend on."""
        cdef tuple key = PyTuple_New(3 + len(operands))
        set_item(key, 0, function)
        set_item(key, 1, options)
        set_item(key, 2, self.shape_of(out))
        for i in range(len(operands)):
            set_item(key, 3 + i, self.shape_of(operands[i]))
        return key

    cdef bint fits(self, tuple key, tuple operands, out, tuple options) except -1:
        cdef Py_ssize_t i
        if len(key) != 3 + len(operands):
            return False
        for i in range(len(operands)):
            if not are_equal(key[3 + i], self.shape_of(operands[i])):
                return False
        return are_equal(key[2], self.shape_of(out)) and are_equal(key[1], options)

    cdef inline shape_of(self, tensor):
        """Anything but a tensor or None gives what is in no key."""
        if PyObject_TypeCheck(tensor, <PyTypeObject*>self.tensor_type):
            return slot_of(tensor, self.shape_at)
        return None if tensor is None else False

    cdef inline Floats plain_memory(self, tensor, Py_ssize_t size):
        storage = slot_of(tensor, self.storage_at)
        floats = slot_of(storage, self.plain_at) if type(storage) is self.storage_type else None
        return <Floats>floats if type(floats) is Floats and (<Floats>floats).size >= size else None

    cdef take(self, Shortcut shortcut, tuple operands, out, number):
        """Return the result, or None unless every tensor is plain and none needs a copy."""
        cdef Py_ssize_t i, count = len(operands), last = count + (number is not None)
        cdef float* slots[MOST_SLOTS]
        cdef float value
        cdef Floats floats, result
        cdef tuple held = PyTuple_New(count)  # Or another thread could free one meanwhile.
        if out is None:
            result = self.fresh(shortcut.sizes[last])
        else:
            result = self.plain_memory(out, shortcut.sizes[last])
            if result is None or not result.is_writable:
                return None
        for i in range(count):
            tensor = operands[i]
            floats = result if tensor is out else self.plain_memory(tensor, shortcut.sizes[i])
            if floats is None:
                return None
            if (
                floats.start < result.start + shortcut.sizes[last]
                and result.start < floats.start + shortcut.sizes[i]
                and not (floats.start == result.start and shortcut.can_overwrite[i])
            ):
                return None
            set_item(held, i, floats)
            slots[1 + i] = floats.start
        if number is not None:
            value, slots[last] = number, &value
        slots[1 + last] = result.start

        if not self.execute(shortcut, slots, 2 + last):
            return None  # It is for `dispatch` to say what was refused.
        if out is None:
            out, storage = uninitialised(self.tensor_type), uninitialised(self.storage_type)
            fill_slot(out, self.storage_at, storage)
            fill_slot(out, self.shape_at, shortcut.shape)
            fill_slot(storage, self.plain_at, result)
        return out

    cdef bint execute(self, Shortcut shortcut, float** slots, Py_ssize_t filled) except -1:
        cdef BoundSteps bound = shortcut.bound
        cdef float stack[STACK_FLOATS + LINE_BYTES]
        if bound.steps.workspace_size <= STACK_FLOATS:
            slots[0] = on_cache_line(stack)
            return bound.execute(slots, filled, NULL, shortcut.is_brief) is None
        workspace = self.workspaces.take("cpu", bound.steps.workspace_size)
        slots[0] = address_of(workspace)
        refused = bound.execute(slots, filled, NULL)
        self.workspaces.give_back("cpu", workspace)
        return refused is None

    cdef Floats fresh(self, Py_ssize_t size):
        global spare
        if size > HEAP_FLOATS:
            return Floats(self.aligned_empty((size,)), True)
        cdef Floats floats = Floats.__new__(Floats)
        if spare and spare_size == size:
            floats.allocation, spare = spare, NULL
        else:
            floats.allocation = PyMem_Malloc(size * sizeof(float) + LINE_BYTES)
        if floats.allocation == NULL:
            raise MemoryError
        floats.start, floats.size, floats.is_writable = on_cache_line(floats.allocation), size, True
        return floats


cdef Py_ssize_t offset_of(slot) except -1:
    assert type(slot) is MemberDescriptorType
    return (<PyMemberDescrObject*>slot).d_member.offset


cdef inline object slot_of(owner, Py_ssize_t offset):
    """Looking it up by name takes longer than adding a hundred floats."""
    cdef PyObject* value = (<PyObject**>(<char*><PyObject*>owner + offset))[0]
    return <object>value if value else False


cdef inline void fill_slot(owner, Py_ssize_t offset, value) noexcept:
    """For a slot that is still empty."""
    Py_INCREF(value)
    (<PyObject**>(<char*><PyObject*>owner + offset))[0] = <PyObject*>value


cdef inline bint are_equal(a, b) except -1:
    return a is b or a == b


cdef inline object uninitialised(type kind):
    """As ``kind.__new__(kind)``, without the lookup and the checks."""
    return (<PyTypeObject*>kind).tp_new(kind, <PyObject*>(), NULL)


cdef inline void set_item(tuple unfinished, Py_ssize_t index, item) noexcept:
    Py_INCREF(item)
    PyTuple_SET_ITEM(unfinished, index, item)
