# Products of a matrix and a vector. Memory is the limit, so a zero input's weights are never read.

cdef enum:
    GEMV_ROWS = 8  # Weight rows read side by side.

cdef struct Gemv:
    Ending ending
    Panels panels
    int per_word  # Of the weights, in which a word holds neighbouring outputs.
    bint is_packed  # If not, the weights are a plain matrix of (inputs, outputs).


cdef inline void add_columns(
    float* sums, const char** row, const vec* value, Py_ssize_t c, Py_ssize_t n, int per_word
) noexcept nogil:
    cdef vec total = vload(sums + c)
    cdef int i
    for i in range(GEMV_ROWS):
        if per_word != FP32:  # The CPU follows the longer rows of floats better by itself.
            prefetch_l2(row[GEMV_ROWS + i] + c * (sizeof(float) // per_word))
        total += value[i] * load_widened(row[i], c, n, per_word)
    vstore(sums + c, total)


cdef inline void add_rows(
    float* sums, const float* x, const Py_ssize_t* nonzero, Py_ssize_t count, const char* weights,
    Py_ssize_t pitch, Py_ssize_t width, int per_word,
) noexcept nogil:
    """The pitch is in bytes."""
    cdef const char* row[2 * GEMV_ROWS]  # Those in use, and the next.
    cdef vec value[GEMV_ROWS]
    cdef Py_ssize_t k, c, i, whole = width - width % LANES
    for k from 0 <= k < count by GEMV_ROWS:
        for i in range(GEMV_ROWS):
            value[i] = vsplat(x[nonzero[k + i]] if k + i < count else 0)
        for i in range(2 * GEMV_ROWS):
            row[i] = weights + nonzero[min(k + i, count - 1)] * pitch
        for c from 0 <= c < whole by LANES:
            add_columns(sums, row, value, c, LANES, per_word)
        if whole < width:
            add_columns(sums, row, value, whole, width - whole, per_word)


cdef void gemv_item(
    const void* p, float** operands, Py_ssize_t item, Worker* worker
) noexcept nogil:
    """An item is one wide panel."""
    cdef const Gemv* op = <const Gemv*>p
    cdef Panel panel = panel_at(&op.panels, item)
    cdef Epilogue epilogue = epilogue_at(operands, &op.ending, panel.channel)
    cdef Py_ssize_t size = sizeof(float) // op.per_word
    cdef Py_ssize_t pitch = size * (panel.pitch if op.is_packed else op.panels.outputs)
    cdef const char* weights = (
        <const char*>operands[2] + size * (panel.offset if op.is_packed else panel.channel)
    )
    cdef const float* x = operands[1]
    cdef float* out = operands[0] + panel.channel
    cdef float* sums = worker.scratch
    cdef Py_ssize_t* nonzero = <Py_ssize_t*>(sums + panel.pitch)
    cdef vec total
    cdef Py_ssize_t k, c, n, count = 0

    for k in range(op.panels.inputs):
        nonzero[count] = k
        count += x[k] != 0
    fill_run(sums, vzero(), panel.pitch)
    if op.per_word == FP32:
        add_rows(sums, x, nonzero, count, weights, pitch, panel.width, FP32)
    elif op.per_word == BF16:
        add_rows(sums, x, nonzero, count, weights, pitch, panel.width, BF16)
    else:
        add_rows(sums, x, nonzero, count, weights, pitch, panel.width, INT8)
    for c from 0 <= c < panel.width by LANES:
        n, total = panel.width - c, vload(sums + c)
        if epilogue.scale:
            total *= vload_n(epilogue.scale + c, n)
        vstore_n(out + c, finish(&epilogue, total + load_bias(&epilogue, c, n), 0, c, n), n)
    activate(&op.ending, Rows(out, 1, panel.width, panel.width))


def gemv(Gemv op):
    return bind(gemv_item, &op, sizeof(op))


cdef struct Dots:
    Py_ssize_t rows, length, items


cdef inline vec four_sums(const vec* x) noexcept nogil:
    """Return the sums of the lanes of four vectors, in the first four lanes."""
    cdef vec even = vzip_low(x[0], x[2]) + vzip_high(x[0], x[2])
    cdef vec odd = vzip_low(x[1], x[3]) + vzip_high(x[1], x[3])
    cdef vec sums = vzip_low(even, odd) + vzip_high(even, odd)
    cdef int span = 4
    while span < LANES:
        sums += vpick(sums, vlane_indices() ^ span)
        span *= 2
    return sums


cdef void dots_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    """Operands: out, a matrix, and the vector to multiply each of its rows by."""
    cdef Dots op = (<const Dots*>p)[0]
    cdef Py_ssize_t first = share_start(op.rows, op.items, item)
    cdef Py_ssize_t end = share_start(op.rows, op.items, item + 1)
    cdef const float* row[GEMV_ROWS]
    cdef vec sums[GEMV_ROWS]
    cdef vec totals[GEMV_ROWS]
    cdef vec value
    cdef Py_ssize_t top, start, k
    cdef int i
    for top from first <= top < end by GEMV_ROWS:
        for i in range(GEMV_ROWS):
            row[i], totals[i] = operands[1] + min(top + i, end - 1) * op.length, vzero()
        # In two levels, so that a long row loses little precision.
        for start from 0 <= start < op.length by 64 * LANES:
            for i in range(GEMV_ROWS):
                sums[i] = vzero()
            for k from start <= k < min(start + 64 * LANES, op.length) by LANES:
                value = vload_n(operands[2] + k, op.length - k)
                for i in range(GEMV_ROWS):
                    sums[i] += value * vload_n(row[i] + k, op.length - k)
            for i in range(GEMV_ROWS):
                totals[i] += sums[i]
        for i in range(0, GEMV_ROWS, 4):
            if top + i < end:
                vstore_n(operands[0] + top + i, four_sums(totals + i), min(end - top - i, 4))


def dots(Dots op):
    return bind(dots_item, &op, sizeof(op))
