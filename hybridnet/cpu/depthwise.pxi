# Depthwise convolution, with weights as (kernel height, kernel width, channels).
#
# An item is a few output rows. It takes them a *stack* at a time: a run of pixels in each row.
# One vector of channels goes down the whole stack, so that the inputs that rows share are in L1.
#
# Scratch holds a pixel of zeros, then a pointer to each input that a stack reads. Padding points at
# the zeros, so the loop over channels has no edge cases.

cdef enum:
    RUN_PIXELS = 7  # Neighbouring outputs computed together, so that they share their loads.

cdef struct Depthwise:
    Window window
    Ending ending
    int taps  # The side of a kernel that has code of its own; else 0, and an item is one row.
    Py_ssize_t blocks  # Items in an image.
    Py_ssize_t line_pitch  # Of the output.
    Py_ssize_t pointers_at, shifts_at
    bint prefetches

cdef struct Stack:
    const float** inputs
    Py_ssize_t* shifts  # Added to the pointers of each input row.
    Py_ssize_t input_rows, rows
    const float* weights
    Rows out  # The first run.
    Py_ssize_t line_pitch
    const float* ahead  # The inputs that the next stack will be the first to read; or NULL.
    Epilogue epilogue
    Narrowing narrowing
    bint is_usual  # A whole run, with no more to do than to clamp it.


cdef inline Py_ssize_t pointers_in_row(const Window* w, int taps, int stride) noexcept nogil:
    """With `taps`, one for each column; else one for each tap and output."""
    return (RUN_PIXELS - 1) * stride + taps if taps else RUN_PIXELS * w.kernel[1]


cdef inline void point_at_stack(
    Stack* stack, const Window* w, const float* image, const float* zeros,
    Py_ssize_t top, Py_ssize_t left, int taps, int stride,
) noexcept nogil:
    cdef Py_ssize_t row, i, x, y, count = pointers_in_row(w, taps, stride)
    for row in range(stack.input_rows):
        y, stack.shifts[row] = top + row * w.dilation[0], 0
        for i in range(count):
            if taps:
                x = left + i
            else:
                x = left + i // RUN_PIXELS * w.dilation[1] + i % RUN_PIXELS * w.stride[1]
            if <size_t>y < <size_t>w.height and <size_t>x < <size_t>w.width:
                stack.inputs[row * count + i] = image + (y * w.width + x) * w.channels
            else:
                stack.inputs[row * count + i] = zeros


cdef inline void shift_stack(Stack* stack, const Window* w, Py_ssize_t top) noexcept nogil:
    """Move on by one run, between two places with no padding at the sides."""
    cdef Py_ssize_t row
    for row in range(stack.input_rows):
        if <size_t>(top + row * w.dilation[0]) < <size_t>w.height:
            stack.shifts[row] += RUN_PIXELS * w.stride[1] * w.channels


cdef inline void store_run(
    const Window* w, const Stack* stack, const vec* sums, Py_ssize_t row, Py_ssize_t c,
    Py_ssize_t n, int per_word,
) noexcept nogil:
    cdef float* out = stack.out.start + row * stack.line_pitch
    cdef vec value
    cdef int i
    if stack.is_usual:  # It needs no branch for each vector.
        for i in range(RUN_PIXELS):
            value = clamp(sums[i], stack.epilogue.low, stack.epilogue.high)
            store_as(out + i * stack.out.pitch, value, &stack.narrowing, c, n, per_word)
        return
    for i in range(RUN_PIXELS):
        if i < stack.out.count:
            value = finish(&stack.epilogue, sums[i], (row * w.out_width + i) * w.channels, c, n)
            store_as(out + i * stack.out.pitch, value, &stack.narrowing, c, n, per_word)


cdef inline void prefetch_next_run(
    const Window* w, const Stack* stack, Py_ssize_t row, Py_ssize_t c, int stride
) noexcept nogil:
    cdef float* out = stack.out.start + row * stack.line_pitch
    cdef Py_ssize_t k, at
    cdef int i
    if stack.ahead:
        for i in range(RUN_PIXELS):
            prefetch_l2(out + (RUN_PIXELS + i) * stack.out.pitch + c)
            for k in range(stride * stride):
                at = (row * stride + k // stride) * w.width + i * stride + k % stride
                prefetch_l2(stack.ahead + at * w.channels + c)


cdef inline void depthwise_run(
    const Window* w, const Stack* stack, Py_ssize_t row, Py_ssize_t c, Py_ssize_t n, int taps,
    int stride,
) noexcept nogil:
    cdef vec sums[RUN_PIXELS]
    cdef vec weight[7]
    cdef vec value
    cdef const float** inputs = stack.inputs + row * stride * pointers_in_row(w, taps, stride)
    cdef const float* weights = stack.weights + c
    cdef Py_ssize_t k, at, _
    cdef int i, tap
    for i in range(RUN_PIXELS):
        sums[i] = load_bias(&stack.epilogue, c, n)
    prefetch_next_run(w, stack, row, c, stride)
    for k in range(taps):
        at = stack.shifts[row * stride + k] + c
        for tap in range(taps):
            weight[tap] = vload_n(weights + tap * w.channels, n)
        for i in range(RUN_PIXELS):
            for tap in range(taps):  # The C compiler loads each input once.
                sums[i] += vload_n(inputs[i * stride + tap] + at, n) * weight[tap]
        inputs += pointers_in_row(w, taps, stride)
        weights += taps * w.channels
    for k in range(0 if taps else w.kernel[0]):
        at = stack.shifts[k] + c
        for _ in range(w.kernel[1]):
            value = vload_n(weights, n)
            for i in range(RUN_PIXELS):
                sums[i] += vload_n(inputs[i] + at, n) * value
            inputs += RUN_PIXELS
            weights += w.channels

    if stack.narrowing.per_word == FP32:
        store_run(w, stack, sums, row, c, n, FP32)
    elif BUILDS_BF16 and stack.narrowing.per_word == BF16:
        store_run(w, stack, sums, row, c, n, BF16)
    elif BUILDS_INT8:
        store_run(w, stack, sums, row, c, n, INT8)


cdef struct Roll:
    # A 3x3 kernel fits in registers, with two rows of sums. Each input is then loaded only once.
    vec weights[3][3]
    vec bias
    vec begun[RUN_PIXELS]  # They have the kernel's first row,
    vec continued[RUN_PIXELS]  # and these have its second too.


cdef inline vec add_three(vec total, const vec* x, const vec* weights) noexcept nogil:
    return total + x[0] * weights[0] + x[1] * weights[1] + x[2] * weights[2]


cdef inline void roll_row(
    Roll* roll, const Window* w, const Stack* stack, Py_ssize_t row, Py_ssize_t c, int stride,
    int per_word, bint ends, bint continues, bint begins,
) noexcept nogil:
    """Add a row of inputs to the rows of outputs for which it is the last, second or first."""
    cdef const float** inputs = stack.inputs + row * pointers_in_row(w, 3, stride)
    cdef float* out = stack.out.start + (row - 2) // stride * stack.line_pitch
    cdef Py_ssize_t at = stack.shifts[row] + c
    cdef vec x[2 * RUN_PIXELS + 1]
    cdef vec total
    cdef int i, j
    if ends:
        prefetch_next_run(w, stack, (row - 2) // stride, c, stride)
    for j in range(3 - stride):
        x[j] = vload(inputs[j] + at)
    for i in range(RUN_PIXELS):
        for j in range(stride):
            x[i * stride + 2 - j] = vload(inputs[i * stride + 2 - j] + at)
        if ends and i < stack.out.count:
            total = add_three(roll.continued[i], x + i * stride, roll.weights[2])
            total = clamp(total, stack.epilogue.low, stack.epilogue.high)
            store_as(out, total, &stack.narrowing, c, LANES, per_word)
            out += stack.out.pitch
        if continues:
            roll.continued[i] = add_three(roll.begun[i], x + i * stride, roll.weights[1])
        if begins:
            roll.begun[i] = add_three(roll.bias, x + i * stride, roll.weights[0])


cdef inline void roll_down(
    const Window* w, const Stack* stack, int stride, int per_word
) noexcept nogil:
    """Compute the whole vectors of a stack of two rows or more."""
    cdef Roll roll
    cdef Py_ssize_t c, row, last = stack.input_rows - 1
    cdef int i
    for c from 0 <= c <= w.channels - LANES by LANES:
        for i in range(9):
            roll.weights[i // 3][i % 3] = vload(stack.weights + i * w.channels + c)
        roll.bias = load_bias(&stack.epilogue, c, LANES)
        roll_row(&roll, w, stack, 0, c, stride, per_word, False, False, True)
        roll_row(&roll, w, stack, 1, c, stride, per_word, False, True, stride == 1)
        for row from 2 <= row <= last - 2 by stride:
            roll_row(&roll, w, stack, row, c, stride, per_word, True, stride == 1, True)
            if stride == 2:
                roll_row(&roll, w, stack, row + 1, c, stride, per_word, False, True, False)
        if stride == 1:
            roll_row(&roll, w, stack, last - 1, c, stride, per_word, True, True, False)
        roll_row(&roll, w, stack, last, c, stride, per_word, True, False, False)


cdef inline void roll_as(const Window* w, const Stack* stack, int stride) noexcept nogil:
    if stack.narrowing.per_word == FP32:
        roll_down(w, stack, stride, FP32)
    elif BUILDS_BF16 and stack.narrowing.per_word == BF16:
        roll_down(w, stack, stride, BF16)
    elif BUILDS_INT8:
        roll_down(w, stack, stride, INT8)


cdef void roll_any(Window w, Stack stack) noexcept nogil:
    """A function of its own, on copies, so that the C compiler finds registers for it all."""
    if w.stride[1] == 1:
        roll_as(&w, &stack, 1)
    else:
        roll_as(&w, &stack, 2)


cdef inline void depthwise_rows(
    const Depthwise* op, float** operands, Py_ssize_t item, float* scratch, int taps, int stride
) noexcept nogil:
    cdef Window w = op.window
    cdef const float* image = operands[1] + item // op.blocks * w.height * w.width * w.channels
    cdef Py_ssize_t first = share_start(w.out_height, op.blocks, item % op.blocks)
    cdef Py_ssize_t line = item // op.blocks * w.out_height + first
    cdef Py_ssize_t top = first * w.stride[0] - w.pad[0]
    cdef Py_ssize_t span = (RUN_PIXELS - 1) * w.stride[1] + (w.kernel[1] - 1) * w.dilation[1] + 1
    cdef Py_ssize_t column, left, row, at, c, whole = w.channels - w.channels % LANES
    cdef bint only_clamps = not (operands[4] or operands[5])
    cdef Rows run
    cdef Stack stack
    stack.rows = share_start(w.out_height, op.blocks, item % op.blocks + 1) - first
    stack.input_rows = (stack.rows - 1) * stride + w.kernel[0]
    stack.inputs = <const float**>(scratch + op.pointers_at)
    stack.shifts = <Py_ssize_t*>(scratch + op.shifts_at)
    stack.weights, stack.epilogue = operands[2], epilogue_at(operands, &op.ending, 0)
    stack.out.width, stack.out.pitch, stack.line_pitch = w.channels, w.out_pitch, op.line_pitch
    stack.narrowing = op.ending.narrowing

    for column from 0 <= column < w.out_width by RUN_PIXELS:
        at, left = line * op.line_pitch + column * w.out_pitch, column * w.stride[1] - w.pad[1]
        stack.out.start = operands[0] + at
        stack.out.count = min(w.out_width - column, <Py_ssize_t>RUN_PIXELS)
        stack.is_usual = only_clamps and stack.out.count == RUN_PIXELS
        stack.epilogue.residual = optional(operands[4], (line * w.out_width + column) * w.channels)
        stack.ahead = optional(
            image if op.prefetches else NULL,
            ((top + w.kernel[0] - stride) * w.width + left + span) * w.channels,
        )
        if RUN_PIXELS * w.stride[1] <= left <= w.width - span:
            shift_stack(&stack, &w, top)
        else:
            point_at_stack(&stack, &w, image, scratch, top, left, taps, stride)
        if taps == 3 and only_clamps and stack.rows > 1:
            roll_any(w, stack)
        else:
            for c from 0 <= c < whole by LANES:
                for row in range(stack.rows):
                    depthwise_run(&w, &stack, row, c, LANES, taps, stride)
        for row in range(stack.rows if whole < w.channels else 0):
            depthwise_run(&w, &stack, row, whole, w.channels - whole, taps, stride)
        run = stack.out
        for row in range(stack.rows):
            activate(&op.ending, run)
            run.start += stack.line_pitch


depthwise_shapes = ((3, 1), (3, 2), (5, 1), (5, 2), (7, 1))  # (taps, stride) of the variants below.


cdef void depthwise_item(
    const void* p, float** operands, Py_ssize_t item, Worker* worker
) noexcept nogil:
    cdef const Depthwise* op = <const Depthwise*>p
    if worker.cached < 0:
        fill_run(worker.scratch, vzero(), op.window.channels)
        worker.cached = 0
    if op.taps == 3 and op.window.stride[1] == 1:
        depthwise_rows(op, operands, item, worker.scratch, 3, 1)
    elif op.taps == 3:
        depthwise_rows(op, operands, item, worker.scratch, 3, 2)
    elif op.taps == 5 and op.window.stride[1] == 1:
        depthwise_rows(op, operands, item, worker.scratch, 5, 1)
    elif op.taps == 5:
        depthwise_rows(op, operands, item, worker.scratch, 5, 2)
    elif op.taps == 7:
        depthwise_rows(op, operands, item, worker.scratch, 7, 1)
    else:
        depthwise_rows(op, operands, item, worker.scratch, 0, 1)


run_pixels = RUN_PIXELS


def depthwise(Depthwise op):
    return bind(depthwise_item, &op, sizeof(op))
