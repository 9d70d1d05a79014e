# Packing weights into panels: [group][panel][tap][input channel][the panel's output channels].

cdef struct Panels:
    Py_ssize_t groups
    Py_ssize_t inputs, outputs  # Channels in one group.
    Py_ssize_t taps  # Kernel positions, or Winograd's transformed ones.
    Py_ssize_t per_group  # A group's output vectors are dealt evenly to this many panels.

cdef struct Panel:
    Py_ssize_t group
    Py_ssize_t channel, width  # Its output channels, counted over all groups.
    Py_ssize_t pitch  # The width rounded up to whole vectors, with zeros.
    Py_ssize_t offset  # In the packed weights.


cdef inline Panel panel_at(const Panels* panels, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t group = index // panels.per_group, within = index % panels.per_group
    cdef Py_ssize_t vectors = (panels.outputs + LANES - 1) // LANES
    cdef Py_ssize_t first = share_start(vectors, panels.per_group, within) * LANES
    cdef Py_ssize_t end = share_start(vectors, panels.per_group, within + 1) * LANES
    return Panel(
        group, group * panels.outputs + first, min(end, panels.outputs) - first, end - first,
        (group * vectors * LANES + first) * panels.taps * panels.inputs,
    )


cdef void pack_item(const void* p, float** operands, Py_ssize_t item, Worker* _) noexcept nogil:
    """Operands: the packed weights; the plain ones as (outputs, inputs, taps); any factors."""
    cdef const Panels* panels = <const Panels*>p
    cdef Panel panel = panel_at(panels, item)
    cdef Py_ssize_t depth = panels.inputs * panels.taps, k, column, i, tap, channel
    cdef float* out = operands[0] + panel.offset
    cdef const float* factors = optional(operands[2], panel.channel)
    cdef vec square[LANES]
    cdef vec factor
    for k from 0 <= k < depth by LANES:
        for column from 0 <= column < panel.pitch by LANES:
            load_transposed(
                square, operands[1] + (panel.channel + column) * depth + k, depth,
                panel.width - column, depth - k,
            )
            if factors:
                factor = vload_n(factors + column, panel.width - column)
                for i in range(LANES):
                    square[i] *= factor
            channel, tap = k // panels.taps, k % panels.taps
            for i in range(min(<Py_ssize_t>LANES, depth - k)):
                vstore(out + (tap * panels.inputs + channel) * panel.pitch + column, square[i])
                tap += 1
                if tap == panels.taps:
                    channel, tap = channel + 1, 0


def pack(Panels panels):
    return bind(pack_item, &panels, sizeof(panels))


def panel(Panels panels, Py_ssize_t index):
    return panel_at(&panels, index)
