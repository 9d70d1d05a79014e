# Sums, softmax and response normalisation along the middle axis of (outer, length, inner).

cdef struct Lines:
    # A strip is one line if `inner` is 1; else it is LANES lines side by side, one to a lane.
    Py_ssize_t length, inner, strips, items

cdef struct Strip:
    Py_ssize_t outer, column
    Py_ssize_t vectors, step  # How many vectors it has, and how far apart.
    Py_ssize_t width, shrink  # Vector i has width - i * shrink values.


cdef inline Strip strip_at(const Lines* lines, Py_ssize_t index) noexcept nogil:
    if lines.inner == 1:
        return Strip(index, 0, (lines.length + LANES - 1) // LANES, LANES, lines.length, LANES)
    cdef Py_ssize_t across = (lines.inner + LANES - 1) // LANES, column = index % across * LANES
    return Strip(index // across, column, lines.length, lines.inner, lines.inner - column, 0)


cdef inline vec sum_strip(const Strip* strip, const float* x, const float* factors) noexcept nogil:
    """Sum in two levels, so that a long line loses little precision."""
    cdef vec value, part, total = vzero()
    cdef Py_ssize_t first, i, n
    for first in range(0, strip.vectors, 256):
        part = vzero()
        for i in range(first, min(first + 256, strip.vectors)):
            n = strip.width - i * strip.shrink
            value = vload_n(x + i * strip.step, n)
            part += value * vload_n(factors + i * strip.step, n) if factors else value
        total += part
    return vsum_of_lanes(total) if strip.shrink else total


cdef void sum_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    """Operands: out, x, and perhaps one line of factors for all the lines of x."""
    cdef const Lines* lines = <const Lines*>p
    cdef Strip strip
    cdef Py_ssize_t index, at
    for index in range(
        share_start(lines.strips, lines.items, item),
        share_start(lines.strips, lines.items, item + 1),
    ):
        strip = strip_at(lines, index)
        at = strip.outer * lines.length * lines.inner + strip.column
        vstore_n(
            operands[0] + strip.outer * lines.inner + strip.column,
            sum_strip(&strip, operands[1] + at, operands[2]),
            lines.inner - strip.column,
        )


cdef inline void softmax_strip(const Strip* strip, float* out, const float* x) noexcept nogil:
    cdef vec value, peak = vsplat(-INFINITY), total = vzero()
    cdef Py_ssize_t i, n
    for i in range(strip.vectors):
        n = strip.width - i * strip.shrink
        peak = vmax(vload_padded(x + i * strip.step, n, -INFINITY), peak)
    if strip.shrink:
        peak = vmax_of_lanes(peak)
    for i in range(strip.vectors):
        n = strip.width - i * strip.shrink
        total += vexp(vload_padded(x + i * strip.step, n, -INFINITY) - peak)
    if strip.shrink:
        total = vsum_of_lanes(total)
    for i in range(strip.vectors):
        n = strip.width - i * strip.shrink
        value = vexp(vload_padded(x + i * strip.step, n, -INFINITY) - peak)
        vstore_n(out + i * strip.step, value / total, n)


cdef void softmax_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    cdef const Lines* lines = <const Lines*>p
    cdef Strip strip
    cdef Py_ssize_t index, at
    for index in range(
        share_start(lines.strips, lines.items, item),
        share_start(lines.strips, lines.items, item + 1),
    ):
        strip = strip_at(lines, index)
        at = strip.outer * lines.length * lines.inner + strip.column
        softmax_strip(&strip, operands[0] + at, operands[1] + at)


def reduce_sum(Lines lines):
    return bind(sum_item, &lines, sizeof(lines))


def softmax(Lines lines):
    return bind(softmax_item, &lines, sizeof(lines))


cdef struct ResponseNorm:
    Py_ssize_t pixels, channels, window, items
    Py_ssize_t margin  # Zeros between two pixels' squares in scratch: at least half a window.
    float alpha, beta, k


cdef void lrn_item(const void* p, float** operands, Py_ssize_t item, Worker* worker) noexcept nogil:
    cdef ResponseNorm op = (<const ResponseNorm*>p)[0]
    cdef Py_ssize_t first = share_start(op.pixels, op.items, item)
    cdef Py_ssize_t pixels = share_start(op.pixels, op.items, item + 1) - first
    cdef Py_ssize_t pitch = op.margin + (op.channels + LANES - 1) // LANES * LANES
    cdef const float* x = operands[1] + first * op.channels
    cdef float* out = operands[0] + first * op.channels
    cdef float* squares = worker.scratch + op.margin
    cdef Py_ssize_t pixel, c, i, at
    cdef vec value, total

    # All the squares first: an unaligned load straight after its stores would stall.
    for pixel in range(pixels + 1):
        fill_run(worker.scratch + pixel * pitch, vzero(), op.margin)
    for pixel in range(pixels):
        for c from 0 <= c < op.channels by LANES:
            value = vload_n(x + pixel * op.channels + c, op.channels - c)
            vstore(squares + pixel * pitch + c, value * value)
    squares -= op.window // 2
    for pixel in range(pixels):
        for c from 0 <= c < op.channels by LANES:
            total = vzero()
            for i in range(op.window):
                total += vload(squares + pixel * pitch + c + i)
            value = vpower(vsplat(op.k) + vsplat(op.alpha) * total, -op.beta)
            at = pixel * op.channels + c
            vstore_n(out + at, vload_n(x + at, op.channels - c) * value, op.channels - c)


def lrn(ResponseNorm op):
    return bind(lrn_item, &op, sizeof(op))
