"""The parameters that every sliding-window kernel takes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hybridnet.cuda.language import Divisor, device_function, divide, int32, is_within
from hybridnet.primitives.convolution import Pads, Pair


class Window(NamedTuple):
    """A window sliding over (batch, height, width, channels)."""

    batch: int
    height: int
    width: int
    channels: int
    out_height: Divisor
    out_width: Divisor
    out_channels: Divisor
    out_pitch: int
    kernel: Pair
    stride: Pair
    dilation: Pair
    pad: Pads

    @classmethod
    def of(cls, sizes: Mapping[str, Any]) -> "Window":
        divisors = {x: Divisor.of(sizes[x]) for x in ("out_height", "out_width", "out_channels")}
        return cls(**{**sizes, **divisors})


@device_function
def corner_of(w: Window, pixel: int) -> tuple[int, int, int]:
    """Return an output pixel's image, and the top and left of its window."""
    line, column = divide(pixel, w.out_width)
    image, row = divide(line, w.out_height)
    return image, int32(row * w.stride[0] - w.pad[0]), int32(column * w.stride[1] - w.pad[1])


@device_function
def is_inside(w: Window, y: int, x: int) -> bool:
    return is_within(y, w.height) & is_within(x, w.width)


@device_function
def offset_of(w: Window, image: int, y: int, x: int, channel: int) -> int:
    return int32(((image * w.height + y) * w.width + x) * w.channels + channel)
