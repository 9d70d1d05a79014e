# Walking up to eight strided operands of one shape. An item is a block of the innermost axes.

cdef enum:
    WALK_AXES = 8
    WALK_OPERANDS = 8

cdef struct WalkAxis:
    Py_ssize_t size
    Py_ssize_t block  # How much of this axis an item covers.
    Py_ssize_t strides[WALK_OPERANDS]

cdef struct Walk:
    int rank
    WalkAxis axes[WALK_AXES]  # Innermost first: columns, rows, then the rest.

cdef struct Block:
    Py_ssize_t planes, rows, columns  # Only copies have more than one plane.
    float* start[WALK_OPERANDS]
    const Py_ssize_t* row_strides
    const Py_ssize_t* column_strides


cdef Walk make_walk(list axes):
    cdef Walk walk
    if not 2 <= len(axes) <= WALK_AXES:
        raise ValueError(f"cannot walk {len(axes)} axes")
    walk.rank = len(axes)
    for i, (size, block, strides) in enumerate(axes):
        walk.axes[i].size, walk.axes[i].block = size, block
        for j in range(WALK_OPERANDS):
            walk.axes[i].strides[j] = strides[j] if j < len(strides) else 0
    return walk


cdef inline Block block_at(const Walk* walk, float** operands, Py_ssize_t item) noexcept nogil:
    cdef Block block
    cdef const WalkAxis* axis
    cdef Py_ssize_t blocks, position
    cdef int i, j
    for j in range(WALK_OPERANDS):
        block.start[j] = operands[j]
    block.planes = block.rows = block.columns = 1
    for i in range(walk.rank):
        axis = &walk.axes[i]
        blocks = (axis.size + axis.block - 1) // axis.block
        position = item % blocks * axis.block
        item //= blocks
        for j in range(WALK_OPERANDS):
            block.start[j] += position * axis.strides[j]
        if i == 0:
            block.columns = min(axis.block, axis.size - position)
        elif i == 1:
            block.rows = min(axis.block, axis.size - position)
        elif i == 2:
            block.planes = min(axis.block, axis.size - position)
    block.column_strides = &walk.axes[0].strides[0]
    block.row_strides = &walk.axes[1].strides[0]
    return block


walk_axes = WALK_AXES
