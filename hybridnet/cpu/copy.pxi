# Strided copies: transposes, slices, padding and concatenation all come down to these.

from libc.string cimport memmove


cdef inline void copy_run(float* out, const float* source, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i = 0
    if n >= 32 * LANES:  # It aligns its stores.
        memmove(out, source, n * sizeof(float))
        return
    while i + LANES <= n:
        vstore(out + i, vload(source + i))
        i += LANES
    if i < n:
        vstore_n(out + i, vload_n(source + i, n - i), n - i)


cdef inline void fill_run(float* out, vec value, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < n by LANES:
        vstore_n(out + i, value, n - i)


cdef inline void load_transposed(
    vec* square, const float* source, Py_ssize_t pitch, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    """Give square[c] the first LANES values of column c, with zeros past the matrix's edges."""
    cdef int i
    for i in range(LANES):
        square[i] = vload_n(source + i * pitch, columns) if i < rows else vzero()
    vtranspose(square)


cdef void load_strip(
    float* strip, const float* first, Py_ssize_t lines, Py_ssize_t pitch, Py_ssize_t step,
    Py_ssize_t n,
) noexcept nogil:
    """Lay a vector of each line side by side. Either the pitch or the step is 1."""
    cdef vec square[LANES]
    cdef Py_ssize_t line, i
    if step == 1:
        for line in range(lines):
            prefetch_l2(first + line * pitch + 2 * LINE)
            vstore(strip + line * LANES, vload_n(first + line * pitch, n))
        return
    for line from 0 <= line < lines by LANES:
        load_transposed(square, first + line, step, n, lines - line)
        for i in range(LANES):
            prefetch_l2(first + line + i * step + 4 * LINE)
            vstore(strip + (line + i) * LANES, square[i])


cdef void copy_transposed(const Block* block) noexcept nogil:
    cdef Py_ssize_t out_pitch = block.row_strides[0], pitch = block.column_strides[1]
    cdef Py_ssize_t row, column, i, rows, columns
    cdef vec square[LANES]
    for row from 0 <= row < block.rows by LANES:
        for column from 0 <= column < block.columns by LANES:
            rows, columns = block.rows - row, block.columns - column
            load_transposed(square, block.start[1] + column * pitch + row, pitch, columns, rows)
            for i in range(LANES):
                # One side has too many streams for the CPU to follow, so fetch its next block.
                if out_pitch > pitch:
                    prefetch_l2(block.start[0] + (row + i) * out_pitch + column + block.columns)
                else:
                    prefetch_l2(block.start[1] + (column + i) * pitch + row + block.rows)
                if i < rows:
                    vstore_n(block.start[0] + (row + i) * out_pitch + column, square[i], columns)


cdef inline void turn_narrow(const Block* block, int side) noexcept nogil:
    """Interleave or separate a constant few rows, such as colours. The C compiler vectorises it."""
    cdef float* out = block.start[0]
    cdef const float* source = block.start[1]
    cdef Py_ssize_t i, out_pitch = block.row_strides[0], pitch = block.column_strides[1]
    cdef int j
    if block.columns == out_pitch == side:
        for i in range(block.rows):
            for j in range(side):
                out[side * i + j] = source[j * pitch + i]
    else:
        for j in range(side):
            for i in range(block.columns):
                out[j * out_pitch + i] = source[side * i + j]


cdef void turn(const Block* block) noexcept nogil:
    cdef Py_ssize_t side = 0
    if block.columns == block.row_strides[0] <= 4:
        side = block.columns
    elif block.rows == block.column_strides[1]:
        side = block.rows
    if side == 2:
        turn_narrow(block, 2)
    elif side == 3:
        turn_narrow(block, 3)
    elif side == 4:
        turn_narrow(block, 4)
    else:
        copy_transposed(block)


cdef inline void copy_plane(const Block* block) noexcept nogil:
    cdef Py_ssize_t out_step = block.column_strides[0], step = block.column_strides[1], row, i
    cdef float* out
    cdef const float* source
    cdef bint repeats_each = step == 0 and 1 < block.columns == block.row_strides[0] <= 4
    if out_step == 1 and (step > 1 or repeats_each) and block.row_strides[1] == 1:
        turn(block)
        return
    for row in range(block.rows):
        out = block.start[0] + row * block.row_strides[0]
        source = block.start[1] + row * block.row_strides[1]
        if out_step == 1 and step == 1:
            copy_run(out, source, block.columns)
        elif out_step == 1 and step == 0:
            fill_run(out, vsplat(source[0]), block.columns)
        else:
            for i in range(block.columns):
                out[i * out_step] = source[i * step]


cdef void copy_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    """Operands: out, source. An absent source is all zeros."""
    cdef const Walk* walk = <const Walk*>p
    cdef Block block = block_at(walk, operands, item)
    cdef Py_ssize_t plane
    cdef float zero = 0
    if operands[1] == NULL:
        block.start[1] = &zero
    for plane in range(block.planes):
        if plane:
            block.start[0] += walk.axes[2].strides[0]
            block.start[1] += walk.axes[2].strides[1]
        copy_plane(&block)


def copy(list axes):
    cdef Walk walk = make_walk(axes)
    return bind(copy_item, &walk, sizeof(walk))
