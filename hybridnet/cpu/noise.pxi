# Random values. Operands: out, seed. The C compiler vectorises the loop.

cdef struct Noise:
    Py_ssize_t size, items
    uint32_t salt
    uint32_t multipliers[2]


cdef inline uint32_t scrambled(uint32_t bits, const Noise* op) noexcept nogil:
    bits = (bits ^ bits >> 16) * op.multipliers[0]
    bits = (bits ^ bits >> 13) * op.multipliers[1]
    return bits ^ bits >> 16


cdef void uniform_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    cdef Noise op = (<const Noise*>p)[0]
    cdef uint32_t first = <uint32_t>operands[1][0], second = <uint32_t>operands[1][1], bits
    cdef float* out = operands[0]
    cdef Py_ssize_t i
    for i in range(share_start(op.size, op.items, item), share_start(op.size, op.items, item + 1)):
        bits = scrambled(<uint32_t>i + op.salt, &op)
        bits = scrambled(scrambled(bits + first, &op) + second, &op)
        out[i] = (<float><int>(bits >> 9) + <float>0.5) / <float>(1 << 23)


def uniform(Noise op):
    return bind(uniform_item, &op, sizeof(op))
