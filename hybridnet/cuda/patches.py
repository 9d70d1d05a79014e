"""col2im. A thread gathers all that lands on one pixel, so there are no atomics."""

from collections.abc import Iterator
from typing import NamedTuple

from hybridnet.cuda.language import ZERO, Divisor, Operands, device_function, divide, int32
from hybridnet.cuda.steps import Launch, Setting, kernel
from hybridnet.cuda.window import Window
from hybridnet.plan.lowering import window_of_columns
from hybridnet.plan.views import Call
from hybridnet.primitives import patches


class Fold(NamedTuple):
    total: int
    window: Window  # Its output sizes are those of the columns.
    height: Divisor
    width: Divisor
    strides: tuple[Divisor, ...]


@device_function
def position_meeting(distance: int, stride: Divisor, count: int) -> int:
    """Return which window starts at that distance from the padded edge, or -1."""
    position, remainder = divide(int32(max(distance, 0)), stride)
    return int32(position if distance >= 0 and remainder == 0 and position < count else -1)


@device_function
def fold_value(operands: Operands, p: Fold, index: int) -> None:
    w, total = p.window, ZERO
    rows, columns = w.out_height.value, w.out_width.value
    line, x = divide(index, p.width)
    plane, y = divide(line, p.height)
    for i in range(w.kernel[0]):
        row = position_meeting(y + w.pad[0] - i * w.dilation[0], p.strides[0], rows)
        for j in range(w.kernel[1] if row >= 0 else 0):
            column = position_meeting(x + w.pad[1] - j * w.dilation[1], p.strides[1], columns)
            if column >= 0:
                tap = (plane * w.kernel[0] + i) * w.kernel[1] + j
                total += operands[1][int32((tap * rows + row) * columns + column)]
    operands[0][index] = total


@kernel(patches.from_columns)
def _from_columns(call: Call, setting: Setting) -> Iterator[Launch]:
    w = Window.of(window_of_columns(call))
    height, width, *strides = map(Divisor.of, (w.height, w.width, *w.stride))
    sizes = Fold(call.value.size, w, height, width, tuple(strides))
    yield setting.for_each(fold_value, [call.out, *call.operands], sizes)
