# Pooling over sliding windows and over regions of interest, channels last.

cdef enum:
    POOL_VECTORS = 4  # Channel vectors pooled together, to hide the latency of each.

cdef struct Area:
    Py_ssize_t top, left, bottom, right  # The far edges are exclusive.

cdef struct Pooling:
    Window window
    bint average
    Py_ssize_t slices  # Of the channels. An item is one slice of one output row.


cdef inline void pool_vectors(
    float* out, const float* image, const Window* w, Area area, bint average, float scale,
    int vectors, Py_ssize_t n,
) noexcept nogil:
    cdef vec pooled[POOL_VECTORS]
    cdef vec value
    cdef Py_ssize_t y, x
    cdef int v
    for v in range(vectors):
        pooled[v] = vsplat(0 if average else -FLT_MAX)
    for y in range(area.top, area.bottom):
        for x in range(area.left, area.right):
            for v in range(vectors):
                value = vload_n(image + (y * w.width + x) * w.channels + v * LANES, n)
                pooled[v] = pooled[v] + value if average else vmax(value, pooled[v])
    for v in range(vectors):
        vstore_n(out + v * LANES, pooled[v] * vsplat(scale) if average else pooled[v], n)


cdef inline void pool_area(
    float* out, const float* image, const Window* w, Area area, bint average, float scale,
    Py_ssize_t channels,
) noexcept nogil:
    cdef Py_ssize_t c = 0
    while c + POOL_VECTORS * LANES <= channels:
        pool_vectors(out + c, image + c, w, area, average, scale, POOL_VECTORS, LANES)
        c += POOL_VECTORS * LANES
    while c < channels:
        pool_vectors(out + c, image + c, w, area, average, scale, 1, channels - c)
        c += LANES


cdef inline Area clipped(Area area, const Window* w) noexcept nogil:
    return Area(
        max(area.top, 0), max(area.left, 0), min(area.bottom, w.height), min(area.right, w.width)
    )


cdef void pool_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    cdef const Pooling* op = <const Pooling*>p
    cdef Window w = op.window
    cdef Py_ssize_t row = item // op.slices, column, vectors = (w.channels + LANES - 1) // LANES
    cdef Py_ssize_t first = share_start(vectors, op.slices, item % op.slices) * LANES
    cdef Py_ssize_t end = share_start(vectors, op.slices, item % op.slices + 1) * LANES
    cdef Py_ssize_t channels = min(end, w.channels) - first
    cdef const float* image = (
        operands[1] + row // w.out_height * w.height * w.width * w.channels + first
    )
    cdef float* out = operands[0] + row * w.out_width * w.out_pitch + first
    cdef Area area
    cdef float cells

    area.top = row % w.out_height * w.stride[0] - w.pad[0]
    area.bottom = min(area.top + w.kernel[0], w.height + w.pad[2])
    for column in range(w.out_width):
        area.left = column * w.stride[1] - w.pad[1]
        area.right = min(area.left + w.kernel[1], w.width + w.pad[3])
        if op.average:
            cells = (area.bottom - area.top) * (area.right - area.left)
            pool_area(out, image, &w, clipped(area, &w), True, 1 / cells, channels)
        else:
            pool_area(out, image, &w, clipped(area, &w), False, 1, channels)
        out += w.out_pitch


def pool(Pooling op):
    return bind(pool_item, &op, sizeof(op))


cdef struct RoiPooling:
    Window window  # Only its sizes are used.
    float scale


cdef void roi_pool_item(
    const void* p, float** operands, Py_ssize_t item, Worker* worker
) noexcept nogil:
    """Operands: out, x, regions. An item is one row of one region's bins."""
    cdef const RoiPooling* op = <const RoiPooling*>p
    cdef const Window* w = &op.window
    cdef const float* region = operands[2] + item // w.out_height * 5
    cdef Py_ssize_t row = item % w.out_height, column, i
    cdef Py_ssize_t corners[4]
    cdef float corner
    cdef bint valid = 0 <= region[0] < w.batch
    for i in range(4):
        corner = roundf(region[i + 1] * op.scale)
        valid = valid and -1e9 < corner < 1e9
        corners[i] = <Py_ssize_t>corner if valid else 0
    if not valid:
        worker.refused = True
        return

    cdef const float* image = operands[1] + <Py_ssize_t>region[0] * w.height * w.width * w.channels
    cdef float bin_width = <float>max(corners[2] - corners[0] + 1, 1) / <float>w.out_width
    cdef float bin_height = <float>max(corners[3] - corners[1] + 1, 1) / <float>w.out_height
    cdef float* out = operands[0] + item * w.out_width * w.channels
    cdef Area area
    for column in range(w.out_width):
        area = clipped(Area(
            corners[1] + <Py_ssize_t>floorf(row * bin_height),
            corners[0] + <Py_ssize_t>floorf(column * bin_width),
            corners[1] + <Py_ssize_t>ceilf((row + 1) * bin_height),
            corners[0] + <Py_ssize_t>ceilf((column + 1) * bin_width),
        ), w)
        if area.top < area.bottom and area.left < area.right:
            pool_area(out, image, w, area, False, 1, w.channels)
        else:
            fill_run(out, vzero(), w.channels)
        out += w.channels


def roi_pool(RoiPooling op):
    return bind(roi_pool_item, &op, sizeof(op))
