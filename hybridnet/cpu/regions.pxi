# Pooling over regions of interest, channels last.

cdef struct RoiPooling:
    Window window  # Only its sizes are used.
    Py_ssize_t regions
    float scale
    bint position_sensitive


cdef inline bint is_usable(const RoiPooling* op, const float* region) noexcept nogil:
    cdef int i
    for i in range(1, 5):
        if not -1e9 < region[i] * op.scale < 1e9:
            return False
    return 0 <= region[0] < op.window.batch


cdef inline Span bin_span(
    const RoiPooling* op, float first, float last, Py_ssize_t bins, Py_ssize_t position
) noexcept nogil:
    cdef float step
    if op.position_sensitive:
        first, last = roundf(first) * op.scale, (roundf(last) + 1) * op.scale
        step = max(last - first, <float>0.1) / <float>bins
        return Span(
            <Py_ssize_t>floorf(fmaf(position, step, first)),
            <Py_ssize_t>ceilf(fmaf(position + 1, step, first)),
        )
    cdef Py_ssize_t start = <Py_ssize_t>roundf(first * op.scale)
    step = <float>max(<Py_ssize_t>roundf(last * op.scale) - start + 1, 1) / <float>bins
    return Span(
        start + <Py_ssize_t>floorf(position * step),
        start + <Py_ssize_t>ceilf((position + 1) * step)
    )


cdef struct Bin:
    Area area
    Py_ssize_t offset  # Of its image and its first channel.
    bint is_empty


cdef inline Bin bin_at(
    const RoiPooling* op, const float* region, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    cdef const Window* w = &op.window
    cdef Span rows = bin_span(op, region[2], region[4], w.out_height, row)
    cdef Span columns = bin_span(op, region[1], region[3], w.out_width, column)
    cdef Area area = clipped(Area(rows.start, columns.start, rows.stop, columns.stop), w)
    cdef Py_ssize_t offset = <Py_ssize_t>region[0] * w.height * w.width * w.channels
    if op.position_sensitive:
        offset += (row * w.out_width + column) * w.out_channels
    return Bin(area, offset, area.top >= area.bottom or area.left >= area.right)


cdef void roi_pool_item(
    const void* p, float** operands, Py_ssize_t item, Worker* worker
) noexcept nogil:
    """Operands: out, x, regions. An item is one row of one region's bins."""
    cdef const RoiPooling* op = <const RoiPooling*>p
    cdef const Window* w = &op.window
    cdef const float* region = operands[2] + item // w.out_height * 5
    cdef float* out = operands[0] + item * w.out_width * w.out_channels
    cdef const float* image
    cdef Py_ssize_t column
    cdef Bin cell
    if not is_usable(op, region):
        worker.refused, worker.culprit = True, region[0]
        return
    for column in range(w.out_width):
        cell = bin_at(op, region, item % w.out_height, column)
        image = operands[1] + cell.offset
        if cell.is_empty:
            fill_run(out, vzero(), w.out_channels)
        elif op.position_sensitive:
            pool_area(out, image, w, cell.area, True, share_of_cell(cell.area), w.out_channels)
        else:
            pool_area(out, image, w, cell.area, False, 1, w.out_channels)
        out += w.out_channels


cdef inline void add_to_bin(
    float* dx, const float* x, const Window* w, Area area, vec value, Py_ssize_t n
) noexcept nogil:
    cdef vec positions = first_maximum(x, w, area, n) if x else vzero()
    cdef vec share = value * vsplat(share_of_cell(area))
    cdef Py_ssize_t y, pixel
    for y in range(area.top, area.bottom):
        for pixel in range(y * w.width + area.left, y * w.width + area.right):
            add_to(dx + pixel * w.channels, where_at(positions, pixel, value) if x else share, n)


cdef void roi_pool_gradient_item(
    const void* p, float** operands, Py_ssize_t item, Worker* worker
) noexcept nogil:
    """Operands: dx, dy, regions, and perhaps x. Regions overlap, so an item owns some channels."""
    cdef const RoiPooling* op = <const RoiPooling*>p
    cdef const Window* w = &op.window
    cdef Py_ssize_t bins = w.out_height * w.out_width, index, position, c, at
    cdef Span own = Span(0, bins)
    cdef Span channels = Span(0, w.out_channels)
    cdef const float* region
    cdef Bin cell
    if op.position_sensitive:
        own, at = Span(item, item + 1), item * w.out_channels
    else:
        at = item * POOL_VECTORS * LANES
        channels = Span(at, min(at + POOL_VECTORS * LANES, w.channels))
    for index in range(w.batch * w.height * w.width):
        fill_run(operands[0] + index * w.channels + at, vzero(), channels.stop - channels.start)
    for index in range(op.regions):
        region = operands[2] + 5 * index
        if not is_usable(op, region):
            worker.refused, worker.culprit = True, region[0]
            return
        for position in range(own.start, own.stop):
            cell = bin_at(op, region, position // w.out_width, position % w.out_width)
            at = (index * bins + position) * w.out_channels
            for c from channels.start <= c < channels.stop by LANES:
                add_to_bin(
                    operands[0] + cell.offset + c, optional(operands[3], cell.offset + c), w,
                    cell.area, vload_n(operands[1] + at + c, channels.stop - c), channels.stop - c,
                )


pooled_channels = POOL_VECTORS * LANES


def roi_pool(RoiPooling op):
    return bind(roi_pool_item, &op, sizeof(op))


def roi_pool_gradient(RoiPooling op):
    return bind(roi_pool_gradient_item, &op, sizeof(op))
