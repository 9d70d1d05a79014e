# Winograd convolution F(m x m, r x r), on square patches of side m + r - 1 = 4, 6 or 8.
#
# The interpolation points are 0, pairs +p and -p, and infinity, in that order. The two points of
# a pair share their even and odd sums, which halves the work of both transforms. winograd.py
# derives the coefficients.

cdef enum:
    MAX_SIDE = 8
    MAX_PAIRS = 3

cdef struct Coefficients:
    # Polynomials in x * x, lowest power first, without their leading 1.
    float all_pairs[MAX_PAIRS]  # The product of (x * x - p * p) over the pairs.
    float other_pairs[MAX_PAIRS][MAX_PAIRS]  # The same without one pair.
    float powers[MAX_SIDE][MAX_PAIRS]  # p ** i

cdef struct Winograd:
    Window window
    Ending ending
    Panels panels
    Coefficients coefficients
    int side, out_side
    Py_ssize_t blocks  # Of patches. An item is one block by one panel.
    Py_ssize_t tile_rows
    # Scratch: row pointers, a pixel of zeros, then `side * side` planes of inputs and of products.
    Py_ssize_t zeros_at, inputs_at, products_at
    Py_ssize_t input_pitch, input_plane, product_plane
    bint prefetches_in, prefetches_out

cdef struct Patch:
    Py_ssize_t image, top, left  # Its first output pixel.


cdef inline Patch patch_at(const Winograd* op, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t across = (op.window.out_width + op.out_side - 1) // op.out_side
    cdef Py_ssize_t down = (op.window.out_height + op.out_side - 1) // op.out_side
    cdef Py_ssize_t line = index // across
    return Patch(line // down, line % down * op.out_side, index % across * op.out_side)


cdef inline vec alternate_sum(const vec* d, const float* weights, int count) noexcept nogil:
    """weights[0] * d[0] + weights[1] * d[2] + ... + d[2 * count]"""
    cdef vec total = d[2 * count]
    cdef int i
    for i in range(count):
        total += vsplat(weights[i]) * d[2 * i]
    return total


cdef inline void transform_input(
    float* out, Py_ssize_t step, const vec* d, const Coefficients* c, int side
) noexcept nogil:
    cdef int j, pairs = side // 2 - 1
    cdef vec even, odd
    vstore(out, alternate_sum(d, c.all_pairs, pairs))
    for j in range(pairs):
        even = alternate_sum(d + 2, c.other_pairs[j], pairs - 1)
        odd = alternate_sum(d + 1, c.other_pairs[j], pairs - 1)
        vstore(out + (2 * j + 1) * step, even + vsplat(c.powers[1][j]) * odd)
        vstore(out + (2 * j + 2) * step, even - vsplat(c.powers[1][j]) * odd)
    vstore(out + (side - 1) * step, alternate_sum(d + 1, c.all_pairs, pairs))


cdef inline void transform_output(
    vec* out, const float* source, Py_ssize_t step, const Coefficients* c, int side, int out_side
) noexcept nogil:
    cdef int i, j, pairs = side // 2 - 1
    cdef vec plus, minus
    out[0] = vload(source)
    out[out_side - 1] = vload(source + (side - 1) * step)
    for j in range(pairs):
        plus, minus = vload(source + (2 * j + 1) * step), vload(source + (2 * j + 2) * step)
        plus, minus = plus + minus, plus - minus
        out[0] += plus
        for i in range(1, out_side):
            if j == 0 and i < out_side - 1:
                out[i] = vsplat(c.powers[i][j]) * (minus if i % 2 else plus)
            else:
                out[i] += vsplat(c.powers[i][j]) * (minus if i % 2 else plus)


cdef inline void transform_patches(
    const Winograd* op, const float* x, float* scratch, Py_ssize_t first, Py_ssize_t count, int side
) noexcept nogil:
    cdef const Window* w = &op.window
    cdef Coefficients coefficients = op.coefficients
    cdef const float* pixels[MAX_SIDE][MAX_SIDE]
    cdef vec half_done[MAX_SIDE][MAX_SIDE]
    cdef vec column[MAX_SIDE]
    cdef Py_ssize_t index, top, left, c, plane = op.input_plane
    cdef Py_ssize_t channels = op.panels.groups * op.panels.inputs
    cdef int i, j
    cdef float* out
    cdef Patch patch

    fill_run(scratch + op.zeros_at, vzero(), channels)
    for index in range(count):
        patch = patch_at(op, first + index)
        top, left = patch.top - w.pad[0], patch.left - w.pad[1]
        for i in range(side):
            for j in range(side):
                if 0 <= top + i < w.height and 0 <= left + j < w.width:
                    pixels[j][i] = x + (
                        (patch.image * w.height + top + i) * w.width + left + j
                    ) * w.channels
                else:
                    pixels[j][i] = scratch + op.zeros_at
        out = scratch + op.inputs_at + index * op.input_pitch
        (<const float**>scratch)[index] = out
        for c from 0 <= c < channels by LANES:
            for j in range(side):
                for i in range(side):
                    column[i] = vload_n(pixels[j][i] + c, channels - c)
                transform_input(
                    <float*>&half_done[0][j], MAX_SIDE * LANES, column, &coefficients, side
                )
            for i in range(side):
                transform_input(
                    out + i * side * plane + c, plane, half_done[i], &coefficients, side
                )


cdef inline void finish_patches(
    const Winograd* op, float** operands, const float* products, Panel panel,
    Py_ssize_t first, Py_ssize_t count, int side, int out_side,
) noexcept nogil:
    cdef Window w = op.window
    cdef Coefficients coefficients = op.coefficients
    cdef Epilogue epilogue = epilogue_at(operands, &op.ending, panel.channel)
    cdef vec half_done[MAX_SIDE][MAX_SIDE]
    cdef vec line[MAX_SIDE]
    cdef vec bias
    cdef float* out = operands[0] + panel.channel
    cdef Py_ssize_t index, c, n, pixel, rows, columns, plane = op.product_plane
    cdef int i, j
    cdef Patch patch

    for index in range(count):
        patch = patch_at(op, first + index)
        rows, columns = min(out_side, w.out_height - patch.top), w.out_width - patch.left
        for c from 0 <= c < panel.width by LANES:
            n = panel.width - c
            bias = load_bias(&epilogue, c, n)
            for j in range(side):
                transform_output(
                    half_done[j], products + j * plane + index * panel.pitch + c, side * plane,
                    &coefficients, side, out_side,
                )
            for i in range(rows):
                transform_output(
                    line, <float*>&half_done[0][i], MAX_SIDE * LANES, &coefficients, side, out_side
                )
                pixel = (patch.image * w.out_height + patch.top + i) * w.out_width + patch.left
                for j in range(out_side):
                    if j < columns:
                        vstore_n(
                            out + (pixel + j) * w.out_pitch + c,
                            finish(&epilogue, line[j] + bias, (pixel + j) * w.out_channels, c, n),
                            n,
                        )
        for i in range(rows if op.ending.formula >= 0 else 0):
            pixel = (patch.image * w.out_height + patch.top + i) * w.out_width + patch.left
            activate(&op.ending, Rows(
                out + pixel * w.out_pitch, min(columns, out_side), panel.width, w.out_pitch
            ))


cdef inline void prefetch_pixels(
    const Winograd* op, Rows pixels, Py_ssize_t height, Py_ssize_t width, Patch patch
) noexcept nogil:
    """Fetch the same pixel of some patches, given where it would be for an image's first."""
    cdef Py_ssize_t c, at, _
    for _ in range(pixels.count):
        at = ((patch.image * height + patch.top) * width + patch.left) * pixels.pitch
        for c from 0 <= c < pixels.width by LINE:
            prefetch_l2(pixels.start + at + c)
        patch.left += op.out_side
        if patch.left >= op.window.out_width:
            patch.left, patch.top = 0, patch.top + op.out_side


cdef inline void prefetch_for_transforms(
    const Winograd* op, float** operands, Panel panel, Py_ssize_t first, Py_ssize_t count,
    int row, int column, bint is_last_panel,
) noexcept nogil:
    """Memory is idle during the products. Each point fetches one pixel of each patch."""
    cdef const Window* w = &op.window
    cdef Py_ssize_t at
    if op.prefetches_out and max(row, column) < op.out_side:
        at = (row * w.out_width + column) * w.out_pitch + panel.channel
        prefetch_pixels(
            op, Rows(operands[0] + at, count, panel.width, w.out_pitch), w.out_height, w.out_width,
            patch_at(op, first),
        )
    if op.prefetches_in and is_last_panel and column >= op.side - op.out_side:
        at = ((row - w.pad[0]) * w.width + column - w.pad[1]) * w.channels
        prefetch_pixels(
            op, Rows(operands[1] + at, count, op.input_pitch, w.channels), w.height, w.width,
            patch_at(op, first + count),
        )


cdef inline void winograd_block(
    const Winograd* op, float** operands, Py_ssize_t item, Worker* worker, int side, int out_side
) noexcept nogil:
    cdef Py_ssize_t panels = op.panels.groups * op.panels.per_group, block = item // panels
    cdef Py_ssize_t patches = op.window.batch * (
        ((op.window.out_height + out_side - 1) // out_side)
        * ((op.window.out_width + out_side - 1) // out_side)
    )
    cdef Py_ssize_t first = share_start(patches, op.blocks, block)
    cdef Py_ssize_t count = share_start(patches, op.blocks, block + 1) - first
    cdef Panel panel = panel_at(&op.panels, item % panels)
    cdef Segment channels = Segment(0, op.panels.inputs)
    cdef Py_ssize_t point, size = op.panels.inputs * panel.pitch
    cdef float* products = worker.scratch + op.products_at
    cdef Product product

    if worker.cached != block:
        transform_patches(op, operands[1], worker.scratch, first, count, side)
        worker.cached = block
    product.rows = <const float**>worker.scratch
    product.segments, product.segment_count, product.nonzero = &channels, 1, NULL
    product.width = product.out_pitch = product.residual_pitch = panel.pitch
    product.epilogue = Epilogue(NULL, NULL, NULL, NULL, -INFINITY, INFINITY)
    product.per_word, product.prefetches_out = FP32, False
    for point in range(side * side):
        prefetch_for_transforms(
            op, operands, panel, first, count, point // side, point % side,
            item % panels == panels - 1,
        )
        product.shift = point * op.input_plane + panel.group * op.panels.inputs
        product.weights = operands[2] + panel.offset + point * size
        product.ahead = <const char*>(product.weights + size)
        product.out = products + point * op.product_plane
        multiply(product, tiling(count, op.tile_rows), 1)
    finish_patches(op, operands, products, panel, first, count, side, out_side)


# (side, out_side) of the variants below.
winograd_shapes = ((4, 2), (6, 4), (8, 6), (6, 2), (8, 4), (8, 5), (6, 3))


cdef void winograd_item(
    const void* p, float** operands, Py_ssize_t item, Worker* worker
) noexcept nogil:
    cdef const Winograd* op = <const Winograd*>p
    if op.side == 4:
        winograd_block(op, operands, item, worker, 4, 2)
    elif op.side == 6 and op.out_side == 2:
        winograd_block(op, operands, item, worker, 6, 2)
    elif op.side == 6 and op.out_side == 3:
        winograd_block(op, operands, item, worker, 6, 3)
    elif op.side == 6:
        winograd_block(op, operands, item, worker, 6, 4)
    elif op.out_side == 4:
        winograd_block(op, operands, item, worker, 8, 4)
    elif op.out_side == 5:
        winograd_block(op, operands, item, worker, 8, 5)
    else:
        winograd_block(op, operands, item, worker, 8, 6)


def winograd(Winograd op):
    return bind(winograd_item, &op, sizeof(op))


cdef struct WeightTransform:
    Panels panels  # Before the transform.
    int kernel, side
    float matrix[MAX_SIDE][MAX_SIDE]  # side x kernel


cdef void winograd_weights_item(
    const void* p, float** operands, Py_ssize_t item, Worker* _
) noexcept nogil:
    """Turn each kernel g of one packed panel into matrix @ g @ matrix.T."""
    cdef const WeightTransform* op = <const WeightTransform*>p
    cdef Panel panel = panel_at(&op.panels, item)
    cdef Py_ssize_t at, plane = op.panels.inputs * panel.pitch
    cdef const float* source = operands[1] + panel.offset
    cdef float* out = operands[0] + panel.offset // op.panels.taps * op.side * op.side
    cdef vec half_done[MAX_SIDE]
    cdef vec total
    cdef int i, j, k
    for i in range(op.side):
        for at from 0 <= at < plane by LANES:
            for j in range(op.kernel):
                total = vzero()
                for k in range(op.kernel):
                    total += vsplat(op.matrix[i][k]) * vload(
                        source + (k * op.kernel + j) * plane + at
                    )
                half_done[j] = total
            for j in range(op.side):
                total = vzero()
                for k in range(op.kernel):
                    total += vsplat(op.matrix[j][k]) * half_done[k]
                vstore(out + (i * op.side + j) * plane + at, total)


def winograd_weights(WeightTransform op):
    return bind(winograd_weights_item, &op, sizeof(op))
