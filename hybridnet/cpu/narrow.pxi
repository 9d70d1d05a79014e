# Rounding floats to bf16 or to bytes. The results fill *words*, which plans treat as floats.

cdef enum:  # How many values a word holds.
    FP32 = 1
    BF16 = 2
    INT8 = 4

cdef struct Narrowing:
    int per_word
    float scale, shift, low, high  # A byte is x * scale + shift, rounded and clamped.

cdef struct Rows:
    float* start
    Py_ssize_t count, width, pitch


cdef inline void store_as(
    float* out, vec value, const Narrowing* to, Py_ssize_t c, Py_ssize_t n, int per_word
) noexcept nogil:
    cdef Py_ssize_t filled = (n + per_word - 1) & -per_word  # Zeros complete the last word.
    if per_word == FP32:
        vstore_n(out + c, value, n)
    elif per_word == BF16:
        vstore_bf16(<char*>out + 2 * c, value, filled)
    else:
        value = clamp(value * vsplat(to.scale) + vsplat(to.shift), to.low, to.high)
        vstore_bytes(<char*>out + c, vbits(value + integer_shifter()), filled)


cdef inline void narrow_rows_to(
    float* out, Py_ssize_t out_pitch, Rows x, Narrowing to, int per_word
) noexcept nogil:
    cdef Py_ssize_t _, c, rest = x.width % LANES, whole = x.width - rest
    for _ in range(x.count):
        for c from 0 <= c < whole by LANES:
            store_as(out, vload(x.start + c), &to, c, LANES, per_word)
        if rest:
            store_as(out, vload_n(x.start + whole, rest), &to, whole, rest, per_word)
        out, x.start = out + out_pitch, x.start + x.pitch


cdef void narrow_rows(float* out, Py_ssize_t out_pitch, Rows x, Narrowing to) noexcept nogil:
    if to.per_word == BF16:
        narrow_rows_to(out, out_pitch, x, to, BF16)
    else:
        narrow_rows_to(out, out_pitch, x, to, INT8)


cdef inline vec load_widened(
    const char* p, Py_ssize_t c, Py_ssize_t n, int per_word
) noexcept nogil:
    """Narrow values come in whole vectors."""
    if per_word == FP32:
        return vload_n(<const float*>p + c, n)
    return vload_bf16(p + 2 * c) if per_word == BF16 else vfrom_integers(vload_bytes(p + c))


cdef struct Narrow:
    Narrowing to
    Py_ssize_t rows, width, out_pitch, items


cdef void narrow_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    cdef const Narrow* op = <const Narrow*>p
    cdef Py_ssize_t first = share_start(op.rows, op.items, item)
    cdef Py_ssize_t count = share_start(op.rows, op.items, item + 1) - first
    cdef Rows x = Rows(operands[1] + first * op.width, count, op.width, op.width)
    narrow_rows(operands[0] + first * op.out_pitch, op.out_pitch, x, op.to)


def narrow(Narrow op):
    return bind(narrow_item, &op, sizeof(op))


def narrow_precisions():
    return ("bf16",) * runs_bf16() + ("int8",) * runs_int8()
