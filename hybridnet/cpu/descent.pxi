# A solver's update. Operands: out, weights, scalars, diff, and one or two histories.

cdef enum:
    SGD, NESTEROV, ADAGRAD, RMSPROP, ADADELTA, ADAM

cdef struct Descent:
    int method
    float rate_factor, l1_decay, l2_decay, momentum, momentum2, delta
    Py_ssize_t size, items


cdef inline vec step_for(
    const Descent* op, vec gradient, vec rate, vec* first, vec* second
) noexcept nogil:
    cdef vec keep = vsplat(op.momentum), rest = vsplat(1 - op.momentum), delta = vsplat(op.delta)
    cdef vec square = gradient * gradient
    if op.method == SGD or op.method == NESTEROV:
        first[0] = keep * first[0] + rate * gradient
        return first[0] if op.method == SGD else keep * first[0] + rate * gradient
    if op.method == ADAM:
        first[0] = keep * first[0] + rest * gradient
        second[0] = vsplat(op.momentum2) * second[0] + vsplat(1 - op.momentum2) * square
        return rate * first[0] / (vsqrt(second[0]) + delta)
    first[0] = first[0] + square if op.method == ADAGRAD else keep * first[0] + rest * square
    if op.method != ADADELTA:
        return rate * gradient / (vsqrt(first[0]) + delta)
    gradient *= vsqrt((second[0] + delta) / (first[0] + delta))
    second[0] = keep * second[0] + rest * gradient * gradient
    return rate * gradient


cdef void descend_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    cdef Descent op = (<const Descent*>p)[0]
    cdef Py_ssize_t vectors = (op.size + LANES - 1) // LANES, i, at, n
    cdef vec rate = vsplat(operands[2][0] * op.rate_factor), factor = vsplat(operands[2][1])
    cdef vec l1 = vsplat(op.l1_decay), l2 = vsplat(op.l2_decay), second = vzero()
    cdef vec weights, decay, first, step
    for i in range(share_start(vectors, op.items, item), share_start(vectors, op.items, item + 1)):
        at, n = i * LANES, op.size - i * LANES
        weights, first = vload_n(operands[1] + at, n), vload_n(operands[4] + at, n)
        if operands[5]:
            second = vload_n(operands[5] + at, n)
        decay = vif_less(vzero(), weights, l1, vif_less(weights, vzero(), -l1, vzero()))
        decay += l2 * weights
        step = step_for(&op, vload_n(operands[3] + at, n) * factor + decay, rate, &first, &second)
        vstore_n(operands[0] + at, weights - step, n)
        vstore_n(operands[3] + at, step, n)
        vstore_n(operands[4] + at, first, n)
        if operands[5]:
            vstore_n(operands[5] + at, second, n)


def descend(Descent op):
    return bind(descend_item, &op, sizeof(op))
