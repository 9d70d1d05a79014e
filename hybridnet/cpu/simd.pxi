# simd.h, and the maths built on it. Cython takes `vec` for a float and passes its arithmetic
# through to the C compiler, which knows better.
#
# Loops that step by LANES use `for ... from ... by`: `range` needs a step that Cython can see.

cdef extern from "simd.h" nogil:
    ctypedef float vec
    ctypedef int ivec
    ctypedef unsigned int uvec
    enum: LANES, ACCUMULATORS, PANEL_VECTORS, FLUSH_DENORMALS, BUILDS_BF16, BUILDS_INT8

    vec vsplat(float x)
    vec vload(const float* p)
    vec vload_n(const float* p, Py_ssize_t n)
    void vstore(float* p, vec v)
    void vstore_n(float* p, vec v, Py_ssize_t n)
    ivec vbits(vec v)
    vec vfrom_bits(ivec v)
    vec vlane_numbers()
    ivec vlane_indices()
    vec vpick(vec a, ivec lanes)
    vec vzip_low(vec a, vec b)
    vec vzip_high(vec a, vec b)
    vec vif_less(vec a, vec b, vec yes, vec no)
    vec vmax(vec a, vec b)
    vec vmin(vec a, vec b)
    vec vsqrt(vec a)
    uint64_t vnonzero_lanes(ivec a)
    Py_ssize_t lowest_bit(uint64_t bits)
    Py_ssize_t count_bits(uint64_t bits)

    bint runs_bf16()
    bint runs_int8()
    vec vdot_bf16(vec sums, vec a, vec b)
    vec vdot_int8(vec sums, vec unsigned_bytes, vec signed_bytes)
    vec vload_bf16(const void* p)
    ivec vload_bytes(const void* p)
    void vstore_bf16(void* p, vec v, Py_ssize_t n)
    void vstore_bytes(void* p, ivec v, Py_ssize_t n)
    vec vfrom_integers(ivec v)
    vec vsplat_word(const float* p)

    void prefetch_l1(const void* p)
    void prefetch_l2(const void* p)
    Py_ssize_t atomic_peek(Py_ssize_t* p)
    Py_ssize_t atomic_take(Py_ssize_t* p)
    uint64_t get_float_mode()
    void set_float_mode(uint64_t mode)
    const char* runnable_builds()

cdef enum:
    LINE = 16  # Floats in a cache line.


cdef inline vec vzero() noexcept nogil:
    return vsplat(0)


cdef inline vec vabs(vec x) noexcept nogil:
    return vfrom_bits(vbits(x) & 0x7FFFFFFF)


cdef inline vec vload_padded(const float* p, Py_ssize_t n, float padding) noexcept nogil:
    if n >= LANES:
        return vload(p)
    return vif_less(vlane_numbers(), vsplat(n), vload_n(p, n), vsplat(padding))


cdef inline void add_to(float* p, vec x, Py_ssize_t n) noexcept nogil:
    vstore_n(p, vload_n(p, n) + x, n)


cdef inline vec vsum_of_lanes(vec x) noexcept nogil:
    """Return the sum in every lane."""
    cdef int span = 1
    while span < LANES:
        x = vzip_low(x, x) + vzip_high(x, x)
        span *= 2
    return x


cdef inline vec vmax_of_lanes(vec x) noexcept nogil:
    cdef int span = 1
    while span < LANES:
        x = vmax(vzip_low(x, x), vzip_high(x, x))
        span *= 2
    return x


cdef inline void vtranspose(vec* rows) noexcept nogil:
    """Transpose LANES vectors: each perfect shuffle moves one index bit from row to lane."""
    cdef vec shuffled[LANES]
    cdef int i, span = 1
    while span < LANES:
        for i in range(LANES // 2):
            shuffled[2 * i] = vzip_low(rows[i], rows[i + LANES // 2])
            shuffled[2 * i + 1] = vzip_high(rows[i], rows[i + LANES // 2])
        for i in range(LANES):
            rows[i] = shuffled[i]
        span *= 2


cdef inline vec integer_shifter() noexcept nogil:
    """1.5 * 2**23: adding it rounds a float to an integer and leaves that in the low bits."""
    return vsplat(12582912)


cdef inline vec split_exp(vec x, ivec* power) noexcept nogil:
    """exp(x) is 2**power * exp(r) with |r| <= ln(2) / 2. Return exp(r), by Taylor's series."""
    cdef vec shifted = x * vsplat(M_LOG2E) + integer_shifter()
    cdef vec n = shifted - integer_shifter()
    # The first part of ln(2) has so few bits that its product with n is exact.
    cdef vec r = x - n * vsplat(0.6875) - n * vsplat(M_LN2 - 0.6875)
    cdef vec series = vsplat(1.0 / 720) + r * vsplat(1.0 / 5040)
    series = vsplat(1.0 / 24) + r * (vsplat(1.0 / 120) + r * series)
    series = vsplat(0.5) + r * (vsplat(1.0 / 6) + r * series)
    power[0] = vbits(shifted) - vbits(integer_shifter())
    return vsplat(1) + r * (vsplat(1) + r * series)


cdef inline vec two_to_the(ivec power) noexcept nogil:
    return vfrom_bits((power + 127) << 23)


cdef inline vec vexp_in_range(vec x) noexcept nogil:
    """For x from -87 to 88, where the result is a normal float."""
    cdef ivec power
    cdef vec fraction = split_exp(x, &power)
    return fraction * two_to_the(power)


cdef inline vec vexp(vec x) noexcept nogil:
    cdef ivec power
    cdef vec fraction = split_exp(vmin(vsplat(89), vmax(vsplat(-104), x)), &power)
    # In two factors, so that the result overflows or vanishes and the exponent field does not.
    return fraction * two_to_the(power >> 1) * two_to_the(power - (power >> 1))


cdef inline vec vlog(vec x) noexcept nogil:
    """n * ln(2) + 2 * atanh((m - 1) / (m + 1)), where x = m * 2**n and m is near 1."""
    cdef uvec bits = <uvec>vbits(x)  # Unsigned, since a negative x makes these differences wrap.
    cdef ivec power = <ivec>(bits - <uvec>vbits(vsplat(M_SQRT1_2))) >> 23
    cdef vec m = vfrom_bits(<ivec>(bits - (<uvec>power << 23)))
    cdef vec n = vfrom_bits(vbits(integer_shifter()) + power) - integer_shifter()
    cdef vec s = (m - vsplat(1)) / (m + vsplat(1))
    cdef vec ss = s * s
    cdef vec series = vsplat(2.0 / 5) + ss * (vsplat(2.0 / 7) + ss * vsplat(2.0 / 9))
    cdef vec result = n * vsplat(M_LN2) + s * (vsplat(2) + ss * (vsplat(2.0 / 3) + ss * series))
    result = vif_less(vzero(), x, result, vif_less(x, vzero(), vsplat(NAN), vsplat(-INFINITY)))
    return vif_less(x, vsplat(INFINITY), result, x)


cdef inline vec vpower(vec x, float exponent) noexcept nogil:
    """x ** exponent for x >= 0. Normalising layers use exponents that roots give faster."""
    cdef vec root
    if exponent == -0.75:
        root = vsqrt(x)
        return vsplat(1) / (root * vsqrt(root))
    if exponent == -0.5:
        return vsplat(1) / vsqrt(x)
    if exponent == 0.5:
        return vsqrt(x)
    if exponent == 0:
        return vsplat(1)
    return vexp(vsplat(exponent) * vlog(x))
