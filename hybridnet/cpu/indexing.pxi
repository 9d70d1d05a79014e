# Gathering, scattering and resampling along the middle axis of (outer, length, inner).
# Operands: out, x, and the indices or the table of taps.

cdef struct Indexing:
    Py_ssize_t outer, inner
    Py_ssize_t length, count  # Along the axis: the values that indices name, and the indices.
    Py_ssize_t items
    bint shares_indices  # One line of them serves all.
    bint adds  # For a scatter.
    Py_ssize_t slices  # For a scatter: items split the inner axis into this many.
    Py_ssize_t taps  # For a resampling.


cdef inline Py_ssize_t checked(float index, Py_ssize_t length, Worker* worker) noexcept nogil:
    """Return the whole part of an index, or -1 after refusing it."""
    if -1 < index < <double>length:
        return <Py_ssize_t>index
    worker.refused = True
    return -1


cdef inline void gather_each(
    float* out, const float* x, const float* indices, Py_ssize_t count, Py_ssize_t length,
    Py_ssize_t inner, Py_ssize_t step, Worker* worker,
) noexcept nogil:
    cdef Py_ssize_t i, index
    for i in range(count):
        index = checked(indices[i], length, worker)
        if index >= 0:
            out[i] = x[index * inner + i * step]


cdef void gather_item(
    const void* p, float** operands, Py_ssize_t item, Worker* worker
) noexcept nogil:
    cdef Indexing op = (<const Indexing*>p)[0]
    cdef Py_ssize_t row = share_start(op.outer * op.count, op.items, item), rows, i, index
    cdef Py_ssize_t end = share_start(op.outer * op.count, op.items, item + 1)
    cdef const float* x
    cdef const float* indices
    cdef float* out
    while row < end:
        rows = min(op.count - row % op.count, end - row)
        out, x = operands[0] + row * op.inner, operands[1] + row // op.count * op.length * op.inner
        indices = operands[2] + (row % op.count if op.shares_indices else row * op.inner)
        if op.inner == 1:
            gather_each(out, x, indices, rows, op.length, 1, 0, worker)
        else:
            for i in range(rows):
                if op.shares_indices:
                    index = checked(indices[i], op.length, worker)
                    copy_run(out, x + max(index, 0) * op.inner, op.inner * (index >= 0))
                else:
                    gather_each(out, x, indices + i * op.inner, op.inner, op.length,
                                op.inner, 1, worker)
                out += op.inner
        row += rows


cdef inline void scatter_block(
    const Indexing* op, float* out, const float* x, const float* indices, Py_ssize_t width,
    Worker* worker,
) noexcept nogil:
    cdef Py_ssize_t position, i, index
    cdef float* target
    if width == op.inner:
        fill_run(out, vzero(), op.length * width)
    else:
        for position in range(op.length):
            fill_run(out + position * op.inner, vzero(), width)
    for position in range(op.count):
        if op.shares_indices:
            index = checked(indices[position], op.length, worker)
            if index < 0:
                return
            if op.adds:
                for i from 0 <= i < width by LANES:
                    add_to(out + index * op.inner + i, vload_n(x + i, width - i), width - i)
            else:
                copy_run(out + index * op.inner, x, width)
        else:
            for i in range(width):
                index = checked(indices[position * op.inner + i], op.length, worker)
                if index < 0:
                    return
                target = out + index * op.inner + i
                target[0] = target[0] + x[i] if op.adds else x[i]
        x += op.inner


cdef void scatter_item(
    const void* p, float** operands, Py_ssize_t item, Worker* worker
) noexcept nogil:
    """Each target has one writer, which takes the values in order, so results repeat exactly."""
    cdef Indexing op = (<const Indexing*>p)[0]
    cdef Py_ssize_t vectors = (op.inner + LANES - 1) // LANES, block, outer, left, right, at
    for block in range(
        share_start(op.outer * op.slices, op.items, item),
        share_start(op.outer * op.slices, op.items, item + 1),
    ):
        outer = block // op.slices
        left = share_start(vectors, op.slices, block % op.slices) * LANES
        right = min(share_start(vectors, op.slices, block % op.slices + 1) * LANES, op.inner)
        at = outer * op.count * op.inner + left
        scatter_block(
            &op, operands[0] + outer * op.length * op.inner + left, operands[1] + at,
            operands[2] + at * (not op.shares_indices), right - left, worker,
        )


cdef void resample_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    cdef Indexing op = (<const Indexing*>p)[0]
    cdef Py_ssize_t first = share_start(op.outer * op.count, op.items, item), row, i, tap
    cdef Py_ssize_t position = first % op.count
    cdef const float* x = operands[1] + first // op.count * op.length * op.inner
    cdef const float* taps
    cdef const float* source
    cdef vec total
    for row in range(first, share_start(op.outer * op.count, op.items, item + 1)):
        taps = operands[2] + position * op.taps * 2
        for i from 0 <= i < op.inner by LANES:
            total = vzero()
            for tap in range(op.taps):
                if taps[2 * tap + 1] != 0:
                    source = x + <Py_ssize_t>taps[2 * tap] * op.inner + i
                    total += vsplat(taps[2 * tap + 1]) * vload_n(source, op.inner - i)
            vstore_n(operands[0] + row * op.inner + i, total, op.inner - i)
        position += 1
        if position == op.count:
            position, x = 0, x + op.length * op.inner


def gathered(Indexing op):
    return bind(gather_item, &op, sizeof(op))


def scattered(Indexing op):
    return bind(scatter_item, &op, sizeof(op))


def resampled(Indexing op):
    return bind(resample_item, &op, sizeof(op))
