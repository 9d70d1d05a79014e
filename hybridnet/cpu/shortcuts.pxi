# Repeating a call that `dispatch.py` has already checked and planned, without Python.

cdef enum:
    LINE_BYTES = 64
    MOST_SLOTS = 16
    STACK_FLOATS = 8192  # A workspace of up to this size lies on the stack.
    HEAP_FLOATS = 1 << 18  # A larger result is worth a call to the allocator that knows huge pages.


cdef inline float* on_cache_line(void* address) noexcept:
    return <float*>((<size_t>address + LINE_BYTES - 1) // LINE_BYTES * LINE_BYTES)


@cython.final
@cython.no_gc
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
    cdef Shortcut latest  # Comparing with its key is quicker than hashing.
    cdef object dispatch, workspaces, aligned_empty
    cdef type tensor_type, storage_type

    def __init__(self, dispatch, workspaces, aligned_empty, tensor_type, storage_type):
        self.known, self.dispatch = {}, dispatch
        self.workspaces, self.aligned_empty = workspaces, aligned_empty
        self.tensor_type, self.storage_type = tensor_type, storage_type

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
        self.latest = None

    def run(self, function, tuple operands, out=None, number=None, **attributes):
        cdef tuple key = self.key_of(function, operands, out, attributes)
        cdef Shortcut shortcut = self.latest
        if shortcut is None or key != shortcut.key:
            shortcut = self.latest = self.known.get(key)
        result = None if shortcut is None else self.take(shortcut, operands, out, number)
        if result is None:
            return self.dispatch(function, operands, out, number, **attributes)
        return result

    cpdef tuple key_of(self, function, operands, out, dict attributes):
        """All that a plan and its checks depend on; None if an operand is no tensor."""
        cdef Py_ssize_t i = 2
        cdef tuple key = PyTuple_New(2 + len(operands) + 2 * len(attributes))
        if out is not None and not PyObject_TypeCheck(out, <PyTypeObject*>self.tensor_type):
            return None
        set_item(key, 0, function)
        set_item(key, 1, None if out is None else out.shape)
        for tensor in operands:
            if not PyObject_TypeCheck(tensor, <PyTypeObject*>self.tensor_type):
                return None
            set_item(key, i, tensor.shape)
            i += 1
        for name, value in attributes.items():
            set_item(key, i, name)
            set_item(key, i + 1, value)
            i += 2
        return key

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
            result = plain_memory(out, shortcut.sizes[last])
            if result is None or not result.is_writable:
                return None
        for i in range(count):
            tensor = operands[i]
            floats = result if tensor is out else plain_memory(tensor, shortcut.sizes[i])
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
            out.storage, out.shape, storage.plain = storage, shortcut.shape, result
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
        if size > HEAP_FLOATS:
            return Floats(self.aligned_empty((size,)), True)
        cdef Floats floats = Floats.__new__(Floats)
        floats.allocation = PyMem_Malloc(size * sizeof(float) + LINE_BYTES)
        if floats.allocation == NULL:
            raise MemoryError
        floats.start, floats.size, floats.is_writable = on_cache_line(floats.allocation), size, True
        return floats


cdef inline Floats plain_memory(tensor, Py_ssize_t size):
    floats = tensor.storage.plain
    return <Floats>floats if type(floats) is Floats and (<Floats>floats).size >= size else None


cdef inline object uninitialised(type kind):
    """As ``kind.__new__(kind)``, without the lookup and the checks."""
    return (<PyTypeObject*>kind).tp_new(kind, <PyObject*>(), NULL)


cdef inline void set_item(tuple unfinished, Py_ssize_t index, item) noexcept:
    Py_INCREF(item)
    PyTuple_SET_ITEM(unfinished, index, item)
