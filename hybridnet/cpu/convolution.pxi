# Direct convolution of an already padded input, which is also GEMM.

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

cdef struct Direct:
    Window window
    Ending ending
    Panels panels  # Its inputs are words.
    int per_word
    Py_ssize_t blocks  # Of output pixels. An item is one block by one panel.
    const Segment* segments
    Py_ssize_t segment_count
    Py_ssize_t sweeps  # A panel too deep for L2 is used a share of its segments at a time.
    Py_ssize_t tile_rows
    Py_ssize_t masks_at  # In scratch, after the row pointers; 0 if zeros are not worth skipping.
    Py_ssize_t block_at  # In scratch: an item's outputs, if they are yet to be narrowed.
    bint streams_input  # The weights stay in L2, so what is fetched ahead is the next block.
    bint prefetches_out


cdef inline Span steps_inside(
    Py_ssize_t origin, Py_ssize_t stride, Py_ssize_t steps, Py_ssize_t size
) noexcept nogil:
    """Return the steps i for which 0 <= origin + i * stride < size."""
    cdef Py_ssize_t first = (max(-origin, 0) + stride - 1) // stride
    return Span(first, min(steps, (size - origin + stride - 1) // stride))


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
    cdef bint narrows = op.ending.narrowing.per_word != FP32
    cdef Rows out = Rows(worker.scratch + op.block_at, rows, panel.width, panel.pitch)
    cdef Product product

    if not narrows:
        out.start, out.pitch = operands[0] + first * w.out_pitch + panel.channel, w.out_pitch
    product.per_word = op.per_word
    product.rows = <const float**>worker.scratch
    product.shift, product.width = panel.group * op.panels.inputs, panel.width
    product.segments, product.segment_count = op.segments, op.segment_count
    if worker.cached // op.panels.groups != block or worker.cached < 0:
        point_at_windows(product.rows, w, operands[1], first, rows)
    if worker.cached != block * op.panels.groups + panel.group:
        worker.density = find_nonzero(masks, &product, tiles) if op.masks_at else 1
        worker.cached = block * op.panels.groups + panel.group
    product.out, product.out_pitch = out.start, out.pitch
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
        product.prefetches_out = op.prefetches_out and not narrows

        product.epilogue = epilogue_at(operands, &op.ending, panel.channel)
        product.epilogue.residual = optional(product.epilogue.residual, first * w.out_channels)
        product.residual_pitch = w.out_channels
        if sweep > 0:
            product.epilogue.bias = NULL
            product.epilogue.residual, product.residual_pitch = out.start, out.pitch
        if sweep < op.sweeps - 1:
            product.epilogue.slope = NULL
            product.epilogue.low, product.epilogue.high = -INFINITY, INFINITY
        multiply(product, tiles, worker.density)
    activate(&op.ending, out)
    if narrows:
        narrow_rows(
            operands[0] + first * w.out_pitch + panel.channel // op.ending.narrowing.per_word,
            w.out_pitch, out, op.ending.narrowing,
        )


def direct(
    Window window, Ending ending, Panels panels, int per_word, Py_ssize_t blocks,
    const Py_ssize_t[:, ::1] segments, Py_ssize_t sweeps, Py_ssize_t tile_rows,
    Py_ssize_t masks_at, Py_ssize_t block_at, bint streams_input, bint prefetches_out,
):
    cdef Direct op = Direct(
        window, ending, panels, per_word, blocks, <const Segment*>&segments[0, 0],
        segments.shape[0], sweeps, tile_rows, masks_at, block_at, streams_input, prefetches_out,
    )
    kernel = bind(direct_item, &op, sizeof(op))
    kernel.table = segments
    return kernel
