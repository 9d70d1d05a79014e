# Direct convolution of an already padded input, which is also GEMM; and GEMV.
# Operands: out, x, weights, bias, residual, slope.

cdef struct Window:
    # A window sliding over (batch, height, width, channels).
    Py_ssize_t batch, height, width, channels
    Py_ssize_t out_height, out_width, out_channels, out_pitch
    Py_ssize_t kernel[2]
    Py_ssize_t stride[2]
    Py_ssize_t dilation[2]
    Py_ssize_t pad[4]  # Top, left, bottom, right.

cdef struct Span:
    Py_ssize_t start, stop

cdef struct Clamp:
    float low, high

cdef struct Direct:
    Window window
    Clamp clamp
    Panels panels
    Py_ssize_t blocks  # Of output pixels. An item is one block by one panel.
    const Segment* segments
    Py_ssize_t segment_count
    Py_ssize_t sweeps  # A panel too deep for L2 is used a share of its segments at a time.
    Py_ssize_t tile_rows
    Py_ssize_t masks_at  # In scratch, after the row pointers; 0 if zeros are not worth skipping.
    bint streams_input  # The weights stay in L2, so what is fetched ahead is the next block.
    bint prefetches_out


cdef inline Span steps_inside(
    Py_ssize_t origin, Py_ssize_t stride, Py_ssize_t steps, Py_ssize_t size
) noexcept nogil:
    """Return the steps i for which 0 <= origin + i * stride < size."""
    cdef Py_ssize_t first = (max(-origin, 0) + stride - 1) // stride
    return Span(first, min(steps, (size - origin + stride - 1) // stride))


cdef inline Epilogue epilogue_at(
    float** operands, Clamp clamp, Py_ssize_t channel
) noexcept nogil:
    return Epilogue(
        optional(operands[3], channel), optional(operands[4], channel),
        optional(operands[5], channel), clamp.low, clamp.high,
    )


cdef void point_at_windows(
    const float** rows, const Window* w, const float* x, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t line = first // w.out_width, column = first % w.out_width, i = 0, j, run
    cdef Py_ssize_t step = w.stride[1] * w.channels
    cdef const float* start
    while i < count:
        start = x + (
            line // w.out_height * w.height + line % w.out_height * w.stride[0]
        ) * w.width * w.channels
        run = min(w.out_width - column, count - i)
        for j in range(run):
            rows[i + j] = start + (column + j) * step
        i, line, column = i + run, line + 1, 0


cdef void direct_item(
    const void* p, float** operands, Py_ssize_t item, Worker* worker
) noexcept nogil:
    cdef const Direct* op = <const Direct*>p
    cdef const Window* w = &op.window
    cdef Py_ssize_t panels = op.panels.groups * op.panels.per_group, block = item // panels
    cdef Py_ssize_t pixels = w.batch * w.out_height * w.out_width
    cdef Py_ssize_t first = share_start(pixels, op.blocks, block)
    cdef Py_ssize_t rows = share_start(pixels, op.blocks, block + 1) - first
    cdef Panel panel = panel_at(&op.panels, item % panels)
    cdef Py_ssize_t sweep, s, begin, end
    cdef const float* following = operands[2] + panel.offset
    cdef Tiling tiles = tiling(rows, op.tile_rows)
    cdef uint64_t* masks = <uint64_t*>(worker.scratch + op.masks_at)
    cdef Product product

    product.rows = <const float**>worker.scratch
    product.shift, product.width = panel.group * op.panels.inputs, panel.width
    product.segments, product.segment_count = op.segments, op.segment_count
    if worker.cached // op.panels.groups != block or worker.cached < 0:
        point_at_windows(product.rows, w, operands[1], first, rows)
    if worker.cached != block * op.panels.groups + panel.group:
        worker.density = find_nonzero(masks, &product, tiles) if op.masks_at else 1
        worker.cached = block * op.panels.groups + panel.group
    product.out, product.out_pitch = operands[0] + first * w.out_pitch + panel.channel, w.out_pitch
    for sweep in range(op.sweeps):
        begin = share_start(op.segment_count, op.sweeps, sweep)
        end = share_start(op.segment_count, op.sweeps, sweep + 1)
        product.segments, product.segment_count = op.segments + begin, end - begin
        product.nonzero = masks + begin if op.masks_at else NULL
        product.nonzero_pitch = op.segment_count
        product.weights = following
        for s in range(begin, end):
            following += op.segments[s].length * panel.pitch
        product.ahead = <const char*>(product.rows[rows - 1] if op.streams_input else following)
        product.prefetches_out = op.prefetches_out

        product.epilogue = epilogue_at(operands, op.clamp, panel.channel)
        product.epilogue.residual = optional(product.epilogue.residual, first * w.out_channels)
        product.residual_pitch = w.out_channels
        if sweep > 0:
            product.epilogue.bias = NULL
            product.epilogue.residual, product.residual_pitch = product.out, w.out_pitch
        if sweep < op.sweeps - 1:
            product.epilogue.slope = NULL
            product.epilogue.low, product.epilogue.high = -INFINITY, INFINITY
        multiply(product, tiles, worker.density)


def direct(
    Window window, Clamp clamp, Panels panels, Py_ssize_t blocks,
    const Py_ssize_t[:, ::1] segments, Py_ssize_t sweeps, Py_ssize_t tile_rows,
    Py_ssize_t masks_at, bint streams_input, bint prefetches_out,
):
    cdef Direct op = Direct(
        window, clamp, panels, blocks, <const Segment*>&segments[0, 0], segments.shape[0], sweeps,
        tile_rows, masks_at, streams_input, prefetches_out,
    )
    kernel = bind(direct_item, &op, sizeof(op))
    kernel.table = segments
    return kernel


cdef enum:
    GEMV_ROWS = 8  # Weight rows read side by side.

cdef struct Gemv:
    Clamp clamp
    Panels panels
    bint is_packed  # If not, the weights are a plain matrix of (inputs, outputs).


cdef void gemv_item(
    const void* p, float** operands, Py_ssize_t item, Worker* worker
) noexcept nogil:
    """One row by one wide panel. Memory is the limit, so a zero input's weights are never read."""
    cdef const Gemv* op = <const Gemv*>p
    cdef Panel panel = panel_at(&op.panels, item)
    cdef Epilogue epilogue = epilogue_at(operands, op.clamp, panel.channel)
    cdef const float* x = operands[1]
    cdef const float* weights = operands[2] + (panel.offset if op.is_packed else panel.channel)
    cdef Py_ssize_t pitch = panel.pitch if op.is_packed else op.panels.outputs
    cdef float* sums = worker.scratch
    cdef Py_ssize_t* nonzero = <Py_ssize_t*>(sums + panel.pitch)
    cdef const float* row[GEMV_ROWS]
    cdef const float* next_row[GEMV_ROWS]
    cdef vec value[GEMV_ROWS]
    cdef vec total
    cdef Py_ssize_t k, c, i, count = 0

    for k in range(op.panels.inputs):
        nonzero[count] = k
        count += x[k] != 0
    for c from 0 <= c < panel.width by LANES:
        vstore(sums + c, load_bias(&epilogue, c, panel.width - c))
    for k from 0 <= k < count by GEMV_ROWS:
        for i in range(GEMV_ROWS):
            value[i] = vsplat(x[nonzero[k + i]] if k + i < count else 0)
            row[i] = weights + nonzero[min(k + i, count - 1)] * pitch
            next_row[i] = weights + nonzero[min(k + i + GEMV_ROWS, count - 1)] * pitch
        for c from 0 <= c < panel.width by LANES:
            total = vload(sums + c)
            for i in range(GEMV_ROWS):
                prefetch_l2(next_row[i] + c)
                total += value[i] * vload_n(row[i] + c, panel.width - c)
            vstore(sums + c, total)
    for c from 0 <= c < panel.width by LANES:
        total = finish(&epilogue, vload(sums + c), 0, c, panel.width - c)
        vstore_n(operands[0] + panel.channel + c, total, panel.width - c)


def gemv(Clamp clamp, Panels panels, bint is_packed):
    cdef Gemv op = Gemv(clamp, panels, is_packed)
    return bind(gemv_item, &op, sizeof(op))
