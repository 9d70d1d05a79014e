"""Layers that change the size of images."""

import math
from collections.abc import Sequence

import numpy as np

from hybridnet.graph import Value
from hybridnet.layers.base import Diffs, Gradients, GraphLayer, require_one_shape
from hybridnet.layers.registry import register_layer
from hybridnet.primitives.declaring import check_countable, require
from hybridnet.primitives.elementwise import scale_shift
from hybridnet.primitives.indexing import Taps, resampled, scattered
from hybridnet.primitives.movement import broadcast, channels_first, channels_last, reshape
from hybridnet.primitives.pooling import pool
from hybridnet.tensor import Shape


def repeat_pixels(x: Value, down: int, across: int) -> Value:
    batch, height, width, channels = (x := channels_last(x)).shape
    x = reshape(x, (batch, height, 1, width, 1, channels))
    x = broadcast(x, (batch, height, down, width, across, channels))
    return channels_first(reshape(x, (batch, height * down, width * across, channels)))


@register_layer("Upsample")
class Upsample(GraphLayer):
    """Repeats each pixel, as Darknet does; or, given a mask, undoes max pooling as SegNet does."""

    param_field = "upsample_param"
    bottom_counts = range(1, 3)
    passive_bottoms = (1,)

    def forward(self, bottom: Sequence[Value]) -> Value:
        channels_last(bottom[0])  # It must be images.
        return self._unpooled(*bottom) if bottom[1:] else self._repeated(bottom[0])

    def backward(self, bottom: Sequence[Value], top: Sequence[Value], diffs: Diffs) -> Gradients:
        if bottom[1:] or diffs[0] is None or not bottom[0].size:
            return super().backward(bottom, top, diffs)
        side, size = (self.param.scale,) * 2, bottom[0].shape[2:]  # One pass where sums take two.
        means = pool(
            channels_last(diffs[0]), kernel=side, stride=side, pad=(0,) * 4, size=size, average=True
        )
        return {bottom[0]: channels_first(scale_shift(means, math.prod(side)))}

    def _repeated(self, x: Value) -> Value:
        scale = self.param.scale
        self.check(scale, "scale must be 1 or more.")
        others = [field.name for field, _ in self.param.ListFields() if field.name != "scale"]
        self.check(not others, f"{', '.join(others)} need a second bottom, the pooling mask.")
        return repeat_pixels(x, scale, scale)

    def _unpooled(self, x: Value, mask: Value) -> Value:
        require_one_shape([x, mask])
        size = self._side("h", x.shape[2]), self._side("w", x.shape[3])
        require(min(size) > 0, f"it would give images of {size[0]}x{size[1]}.")
        planes = (*x.shape[:2], math.prod(x.shape[2:]))
        y = scattered(
            reshape(x, planes), reshape(mask, planes), axis=2, size=math.prod(size), adds=False
        )
        return reshape(y, (*x.shape[:2], *size))

    def _side(self, side: str, length: int) -> int:
        given = {field.name: int(value) for field, value in self.param.ListFields()}
        scale = given.get(f"scale_{side}", given.get("scale", 2))
        return given.get(f"upsample_{side}", length * scale - given.get(f"pad_out_{side}", 0))


@register_layer("Interp")
class Interp(GraphLayer):
    """Bilinear resizing with aligned corners."""

    param_field = "interp_param"

    def forward(self, bottom: Sequence[Value]) -> Value:
        x, param = channels_last(bottom[0]), self.param
        self.check(max(param.pad_beg, param.pad_end) <= 0, "pad_beg and pad_end can only crop.")
        kept = [range(length)[-param.pad_beg : length + param.pad_end] for length in x.shape[1:3]]
        size = self._size(tuple(map(len, kept)))
        require(all(kept) and min(size) > 0, f"cannot resize {x.shape[1:3]} to {size}.")
        check_countable(max(size))
        # The pass along the rows, whose runs are shorter, gets the smaller image.
        for i in (1, 0) if size[0] > len(kept[0]) else (0, 1):
            x = resampled(x, axis=1 + i, taps=_linear_taps(x.shape[1 + i], kept[i], size[i]))
        return channels_first(x)

    def _size(self, size: Shape) -> Shape:
        param = self.param
        shrinks, zooms = param.HasField("shrink_factor"), param.HasField("zoom_factor")
        if shrinks == zooms and param.HasField("height") and param.HasField("width"):
            return param.height, param.width
        self.check(shrinks or zooms, "it needs height and width, zoom_factor or shrink_factor.")
        self.check(min(param.shrink_factor, param.zoom_factor) > 0, "a factor must be 1 or more.")
        return tuple((n - 1) // param.shrink_factor * param.zoom_factor + 1 for n in size)


def _linear_taps(length: int, kept: range, size: int) -> Taps:
    places = np.linspace(kept[0], kept[-1], size)
    below, beyond = np.divmod(places, 1)
    sources = np.stack([below, np.minimum(below + 1, kept[-1])], 1)
    return Taps(length, sources, np.stack([1 - beyond, beyond], 1))
