# Element-wise maths. Each kernel states only its formula; the loop is shared.

cdef struct Elementwise:
    Walk walk
    int formula  # An index into FORMULAS.
    float a, b  # The op's attributes, in the order of their names.

ctypedef vec (*Formula)(vec x, vec y, vec z, float a, float b) noexcept nogil


cdef inline void map_formula(Formula formula, const Block* block, float a, float b) noexcept nogil:
    """The output's columns are contiguous; an input's are that, or one value repeated."""
    cdef vec repeated[3]
    cdef const float* inputs[3]
    cdef Py_ssize_t steps[3]
    cdef Py_ssize_t row, i, j, n, columns = block.columns
    cdef float* out
    for row in range(block.rows):
        out = block.start[0] + row * block.row_strides[0]
        for j in range(3):
            inputs[j] = block.start[j + 1] + row * block.row_strides[j + 1]
            steps[j] = block.column_strides[j + 1]
            if steps[j] == 0:
                repeated[j] = vsplat(inputs[j][0])
                inputs[j] = <const float*>&repeated[j]
        for i from 0 <= i < columns by LANES:
            n = columns - i
            vstore_n(out + i, formula(
                vload_n(inputs[0] + i * steps[0], n),
                vload_n(inputs[1] + i * steps[1], n),
                vload_n(inputs[2] + i * steps[2], n),
                a, b,
            ), n)


cdef inline vec clamp(vec x, float low, float high) noexcept nogil:
    return vmin(vsplat(high), vmax(vsplat(low), x))


cdef inline vec leak(vec x, vec slope) noexcept nogil:
    return vmax(vzero(), x) + slope * vmin(vzero(), x)


cdef inline vec affine(vec x, vec scale, vec shift, float high, float low) noexcept nogil:
    return clamp(x * scale + shift, low, high)


cdef inline vec prelu(vec x, vec slope, vec _z, float _a, float _b) noexcept nogil:
    return leak(x, slope)


cdef inline vec maximum(vec x, vec y, vec _z, float _a, float _b) noexcept nogil:
    return vmax(x, y)


cdef inline vec divide_no_nan(vec x, vec y, vec _z, float _a, float _b) noexcept nogil:
    return vif_less(vabs(y), vsplat(FLT_MIN), vzero(), x / y)


cdef inline vec absolute(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    return vabs(x)


cdef inline vec exponential(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    return vexp(x)


cdef inline vec logarithm(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    return vlog(x)


cdef inline vec sigmoid(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    return vsplat(1) / (vsplat(1) + vexp(-x))


cdef inline vec hyperbolic_tangent(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    # The closed form cancels near zero, where Lambert's continued fraction is exact enough.
    cdef vec xx = x * x
    cdef vec near = x * (vsplat(105) + vsplat(10) * xx) / (vsplat(105) + xx * (vsplat(45) + xx))
    cdef vec far = vsplat(1) - vsplat(2) / (vexp(x + x) + vsplat(1))
    return vif_less(xx, vsplat(0.25), near, far)


cdef inline vec power(vec x, vec _y, vec _z, float exponent, float _b) noexcept nogil:
    if exponent == 2:
        return x * x
    if exponent != floorf(exponent):
        return vpower(x, exponent)
    cdef vec size = vpower(vabs(x), exponent)
    return size if floorf(exponent / 2) == exponent / 2 else vif_less(x, vzero(), -size, size)


FORMULAS = (
    "affine", "prelu", "maximum", "divide_no_nan", "absolute", "exp", "log", "sigmoid", "tanh",
    "power",
)


cdef void elementwise_item(
    const void* p, float** operands, Py_ssize_t item, Worker* _
) noexcept nogil:
    """Operands: out, x, y, z. An absent y is 1 and an absent z is 0."""
    cdef const Elementwise* op = <const Elementwise*>p
    cdef Block block = block_at(&op.walk, operands, item)
    cdef float one = 1, zero = -0.0
    if operands[2] == NULL:
        block.start[2] = &one
    if operands[3] == NULL:
        block.start[3] = &zero
    # Each branch compiles to a loop with its formula inlined.
    if op.formula == 0:
        map_formula(affine, &block, op.a, op.b)
    elif op.formula == 1:
        map_formula(prelu, &block, op.a, op.b)
    elif op.formula == 2:
        map_formula(maximum, &block, op.a, op.b)
    elif op.formula == 3:
        map_formula(divide_no_nan, &block, op.a, op.b)
    elif op.formula == 4:
        map_formula(absolute, &block, op.a, op.b)
    elif op.formula == 5:
        map_formula(exponential, &block, op.a, op.b)
    elif op.formula == 6:
        map_formula(logarithm, &block, op.a, op.b)
    elif op.formula == 7:
        map_formula(sigmoid, &block, op.a, op.b)
    elif op.formula == 8:
        map_formula(hyperbolic_tangent, &block, op.a, op.b)
    elif op.formula == 9:
        map_formula(power, &block, op.a, op.b)


def elementwise(str name, list axes, **attributes):
    a, b = ([attributes[key] for key in sorted(attributes)] + [0, 0])[:2]
    cdef Elementwise op = Elementwise(make_walk(axes), FORMULAS.index(name), a, b)
    return bind(elementwise_item, &op, sizeof(op))
