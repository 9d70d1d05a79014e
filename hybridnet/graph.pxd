# What graph.py keeps to itself, so that its own calls are C's.

cdef dict _interned

cdef _find(key)
cdef _intern(key, value)
cdef _record(op, tuple operands, attributes, signature, model)
cdef _size_if_usual(shape)
cdef _replaced(old, tuple operands, changes)
