# col2im. Operands: images, columns. An item is a band of one plane's rows.

cdef struct Fold:
    Window window  # Its output sizes are those of the columns.
    Py_ssize_t bands


cdef void fold_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    cdef const Fold* op = <const Fold*>p
    cdef Window w = op.window
    cdef Py_ssize_t plane = item // op.bands, band = item % op.bands, y, i, j, row, taps_above
    cdef float* out
    cdef Py_ssize_t end = share_start(w.height, op.bands, band + 1)
    for y in range(share_start(w.height, op.bands, band), end):
        out = operands[0] + (plane * w.height + y) * w.width
        fill_run(out, vzero(), w.width)
        for i in range(w.kernel[0]):
            row = y + w.pad[0] - i * w.dilation[0]
            if row < 0 or row % w.stride[0] or row // w.stride[0] >= w.out_height:
                continue
            taps_above, row = (plane * w.kernel[0] + i) * w.kernel[1], row // w.stride[0]
            for j in range(w.kernel[1]):
                add_spaced(
                    out, operands[1] + ((taps_above + j) * w.out_height + row) * w.out_width,
                    j * w.dilation[1] - w.pad[1], &w,
                )


cdef inline void add_spaced(
    float* out, const float* values, Py_ssize_t left, const Window* w
) noexcept nogil:
    """Add values[i] to out[left + i * stride], wherever that is inside the row."""
    cdef Py_ssize_t i, stride = w.stride[1]
    cdef Span inside = steps_inside(left, stride, w.out_width, w.width)
    for i in range(inside.start, inside.stop):
        out[left + i * stride] += values[i]


def fold(Fold op):
    return bind(fold_item, &op, sizeof(op))
