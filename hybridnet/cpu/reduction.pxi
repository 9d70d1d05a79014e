# Sums, softmax, ranking and response normalisation along the middle axis of (outer, length, inner).

cdef struct Lines:
    # A strip is one line if `inner` is 1; else it is LANES lines side by side, one to a lane.
    Py_ssize_t length, inner, strips, items
    Py_ssize_t count  # Of the results from each line.

cdef struct Strip:
    Py_ssize_t outer, column
    Py_ssize_t vectors, step  # How many vectors it has, and how far apart.
    Py_ssize_t width, shrink  # Vector i has width - i * shrink values.


cdef inline Strip strip_at(const Lines* lines, Py_ssize_t index) noexcept nogil:
    if lines.inner == 1:
        return Strip(index, 0, (lines.length + LANES - 1) // LANES, LANES, lines.length, LANES)
    cdef Py_ssize_t across = (lines.inner + LANES - 1) // LANES, column = index % across * LANES
    return Strip(index // across, column, lines.length, lines.inner, lines.inner - column, 0)


cdef struct Terms:
    const float* x
    const float* y  # May be absent.
    vec x_centre, y_centre
    Py_ssize_t ahead  # How far on the values to fetch meanwhile lie, or 0.


cdef inline vec term_of(const Terms* terms, Py_ssize_t at, Py_ssize_t n) noexcept nogil:
    cdef vec term = vload_n(terms.x + at, n) - terms.x_centre
    if terms.ahead:  # Strips run across the order of memory, which the CPU does not foresee.
        prefetch_l2(terms.x + at + terms.ahead)
        prefetch_l2(terms.y + at + terms.ahead if terms.y else terms.x)
    return term * (vload_n(terms.y + at, n) - terms.y_centre) if terms.y else term


cdef inline vec sum_strip(const Strip* strip, const Terms* terms, vec* of_x) noexcept nogil:
    """Sum in two levels, so that a long line loses little precision.

    If `of_x` is given, it receives the sum of x alone.
    """
    cdef vec parts[4]
    cdef vec x_parts[4]
    cdef vec term, total = vzero(), x_total = vzero()
    cdef Py_ssize_t i = 0, n, end, whole = strip.vectors - (strip.shrink > 0)
    cdef int j
    while i + 4 <= whole:
        end = min(i + 256, whole)
        for j in range(4):
            parts[j] = x_parts[j] = vzero()
        while i + 4 <= end:
            for j in range(4):
                parts[j] += term_of(terms, (i + j) * strip.step, strip.width)
                x_parts[j] += vload_n(terms.x + (i + j) * strip.step, strip.width)
            i += 4
        total += (parts[0] + parts[1]) + (parts[2] + parts[3])
        x_total += (x_parts[0] + x_parts[1]) + (x_parts[2] + x_parts[3])
    for i in range(i, strip.vectors):
        n = strip.width - i * strip.shrink
        term = term_of(terms, i * strip.step, n)
        total += vif_less(vlane_numbers(), vsplat(n), term, vzero())
        x_total += vload_n(terms.x + i * strip.step, n)
    if of_x:
        of_x[0] = vsum_of_lanes(x_total) if strip.shrink else x_total
    return vsum_of_lanes(total) if strip.shrink else total


cdef inline vec centre_of(const Strip* strip, const float* centres, Py_ssize_t at) noexcept nogil:
    if centres == NULL:
        return vzero()
    return vsplat(centres[at]) if strip.shrink else vload_n(centres + at, strip.width)


cdef void sum_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    """Operands: out, x, and perhaps y and the centres of both. A second sum is of x alone."""
    cdef const Lines* lines = <const Lines*>p
    cdef Strip strip
    cdef Terms terms
    cdef vec of_x
    cdef float* out
    cdef Py_ssize_t index, at, n
    terms.ahead = lines.length * lines.inner if lines.inner > LANES else 0
    for index in range(
        share_start(lines.strips, lines.items, item),
        share_start(lines.strips, lines.items, item + 1),
    ):
        strip = strip_at(lines, index)
        at = strip.outer * lines.length * lines.inner + strip.column
        terms.x, terms.y = operands[1] + at, optional(operands[2], at)
        at = strip.outer * lines.inner + strip.column
        terms.x_centre = centre_of(&strip, operands[3], at)
        terms.y_centre = centre_of(&strip, operands[4], at)
        out = operands[0] + strip.outer * lines.count * lines.inner + strip.column
        n = lines.inner - strip.column
        if lines.count == 1:
            vstore_n(out, sum_strip(&strip, &terms, NULL), n)
        else:
            vstore_n(out, sum_strip(&strip, &terms, &of_x), n)
            vstore_n(out + lines.inner, of_x, n)


cdef inline void softmax_strip(const Strip* strip, float* out, const float* x) noexcept nogil:
    cdef vec value, peak = vsplat(-INFINITY), total = vzero()
    cdef Py_ssize_t i, n
    for i in range(strip.vectors):
        n = strip.width - i * strip.shrink
        peak = vmax(vload_padded(x + i * strip.step, n, -INFINITY), peak)
        prefetch_l2(x + i * strip.step + 2 * LINE)
        prefetch_l2(out + i * strip.step)
    if strip.shrink:
        peak = vmax_of_lanes(peak)
    for i in range(strip.vectors):
        n = strip.width - i * strip.shrink
        value = vexp(vload_padded(x + i * strip.step, n, -INFINITY) - peak)
        vstore_n(out + i * strip.step, value, n)
        total += value
    total = vsplat(1) / (vsum_of_lanes(total) if strip.shrink else total)
    for i in range(strip.vectors):
        n = strip.width - i * strip.shrink
        vstore_n(out + i * strip.step, vload_n(out + i * strip.step, n) * total, n)


cdef inline void softmax_gradient_strip(
    const Strip* strip, float* out, const float* dy, const float* y
) noexcept nogil:
    cdef Terms terms = Terms(dy, y, vzero(), vzero(), 0 if strip.shrink else 2 * LINE)
    cdef vec mean = sum_strip(strip, &terms, NULL)
    cdef Py_ssize_t i, n, at
    for i in range(strip.vectors):
        n, at = strip.width - i * strip.shrink, i * strip.step
        vstore_n(out + at, (vload_n(dy + at, n) - mean) * vload_n(y + at, n), n)


cdef void softmax_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    """Operands: out and x; or, for the gradient, out, dy and y."""
    cdef const Lines* lines = <const Lines*>p
    cdef Strip strip
    cdef Py_ssize_t index, at
    for index in range(
        share_start(lines.strips, lines.items, item),
        share_start(lines.strips, lines.items, item + 1),
    ):
        strip = strip_at(lines, index)
        at = strip.outer * lines.length * lines.inner + strip.column
        if operands[2]:
            softmax_gradient_strip(&strip, operands[0] + at, operands[1] + at, operands[2] + at)
        else:
            softmax_strip(&strip, operands[0] + at, operands[1] + at)


cdef inline void rank_strip(
    const Strip* strip, float* out, Py_ssize_t count, Py_ssize_t inner, const float* x
) noexcept nogil:
    """Each round finds the best (value, index) that is worse than that of the round before."""
    cdef vec last = vsplat(INFINITY), last_index = vsplat(INFINITY), none = vsplat(-1)
    cdef vec value, index, best, best_index, peak
    cdef vec first_index = vlane_numbers() if strip.shrink else vzero()
    cdef Py_ssize_t rank, i, n
    for rank in range(count):
        best, best_index = vsplat(-INFINITY), none
        for i in range(strip.vectors):
            n = strip.width - i * strip.shrink
            value = vmax(vload_n(x + i * strip.step, n), vsplat(-INFINITY))
            index = first_index + vsplat(i * (strip.shrink or 1))
            index = vif_less(vlane_numbers(), vsplat(n), index, none)
            if rank:
                index = vif_less(value, last, index, vif_less(index, last_index, index, none))
                index = vif_less(last, value, none, index)
            value = vif_less(index, vzero(), vsplat(-INFINITY), value)
            best_index = vif_less(value, best, best_index, vmax(index, best_index))
            best = vmax(value, best)
        if strip.shrink:
            peak = vmax_of_lanes(best)
            best, best_index = peak, vmax_of_lanes(vif_less(best, peak, none, best_index))
        vstore_n(out + rank * inner, best_index, inner - strip.column)
        last, last_index = best, best_index


cdef void top_k_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    cdef const Lines* lines = <const Lines*>p
    cdef Strip strip
    cdef Py_ssize_t index
    for index in range(
        share_start(lines.strips, lines.items, item),
        share_start(lines.strips, lines.items, item + 1),
    ):
        strip = strip_at(lines, index)
        rank_strip(
            &strip, operands[0] + strip.outer * lines.count * lines.inner + strip.column,
            lines.count, lines.inner,
            operands[1] + strip.outer * lines.length * lines.inner + strip.column,
        )


def top_k(Lines lines):
    return bind(top_k_item, &lines, sizeof(lines))


def reduce_sum(Lines lines):
    return bind(sum_item, &lines, sizeof(lines))


def softmax(Lines lines):
    return bind(softmax_item, &lines, sizeof(lines))


cdef struct ResponseNorm:
    Py_ssize_t pixels, channels, window, items
    Py_ssize_t margin  # Zeros between two pixels' squares in scratch: at least half a window.
    float alpha, beta, k
    bint only_sums  # Of the values themselves, not of their squares.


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
            vstore(squares + pixel * pitch + c, value if op.only_sums else value * value)
    squares -= op.window // 2
    for pixel in range(pixels):
        for c from 0 <= c < op.channels by LANES:
            total = vzero()
            for i in range(op.window):
                total += vload(squares + pixel * pitch + c + i)
            at = pixel * op.channels + c
            if not op.only_sums:
                value = vpower(vsplat(op.k) + vsplat(op.alpha) * total, -op.beta)
                total = vload_n(x + at, op.channels - c) * value
            vstore_n(out + at, total, op.channels - c)


def lrn(ResponseNorm op):
    return bind(lrn_item, &op, sizeof(op))


def is_finite(array):
    cdef const float* x = address_of(array)
    cdef Py_ssize_t i, size = array.size
    cdef ivec faults = vbits(vzero())
    with nogil:
        for i from 0 <= i < size by LANES:
            prefetch_l2(x + i + 64 * LINE)
            faults |= vbits(vload_n(x + i, size - i) * vzero())  # NaN, or else a zero.
    return vnonzero_lanes(faults & 0x7FFFFFFF) == 0
