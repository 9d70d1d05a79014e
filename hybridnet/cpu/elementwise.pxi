# Element-wise maths. Each op states only its formula; the loop is shared. A step runs a chain of
# them on one block at a time, so that what passes between them stays in L1.

cdef enum:
    MAX_LINKS = 16
    SIGMOID_VANISHES = -89  # Here exp(-x) overflows, and the bits of its 2**n are just infinity.

cdef struct Link:
    int formula  # An index into FORMULAS.
    float a, b  # The op's attributes, in the order of their names.
    # Its result and x, y and z: an operand of the step, a block of scratch after those, or -1.
    int places[4]
    int fetches[2]  # Operands of the step, or both -1.

cdef struct Chain:
    Walk walk
    Py_ssize_t block_size
    int length
    Link links[MAX_LINKS]

ctypedef vec (*Formula)(vec x, vec y, vec z, float a, float b) noexcept nogil


cdef inline void map_formula(
    Formula formula, const Block* block, const Link* link, const float** ahead
) noexcept nogil:
    """The output's columns are contiguous; an input's are that, or one value repeated.

    Two operands' next blocks are fetched meanwhile, or memory would stand idle in most links.
    """
    cdef const float* first_ahead = ahead[0]
    cdef const float* second_ahead = ahead[1]
    cdef float a = link.a, b = link.b
    cdef vec repeated[3]
    cdef const float* inputs[3]
    cdef Py_ssize_t steps[3]
    cdef Py_ssize_t skips[3]  # From the end of a row's whole vectors to the next row.
    cdef Py_ssize_t row, i, j, rest = block.columns % LANES, whole = block.columns - rest
    cdef float* out = block.start[0]
    cdef bint repeats_by_row = False
    for j in range(3):
        inputs[j], steps[j] = block.start[j + 1], block.column_strides[j + 1] * LANES
        skips[j] = block.row_strides[j + 1] - whole
        if steps[j] == 0:
            repeated[j] = vsplat(inputs[j][0])
            inputs[j], skips[j] = <const float*>&repeated[j], 0
            repeats_by_row |= block.row_strides[j + 1] != 0
    for row in range(block.rows):
        for j in range(3 if repeats_by_row else 0):
            repeated[j] = vsplat(block.start[j + 1][row * block.row_strides[j + 1]])
        for i from 0 <= i < whole by LANES:
            vstore(out + i, formula(vload(inputs[0]), vload(inputs[1]), vload(inputs[2]), a, b))
            for j in range(3):
                inputs[j] += steps[j]
            if first_ahead:
                prefetch_l2(first_ahead + row * block.columns + i)
                prefetch_l2(second_ahead + row * block.columns + i)
        if rest:
            vstore_n(out + whole, formula(
                vload_n(inputs[0], rest), vload_n(inputs[1], rest), vload_n(inputs[2], rest), a, b
            ), rest)
        out += block.row_strides[0]
        for j in range(3):
            inputs[j] += skips[j]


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


cdef inline vec greater(vec x, vec y, vec _z, float _a, float _b) noexcept nogil:
    return vif_less(y, x, vsplat(1), vzero())


cdef inline vec gate(vec x, vec key, vec leak, float high, float low) noexcept nogil:
    cdef vec leaked = vif_less(vabs(leak), vsplat(FLT_MIN), vzero(), x * leak)
    return vif_less(vsplat(low), key, vif_less(key, vsplat(high), x, leaked), leaked)


cdef inline vec standardised(vec x, vec mean, vec inverse, float _a, float _b) noexcept nogil:
    return (x - mean) * inverse


cdef inline vec divide(vec x, vec y, vec _z, float _a, float _b) noexcept nogil:
    return x / y


cdef inline vec divide_no_nan(vec x, vec y, vec _z, float _a, float _b) noexcept nogil:
    return vif_less(vabs(y), vsplat(FLT_MIN), vzero(), x / y)


cdef inline vec absolute(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    return vabs(x)


cdef inline vec exponential(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    return vexp(x)


cdef inline vec logarithm(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    return vlog(x)


cdef inline vec times_sigmoid(vec factor, vec x) noexcept nogil:
    """factor / (1 + exp(-x)), for x from SIGMOID_VANISHES up.

    exp(-x) is 2**n * (c - r) / (c + r), where c is r * coth(r / 2). That division comes free, and
    the series for c is short.
    """
    x = vmin(vsplat(87), x)
    cdef vec shifter = integer_shifter() + vsplat(127)  # With the bias of an exponent.
    cdef vec shifted = shifter - x * vsplat(M_LOG2E)
    cdef vec n = shifted - shifter
    cdef vec r = x + n * vsplat(M_LN2)
    cdef vec rr = r * r
    cdef vec c = vsplat(2) + rr * (vsplat(0.166666254) - rr * vsplat(2.76673e-3))
    cdef vec power_of_two = vfrom_bits(<ivec>(<uvec>vbits(shifted) << 23))
    return factor * ((c + r) / (c + r + power_of_two * (c - r)))


cdef inline vec sigmoid(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    return times_sigmoid(vsplat(1), vmax(vsplat(SIGMOID_VANISHES), x))


cdef inline vec swish(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    x = vmax(vsplat(SIGMOID_VANISHES), x)
    return times_sigmoid(x, x)


cdef inline vec swish_gradient(vec dy, vec x, vec z, float a, float b) noexcept nogil:
    cdef vec opening = sigmoid(x, x, z, a, b)
    return dy * opening * (vsplat(1) + x * (vsplat(1) - opening))


cdef inline vec hard_swish(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    return x * clamp(x * vsplat(1.0 / 6) + vsplat(0.5), 0, 1)


cdef inline vec normal_tail(vec t) noexcept nogil:
    """The mass above t, for t from 0 to 6. Its logarithm is fitted, to 4e-8 of t * mass."""
    cdef vec fit = vsplat(-7.97668593e-5) + t * (vsplat(1.62666241e-5) - t * vsplat(9.97844805e-7))
    fit = vsplat(5.02602736e-3) + t * (vsplat(-2.05058225e-4) + t * fit)
    fit = vsplat(-0.318277483) + t * (vsplat(-3.64661167e-2) + t * fit)
    return vexp_in_range(vsplat(-M_LN2) + t * (vsplat(-0.797887189) + t * fit))


cdef inline vec error_function(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    # The tail cancels near zero, where Taylor's series is exact enough.
    cdef vec xx = x * x
    cdef vec near = vsplat(1) + xx * (vsplat(-1.0 / 3) + xx * (vsplat(0.1) - xx * vsplat(1.0 / 42)))
    cdef vec far = vsplat(1) - vsplat(2) * normal_tail(vmin(vsplat(6), vabs(x) * vsplat(M_SQRT2)))
    far = vif_less(x, vzero(), -far, far)
    return vif_less(xx, vsplat(0.0625), x * near * vsplat(M_2_SQRTPI), far)


cdef inline vec gelu(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    cdef vec t = vmin(vsplat(6), vabs(x))
    return vmax(vzero(), x) - t * normal_tail(t)


cdef inline vec softplus(vec x, vec _y, vec _z, float _a, float _b) noexcept nogil:
    # The second term gives log(1 + small) back what rounding the sum has lost.
    cdef vec small = vexp(-vabs(x))
    cdef vec whole = vsplat(1) + small
    return vmax(vzero(), x) + (vlog(whole) + (small - (whole - vsplat(1))))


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


cdef inline vec times_parabola(vec x, vec y, vec _z, float high, float low) noexcept nogil:
    return x * (y - vsplat(low)) * (vsplat(high) - y)


cdef inline uvec mixed(uvec bits, vec key) noexcept nogil:
    bits += <uvec>vbits(key)
    bits = (bits ^ bits >> 16) * 0x85EBCA6BU
    bits = (bits ^ bits >> 13) * 0xC2B2AE35U
    return bits ^ bits >> 16


cdef inline vec scrambled(vec x, vec y, vec z, float _a, float _b) noexcept nogil:
    cdef ivec fraction = <ivec>(mixed(mixed(<uvec>vbits(z), x), y) >> 9)
    return vfrom_bits(vbits(vsplat(1)) | fraction) - vsplat(1 - 2.0 ** -24)


FORMULAS = (
    "affine", "prelu", "maximum", "greater", "gate", "standardised", "divide", "divide_no_nan",
    "absolute", "exp", "log", "sigmoid", "softplus", "tanh", "power", "scrambled", "times_parabola",
    "swish", "swish_gradient", "hard_swish", "erf", "gelu",
)


cdef void run_link(const Link* link, const Block* block, const float** ahead) noexcept nogil:
    # Each branch compiles to a loop with its formula inlined.
    if link.formula == 0:
        map_formula(affine, block, link, ahead)
    elif link.formula == 1:
        map_formula(prelu, block, link, ahead)
    elif link.formula == 2:
        map_formula(maximum, block, link, ahead)
    elif link.formula == 3:
        map_formula(greater, block, link, ahead)
    elif link.formula == 4:
        map_formula(gate, block, link, ahead)
    elif link.formula == 5:
        map_formula(standardised, block, link, ahead)
    elif link.formula == 6:
        map_formula(divide, block, link, ahead)
    elif link.formula == 7:
        map_formula(divide_no_nan, block, link, ahead)
    elif link.formula == 8:
        map_formula(absolute, block, link, ahead)
    elif link.formula == 9:
        map_formula(exponential, block, link, ahead)
    elif link.formula == 10:
        map_formula(logarithm, block, link, ahead)
    elif link.formula == 11:
        map_formula(sigmoid, block, link, ahead)
    elif link.formula == 12:
        map_formula(softplus, block, link, ahead)
    elif link.formula == 13:
        map_formula(hyperbolic_tangent, block, link, ahead)
    elif link.formula == 14:
        map_formula(power, block, link, ahead)
    elif link.formula == 15:
        map_formula(scrambled, block, link, ahead)
    elif link.formula == 16:
        map_formula(times_parabola, block, link, ahead)
    elif link.formula == 17:
        map_formula(swish, block, link, ahead)
    elif link.formula == 18:
        map_formula(swish_gradient, block, link, ahead)
    elif link.formula == 19:
        map_formula(hard_swish, block, link, ahead)
    elif link.formula == 20:
        map_formula(error_function, block, link, ahead)
    elif link.formula == 21:
        map_formula(gelu, block, link, ahead)


cdef void chain_item(
    const void* p, float** operands, Py_ssize_t item, Worker* worker
) noexcept nogil:
    """An absent y is 1 and an absent z is 0."""
    cdef const Chain* chain = <const Chain*>p
    cdef Block whole = block_at(&chain.walk, operands, item)
    cdef Block block = whole
    cdef Py_ssize_t row_strides[4]
    cdef Py_ssize_t column_strides[4]
    cdef float one = 1, zero = -0.0
    cdef const float* ahead[2]
    cdef int i, j, place
    block.row_strides, block.column_strides = row_strides, column_strides
    for i in range(chain.length):
        for j in range(4):
            place = chain.links[i].places[j]
            if place < 0:
                block.start[j], row_strides[j], column_strides[j] = &one if j == 2 else &zero, 0, 0
            elif place < WALK_OPERANDS:
                block.start[j], row_strides[j] = whole.start[place], whole.row_strides[place]
                column_strides[j] = whole.column_strides[place]
            else:
                block.start[j] = worker.scratch + (place - WALK_OPERANDS) * chain.block_size
                row_strides[j], column_strides[j] = whole.columns, 1
        for j in range(2):
            place = chain.links[i].fetches[j]
            ahead[j] = NULL if place < 0 else whole.start[place] + whole.rows * whole.columns
        run_link(&chain.links[i], &block, ahead)


def chain(list axes, Py_ssize_t block_size, list links):
    """Links are (formula, attributes, places, fetches)."""
    cdef Chain op
    if len(links) > MAX_LINKS:
        raise ValueError(f"cannot chain {len(links)} formulas")
    op.walk, op.block_size, op.length = make_walk(axes), block_size, len(links)
    for i, (name, attributes, places, fetches) in enumerate(links):
        op.links[i].formula, op.links[i].places = FORMULAS.index(name), places
        op.links[i].fetches = fetches
        op.links[i].a, op.links[i].b = ([value for _, value in sorted(attributes)] + [0, 0])[:2]
    return bind(chain_item, &op, sizeof(op))
