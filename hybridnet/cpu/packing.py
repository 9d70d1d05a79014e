"""Steps for ``packing.pxi``, and the ops that stand for the CPU's own algorithms."""

from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cpu.copy import copy_steps
from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.graph import Value
from hybridnet.plan.backend import backend_op
from hybridnet.plan.views import Call, View
from hybridnet.primitives.elementwise import UNBOUNDED, affine
from hybridnet.primitives.movement import dense_strides, permuted, reshaped
from hybridnet.rounding import ceil_div, round_up

L2_FLOATS = 2**18  # The private cache that blocks are sized for: 1 MiB.
_MOST_COPIED_PANELS = 512  # Each is a step of its own to plan.


class Panels(NamedTuple):
    """How packed weights are laid out; see the struct of this name."""

    groups: int
    inputs: int
    outputs: int
    taps: int
    per_group: int

    @classmethod
    def of(cls, weights: Value, groups: int, widest: int) -> "Panels":
        """Return the layout with the fewest panels of at most ``widest`` channels."""
        outputs, inputs, height, width = weights.shape
        outputs //= groups
        return cls(groups, inputs, outputs, height * width, ceil_div(outputs, widest))

    @property
    def total(self) -> int:
        return self.groups * self.per_group

    @property
    def pitch(self) -> int:
        """Of the widest panel."""
        return round_up(ceil_div(self.outputs, self.per_group), core().lanes)

    @property
    def tile_rows(self) -> int:
        return int(min(core().tile_rows, core().accumulators * core().lanes // self.pitch))

    @property
    def size(self) -> int:
        return self.groups * round_up(self.outputs, core().lanes) * self.taps * self.inputs


def tile_width() -> int:
    return int(core().panel_vectors * core().lanes)


pack = backend_op("pack")  # Of weights, and perhaps a factor for each output.
# For weights whose outputs are already side by side, as a gradient's are: only copies.
pack_transposed = backend_op("pack_transposed", reads_strided=True)


def packed(weights: Value, panels: Panels) -> Value:
    source = weights.operands[0] if weights.op is reshaped else weights
    is_transposed = source.op is permuted and source.attributes["order"][0] == len(source.shape) - 1
    is_whole = weights.shape in (source.shape, (*source.shape, 1, 1))
    if is_transposed and is_whole and panels.total <= _MOST_COPIED_PANELS:
        return pack_transposed(source, panels=panels, shape=(panels.size,))
    return pack(*_unscaled(weights), panels=panels, shape=(panels.size,))


def _unscaled(weights: Value) -> tuple[Value, Value | None]:
    """Leave the factors of a folded BatchNorm to the packing, which saves a pass over memory."""
    if weights.op is affine and weights.attributes == UNBOUNDED:
        x, scale, shift = weights.operands
        is_by_output = scale and scale.size == scale.shape[0] == x.shape[0]
        if is_by_output and shift is None:
            return x, scale
    return weights, None


@kernel(pack)
def _pack(call: Call, threads: int) -> Iterator[Step]:
    panels = call.value.attributes["panels"]
    yield Step(core().pack(panels._asdict()), panels.total, [call.out, *call.operands])


@kernel(pack_transposed)
def _pack_transposed(call: Call, threads: int) -> Iterator[Step]:
    (source,), panels = call.operands, call.value.attributes["panels"]
    assert source is not None
    order = [*range(2, len(source.shape)), 1, 0]
    *depth, _ = shape = tuple(source.shape[axis] for axis in order)
    source = source._replace(shape=shape, strides=tuple(source.strides[axis] for axis in order))
    for index in range(panels.total):
        panel = core().panel(panels._asdict(), index)
        width, shape = panel["width"], (*depth, panel["pitch"])
        out = View(call.out.buffer, call.out.offset + panel["offset"], shape, dense_strides(shape))
        columns = source.narrowed(len(depth), panel["channel"], width)
        yield from copy_steps(out.narrowed(len(depth), 0, width), columns)
        yield from copy_steps(out.narrowed(len(depth), width, shape[-1] - width), None)
