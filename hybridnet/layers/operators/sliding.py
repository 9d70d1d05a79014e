"""Where the window of a convolution or of a pooling operator goes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.layers.operators.declaring import choice
from hybridnet.limits import check_table
from hybridnet.primitives.declaring import check_span, require
from hybridnet.rounding import ceil_div

Sizes = Sequence[int] | None


class Side(NamedTuple):
    """One spatial axis."""

    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def padded_by(self, total: int, auto_pad: str) -> "Side":
        total = max(total, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)

    def taps(self, rounds_up: bool) -> Array:
        """Return the place of each tap of each window. Padding is below 0 or past the length."""
        room = self.before + self.length + self.after - self.reach
        last = ceil_div(room, self.stride) if rounds_up else room // self.stride
        if rounds_up and last * self.stride >= self.before + self.length:
            last -= 1  # That window would start past the input.
        require(last >= 0, f"a side of {self.length} is too small for a window of {self.reach}.")
        check_table((last + 1) * self.kernel, "windows")
        starts = np.arange(last + 1) * self.stride - self.before
        return np.asarray(starts[:, None] + np.arange(self.kernel) * self.dilation)


def given_sides(
    x: Value, kernel: Sequence[int], strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str
) -> list[Side]:
    choice("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    count = len(kernel)
    strides, dilations = strides or [1] * count, dilations or [1] * count
    pads = pads or [0] * 2 * count
    require(auto_pad == "NOTSET" or not any(pads), "it has both pads and auto_pad.")
    require(len(x.shape) == count + 2 > 2, f"a kernel of {kernel} does not suit {x.shape}.")
    require(min(*kernel, *strides, *dilations) > 0, "sizes and strides must be positive.")
    require(min(pads) >= 0, f"the padding {pads} is negative.")
    axes = zip(x.shape[2:], kernel, strides, dilations, pads[:count], pads[count:], strict=True)
    sides = [Side(*sizes) for sizes in axes]
    check_span(x.shape[2:], *map(tuple, (kernel, strides, pads, dilations)))
    return sides


def sliding_sides(
    x: Value, kernel: Sequence[int], strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str
) -> list[Side]:
    """SAME pads for one window at each stride."""
    sides = given_sides(x, kernel, strides, dilations, pads, auto_pad)
    if auto_pad.startswith("SAME"):
        return [s.padded_by(s.reach - 1 - (s.length - 1) % s.stride, auto_pad) for s in sides]
    return sides


def plane_window(sides: Sequence[Side]) -> dict[str, tuple[int, ...]]:
    """The attributes that ops on images share."""
    down, across = sides
    pad = (down.before, across.before, down.after, across.after)
    return {"stride": (down.stride, across.stride), "pad": pad}
