# Depthwise convolution, with weights as (kernel height, kernel width, channels).
# Operands: out, x, weights, bias, residual, slope. An item is one row of the output.

cdef enum:
    RUN_PIXELS = 7  # Neighbouring outputs computed together, so that they share their loads.

cdef struct Depthwise:
    Window window
    Clamp clamp


cdef inline void add_kernel_row(
    vec* sums, const Window* w, const float* line, const float* weights, Py_ssize_t left,
    Py_ssize_t n, int taps, int stride,
) noexcept nogil:
    """Add `taps` adjacent weights times their inputs to a run of outputs."""
    cdef vec weight[5]
    cdef vec value
    cdef int tap, pixel, i
    for tap in range(taps):
        weight[tap] = vload_n(weights + tap * w.channels, n)
    for i in range((RUN_PIXELS - 1) * stride + taps):
        if <size_t>(left + i) < <size_t>w.width:
            value = vload_n(line + (left + i) * w.channels, n)
            for tap in range(taps):
                pixel = (i - tap) // stride
                if i >= tap and (i - tap) % stride == 0 and pixel < RUN_PIXELS:
                    sums[pixel] += value * weight[tap]


cdef inline void add_kernel_taps(
    vec* sums, const Window* w, const float* line, const float* weights, Py_ssize_t left,
    Py_ssize_t n,
) noexcept nogil:
    """The same for any width, stride and dilation, with no shared loads."""
    cdef vec weight
    cdef Py_ssize_t tap, pixel, column
    for tap in range(w.kernel[1]):
        weight = vload_n(weights + tap * w.channels, n)
        for pixel in range(RUN_PIXELS):
            column = left + pixel * w.stride[1] + tap * w.dilation[1]
            if 0 <= column < w.width:
                sums[pixel] += vload_n(line + column * w.channels, n) * weight


cdef inline void depthwise_run(
    const Window* w, const Epilogue* epilogue, float** operands, Py_ssize_t row, Py_ssize_t column,
    const float* image, Py_ssize_t top, Py_ssize_t c, Py_ssize_t n, int taps, int stride,
) noexcept nogil:
    cdef vec sums[RUN_PIXELS]
    cdef Py_ssize_t i, y, pixel, left = column * w.stride[1] - w.pad[1]
    cdef const float* line
    cdef const float* weights
    for i in range(RUN_PIXELS):
        sums[i] = load_bias(epilogue, c, n)
    for i in range(w.kernel[0]):
        y = top + i * w.dilation[0]
        if 0 <= y < w.height:
            line = image + y * w.width * w.channels + c
            weights = operands[2] + i * w.kernel[1] * w.channels + c
            if taps:
                add_kernel_row(sums, w, line, weights, left, n, taps, stride)
            else:
                add_kernel_taps(sums, w, line, weights, left, n)
    for i in range(RUN_PIXELS):
        if column + i < w.out_width:
            pixel = row * w.out_width + column + i
            vstore_n(
                operands[0] + pixel * w.out_pitch + c,
                finish(epilogue, sums[i], pixel * w.channels, c, n), n,
            )


cdef inline void depthwise_row(
    const Depthwise* op, float** operands, Py_ssize_t row, int taps, int stride
) noexcept nogil:
    cdef Window w = op.window
    cdef Epilogue epilogue = epilogue_at(operands, op.clamp, 0)
    cdef const float* image = operands[1] + row // w.out_height * w.height * w.width * w.channels
    cdef Py_ssize_t top = row % w.out_height * w.stride[0] - w.pad[0]
    cdef Py_ssize_t column, c, whole = w.channels - w.channels % LANES
    for column from 0 <= column < w.out_width by RUN_PIXELS:
        for c from 0 <= c < whole by LANES:
            depthwise_run(&w, &epilogue, operands, row, column, image, top, c, LANES, taps, stride)
        if whole < w.channels:
            depthwise_run(
                &w, &epilogue, operands, row, column, image, top, whole, w.channels - whole,
                taps, stride,
            )


cdef void depthwise_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    cdef const Depthwise* op = <const Depthwise*>p
    cdef Py_ssize_t taps = op.window.kernel[1] if op.window.dilation[1] == 1 else 0
    cdef Py_ssize_t stride = op.window.stride[1]
    if taps == 3 and stride == 1:
        depthwise_row(op, operands, item, 3, 1)
    elif taps == 3 and stride == 2:
        depthwise_row(op, operands, item, 3, 2)
    elif taps == 5 and stride == 1:
        depthwise_row(op, operands, item, 5, 1)
    else:
        depthwise_row(op, operands, item, 0, 0)


def depthwise(Depthwise op):
    return bind(depthwise_item, &op, sizeof(op))
