# The one matrix-product micro-kernel, under direct convolution, Winograd and GEMM.
#
# It multiplies rows of activations by one *panel* of packed weights. A row is read through its
# own pointer, as a list of segments, so a convolution needs no im2col. The panel holds, for each
# of the row's values in turn, up to PANEL_VECTORS whole vectors of output channels.
#
# After a ReLU, neighbouring pixels tend to be zero in the same channels. A tile can skip the
# values that are zero in all its rows, which in trained nets is about a third of them.
#
# A value, in a row or a panel, may also be a word of narrow numbers for neighbouring inputs.

cdef enum:
    TILE_ROWS = 8  # More row pointers than this do not fit the integer registers.
    MASK_BITS = 64

cdef struct Segment:
    Py_ssize_t offset, length

cdef struct Tiling:
    Py_ssize_t count, rows
    Py_ssize_t taller  # This many come first, with one more row.

cdef struct Product:
    int per_word
    const float** rows
    Py_ssize_t shift  # Added to each row pointer.
    const Segment* segments
    Py_ssize_t segment_count
    const uint64_t* nonzero  # If set, the values to use: a mask for each segment of each tile.
    Py_ssize_t nonzero_pitch
    const float* weights
    Py_ssize_t width  # Output channels; the last vector may be partial.
    float* out
    Py_ssize_t out_pitch, residual_pitch
    Epilogue epilogue
    const char* ahead  # The weights that come next, fetched into L2 while these are in use.
    Py_ssize_t ahead_step
    bint prefetches_out


cdef inline void add_products(
    vec (*sums)[PANEL_VECTORS], const float** row, Py_ssize_t k, const float* weights,
    const char* ahead, int rows, int vectors, int per_word,
) noexcept nogil:
    cdef vec weight[PANEL_VECTORS]
    cdef vec value
    cdef int r, v
    for v in range(vectors):
        weight[v] = vload(weights + v * LANES)
    prefetch_l2(ahead)
    if vectors * LANES > 2 * LINE:
        prefetch_l2(ahead + 64)
    for r in range(rows):
        value = vsplat_word(row[r] + k)
        for v in range(vectors):
            if per_word == FP32:
                sums[r][v] += value * weight[v]
            elif per_word == BF16:
                sums[r][v] = vdot_bf16(sums[r][v], value, weight[v])
            else:
                sums[r][v] = vdot_int8(sums[r][v], value, weight[v])


cdef inline void multiply_tiles(
    Product* p, Py_ssize_t tiles, int rows, int vectors, int per_word
) noexcept nogil:
    """Compute tiles of rows x vectors, and advance `p` past them. The last three are constants."""
    cdef vec sums[TILE_ROWS][PANEL_VECTORS]
    cdef const float* row[TILE_ROWS]
    cdef vec value, scale
    cdef const float* weights
    cdef const char* ahead = p.ahead
    cdef uint64_t remaining
    cdef Py_ssize_t _, s, k, ahead_step = p.ahead_step, pitch = vectors * LANES
    cdef Py_ssize_t last = p.width - (vectors - 1) * LANES
    cdef int r, v
    if vectors > PANEL_VECTORS or rows * vectors > ACCUMULATORS:
        return  # Never called; this keeps it from being compiled.

    for _ in range(tiles):
        for v in range(vectors):
            value = load_bias(&p.epilogue, v * LANES, last if v == vectors - 1 else LANES)
            for r in range(rows):
                sums[r][v] = vzero() if per_word == INT8 else value
        if p.prefetches_out:
            for r in range(rows):
                for v from 0 <= v < vectors * LANES by LINE:
                    prefetch_l2(p.out + r * p.out_pitch + v)
        weights = p.weights
        for s in range(p.segment_count):
            for r in range(rows):
                row[r] = p.rows[r] + p.shift + p.segments[s].offset
            if per_word == FP32 and p.nonzero:
                remaining = p.nonzero[s]
                while remaining:
                    k = lowest_bit(remaining)
                    remaining &= remaining - 1
                    add_products(sums, row, k, weights + k * pitch, ahead, rows, vectors, per_word)
                    ahead += ahead_step
            else:
                for k in range(p.segments[s].length):
                    add_products(sums, row, k, weights + k * pitch, ahead, rows, vectors, per_word)
                    ahead += ahead_step
            weights += p.segments[s].length * pitch
        if p.nonzero:
            p.nonzero += p.nonzero_pitch

        for v in range(vectors if per_word == INT8 else 0):
            value = load_bias(&p.epilogue, v * LANES, last if v == vectors - 1 else LANES)
            scale = vload_n(p.epilogue.scale + v * LANES, last if v == vectors - 1 else LANES)
            for r in range(rows):
                sums[r][v] = vfrom_integers(vbits(sums[r][v])) * scale + value
        if p.epilogue.residual:
            for r in range(rows):
                for v in range(vectors):
                    sums[r][v] += vload_n(
                        p.epilogue.residual + v * LANES, last if v == vectors - 1 else LANES
                    )
                p.epilogue.residual += p.residual_pitch
        if p.epilogue.slope:
            for v in range(vectors):
                value = vload_n(p.epilogue.slope + v * LANES, last if v == vectors - 1 else LANES)
                for r in range(rows):
                    sums[r][v] = leak(sums[r][v], value)
        else:
            for r in range(rows):
                for v in range(vectors):
                    sums[r][v] = clamp(sums[r][v], p.epilogue.low, p.epilogue.high)
        for r in range(rows):
            for v in range(vectors):
                vstore_n(p.out + v * LANES, sums[r][v], last if v == vectors - 1 else LANES)
            p.out += p.out_pitch
        p.rows += rows
    p.ahead = ahead


cdef inline void with_constant_rows(
    Product* p, Py_ssize_t tiles, int rows, int vectors, int per_word
) noexcept nogil:
    if rows == 1:
        multiply_tiles(p, tiles, 1, vectors, per_word)
    elif rows == 2:
        multiply_tiles(p, tiles, 2, vectors, per_word)
    elif rows == 3:
        multiply_tiles(p, tiles, 3, vectors, per_word)
    elif rows == 4:
        multiply_tiles(p, tiles, 4, vectors, per_word)
    elif rows == 5:
        multiply_tiles(p, tiles, 5, vectors, per_word)
    elif rows == 6:
        multiply_tiles(p, tiles, 6, vectors, per_word)
    elif rows == 7:
        multiply_tiles(p, tiles, 7, vectors, per_word)
    else:
        multiply_tiles(p, tiles, 8, vectors, per_word)


cdef inline void with_constant_shape(
    Product* p, Py_ssize_t tiles, int rows, int vectors, int per_word
) noexcept nogil:
    if vectors == 1:
        with_constant_rows(p, tiles, rows, 1, per_word)
    elif vectors == 2:
        with_constant_rows(p, tiles, rows, 2, per_word)
    elif vectors == 3:
        with_constant_rows(p, tiles, rows, 3, per_word)
    else:
        with_constant_rows(p, tiles, rows, 4, per_word)


cdef void multiply_narrow(Product* p, Py_ssize_t tiles, int rows, int vectors) noexcept nogil:
    if BUILDS_BF16 and p.per_word == BF16:
        with_constant_shape(p, tiles, rows, vectors, BF16)
    elif BUILDS_INT8:
        with_constant_shape(p, tiles, rows, vectors, INT8)


cdef void multiply_any(Product* p, Py_ssize_t tiles, int rows, int vectors) noexcept nogil:
    if p.per_word == FP32:
        with_constant_shape(p, tiles, rows, vectors, FP32)
    else:
        multiply_narrow(p, tiles, rows, vectors)


cdef inline Tiling tiling(Py_ssize_t rows, Py_ssize_t tallest) noexcept nogil:
    """Spread the rows evenly over tiles, because a short last tile would be slow."""
    cdef Py_ssize_t tiles = (rows + tallest - 1) // tallest
    return Tiling(tiles, rows // tiles, rows % tiles)


cdef inline void multiply(Product p, Tiling tiles, float density) noexcept nogil:
    """`density` is the share of the products that `p.nonzero` leaves to do."""
    cdef int vectors = (p.width + LANES - 1) // LANES
    p.ahead_step = <Py_ssize_t>min(vectors * sizeof(vec) / (tiles.count * density) + 1, 128)
    if tiles.taller:
        multiply_any(&p, tiles.taller, tiles.rows + 1, vectors)
    multiply_any(&p, tiles.count - tiles.taller, tiles.rows, vectors)


cdef inline uint64_t nonzero_in(
    const float** rows, Py_ssize_t height, Py_ssize_t at, Py_ssize_t n, int vectors
) noexcept nogil:
    """Return a bit for each value, of a constant number of vectors, that some row has."""
    cdef ivec bits[MASK_BITS]
    cdef uint64_t mask = 0
    cdef Py_ssize_t r
    cdef int v
    for v in range(vectors):
        bits[v] = vbits(vload_n(rows[0] + at + v * LANES, n))
    for r in range(1, height):
        for v in range(vectors):
            bits[v] |= vbits(vload_n(rows[r] + at + v * LANES, n))
    for v in range(vectors):
        mask |= vnonzero_lanes(bits[v]) << v * LANES
    return mask


cdef float find_nonzero(uint64_t* nonzero, const Product* p, Tiling tiles) noexcept nogil:
    """Fill the masks for `Product.nonzero`, and return the share of their bits that are set."""
    cdef const float** rows = p.rows
    cdef Py_ssize_t tile, height, s, k, at, length, found = 1, total = 1
    cdef uint64_t mask
    for tile in range(tiles.count):
        height = tiles.rows + (tile < tiles.taller)
        for s in range(p.segment_count):
            at, length, mask = p.shift + p.segments[s].offset, p.segments[s].length, 0
            if length == MASK_BITS:
                mask = nonzero_in(rows, height, at, LANES, MASK_BITS // LANES)
            else:
                for k from 0 <= k < length by LANES:
                    mask |= nonzero_in(rows, height, at + k, length - k, 1) << k
            nonzero[tile * p.segment_count + s] = mask
            found, total = found + count_bits(mask), total + length
        rows += height
    return <float>found / total


tile_rows, mask_bits = TILE_ROWS, MASK_BITS
