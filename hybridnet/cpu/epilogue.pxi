# What follows a convolution's products. Its operands are: out, x, weights, bias, residual, slope,
# and the scale of integer sums.

cdef struct Ending:
    float low, high
    int formula  # An index into FORMULAS, to apply after the clamp; or -1.
    Narrowing narrowing  # Of the output.

cdef struct Epilogue:
    # The part done in registers: * scale + bias + residual, then a leaky slope or else a clamp.
    const float* scale
    const float* bias
    const float* residual
    const float* slope
    float low, high


cdef inline Epilogue epilogue_at(
    float** operands, const Ending* ending, Py_ssize_t channel
) noexcept nogil:
    return Epilogue(
        optional(operands[6], channel), optional(operands[3], channel),
        optional(operands[4], channel), optional(operands[5], channel), ending.low, ending.high,
    )


cdef inline vec load_bias(const Epilogue* e, Py_ssize_t channel, Py_ssize_t n) noexcept nogil:
    return vload_n(e.bias + channel, n) if e.bias else vzero()


cdef inline vec finish(
    const Epilogue* e, vec x, Py_ssize_t residual_at, Py_ssize_t channel, Py_ssize_t n
) noexcept nogil:
    """Apply the epilogue to a sum that already includes the bias."""
    if e.residual:
        x += vload_n(e.residual + residual_at + channel, n)
    return leak(x, vload_n(e.slope + channel, n)) if e.slope else clamp(x, e.low, e.high)


cdef inline void activate(const Ending* ending, Rows rows) noexcept nogil:
    """Apply the formula, if any, to outputs that are still in cache."""
    if ending.formula >= 0:
        apply_in_place(ending.formula, rows)


cdef void apply_in_place(int formula, Rows rows) noexcept nogil:
    cdef Link link
    cdef Block block
    cdef Py_ssize_t row_strides[4]
    cdef Py_ssize_t column_strides[4]
    cdef const float* ahead[2]
    cdef int i
    link.formula, ahead[0], ahead[1] = formula, NULL, NULL
    block.rows, block.columns = rows.count, rows.width
    block.row_strides, block.column_strides = row_strides, column_strides
    for i in range(4):
        block.start[i], row_strides[i], column_strides[i] = rows.start, rows.pitch, 1
    run_link(&link, &block, ahead)
