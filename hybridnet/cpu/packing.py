"""Steps for ``packing.pxi``, and the ops that stand for the CPU's own algorithms."""

from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.graph import Value
from hybridnet.plan.backend import backend_op
from hybridnet.plan.lowering import (
    ceil_div,
    round_up,
)
from hybridnet.plan.schedule import Call

L2_FLOATS = 2**18  # The private cache that blocks are sized for: 1 MiB.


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


pack = backend_op("pack")


def packed(weights: Value, panels: Panels) -> Value:
    return pack(weights, panels=panels, shape=(panels.size,))


@kernel(pack)
def _pack(call: Call, threads: int) -> Iterator[Step]:
    panels = call.value.attributes["panels"]
    yield Step(core().pack(panels._asdict()), panels.total, [call.out, *call.operands])
