"""Describing a walk over strided operands to ``walk.pxi``."""

import math
from collections.abc import Sequence

from hybridnet.cpu.steps import core
from hybridnet.errors import ShapeError
from hybridnet.graph import Strides
from hybridnet.plan.lowering import merged_axes
from hybridnet.plan.views import View
from hybridnet.rounding import ceil_div, round_up

ITEM_VALUES = 8192  # Enough to dwarf the cost of taking an item, and few enough for L1.

Axis = tuple[int, int, Strides]  # Size, how much of it an item covers, and each operand's stride.


def walk(
    out: View,
    operands: Sequence[View | None],
    item_values: int = ITEM_VALUES,
    in_planes: bool = False,
) -> tuple[list[Axis], int]:
    """Return the axes, innermost first, and the item count."""
    axes = merged_axes(out, operands)
    axes += [(1, (0,) * (1 + len(operands)))] * (2 - len(axes))
    if len(axes) > core().walk_axes:
        raise ShapeError(f"Cannot rearrange more than {core().walk_axes} axes of {out.shape}.")

    # If an input is contiguous along some outer axis instead, that axis becomes the rows.
    transposed = [i for i, (_, steps) in enumerate(axes) if i > 0 and steps[-1] == 1]
    most_columns = item_values
    if transposed and axes[0][1][-1] > 1:
        axes.insert(1, axes.pop(transposed[0]))
        most_columns //= min(axes[1][0], 64)
    elif axes[0][0] * axes[1][0] < (
        32 if in_planes else item_values // 16
    ):  # Take the longest axis.
        axes.insert(1, axes.pop(max(range(1, len(axes)), key=lambda i: axes[i][0])))
    columns = min(axes[0][0], round_up(most_columns, 16))
    rows = item_values // columns
    blocks = [columns, rows if rows < 16 else round_up(rows, 16), *[1] * (len(axes) - 2)]
    if in_planes and len(axes) > 2:
        blocks[2] = max(rows // axes[1][0], 1)
    walked = [(size, block, steps) for (size, steps), block in zip(axes, blocks, strict=True)]
    return walked, math.prod(ceil_div(size, block) for size, block, _ in walked)
