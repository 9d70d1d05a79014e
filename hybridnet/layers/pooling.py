"""Pooling layers."""

import math
from collections.abc import Sequence
from typing import Any

from hybridnet.formats import schema
from hybridnet.graph import Value
from hybridnet.layers.base import TWO, GraphLayer
from hybridnet.layers.registry import register_layer
from hybridnet.layers.window import window_sizes
from hybridnet.primitives.declaring import require
from hybridnet.primitives.elementwise import divide, divide_no_nan, log, scale_shift
from hybridnet.primitives.indexing import gathered
from hybridnet.primitives.movement import (
    channels_first,
    channels_last,
    concat,
    pad,
    permute,
    reshape,
)
from hybridnet.primitives.patches import Window, windows
from hybridnet.primitives.pooling import Rounding, pool, pool_positions
from hybridnet.primitives.reduction import mean_over, top_k
from hybridnet.primitives.regions import roi_pool
from hybridnet.rounding import ceil_div
from hybridnet.tensor import Shape


def _window(kernel: Shape, stride: Shape, pads: Shape, rounds_up: bool) -> dict[str, Any]:
    size = Rounding.UP if rounds_up else Rounding.DOWN
    return {"kernel": kernel, "stride": stride, "pad": 2 * pads, "size": size}


class _Pooling(GraphLayer):
    def check_window(self, kernel: Shape, pads: Shape) -> None:
        fits = all(margin < side for margin, side in zip(pads, kernel, strict=True))
        require(fits, f"its pad {pads} must be less than its kernel {kernel}.")
        is_stochastic = self.param.pool == self.param.STOCHASTIC
        require(not (is_stochastic and any(pads)), f"STOCHASTIC pooling cannot pad by {pads}.")

    def pooled(self, x: Value, window: dict[str, Any]) -> Value:
        def plain(x: Value, average: bool) -> Value:
            return channels_first(pool(channels_last(x), **window, average=average))

        if (
            self.param.pool == self.param.AVE
            and window["kernel"] == x.shape[2:]
            and not any(window["pad"])
        ):
            return mean_over(x, (2, 3))  # This suits either order of the axes.
        if self.param.pool != self.param.STOCHASTIC:
            return plain(x, self.param.pool == self.param.AVE)
        if self.phase == schema.TEST:  # The mean of what training would draw.
            return divide_no_nan(plain(scale_shift(x, x), True), plain(x, True))
        return self._drawn(x, plain(x, True).shape, window["kernel"], window["stride"])

    def _drawn(self, x: Value, shape: Shape, kernel: Any, stride: Any) -> Value:
        """Draw in proportion to the values: the first of several exponential clocks to ring."""
        ends = ((shape[2 + i] - 1) * stride[i] + kernel[i] - x.shape[2 + i] for i in (0, 1))
        x = pad(x, {axis: (0, max(end, 0)) for axis, end in enumerate(ends, 2)})
        cells = windows(x, window=Window(kernel, stride, (0, 0), (1, 1)))
        cells = reshape(cells, (*shape[:2], math.prod(kernel), *shape[2:]))
        rates = divide(cells, scale_shift(log(self.noise(cells.shape)), -1))
        return reshape(gathered(cells, top_k(rates, axis=2, count=1), axis=2), shape)


@register_layer("Pooling")
class Pooling(_Pooling):
    """The maximum, mean or a random one of each window. A second top locates the maxima."""

    param_field = "pooling_param"
    top_counts = range(1, 3)

    def setup(self, bottom: Sequence[Shape]) -> None:
        param: schema.Message = self.param
        self.check(len(self.top_names) == 1 or param.pool == param.MAX, "only MAX gives a mask.")
        self._stride = window_sizes(param, "stride", 2, 1)
        self._pad = window_sizes(param, "pad", 2, 0)
        if param.global_pooling:
            is_plain = self._stride == (1, 1) and self._pad == (0, 0)
            has_kernel = any(map(param.HasField, ("kernel_size", "kernel_h", "kernel_w")))
            self.check(
                is_plain and not has_kernel, "global_pooling takes no kernel, stride or pad."
            )
        else:
            self._kernel = window_sizes(param, "kernel_size", 2, None)
            self.check_window(self._kernel, self._pad)
            self.ignores_sizes = param.pool == param.MAX

    def forward(self, bottom: Sequence[Value]) -> list[Value]:
        x, param = bottom[0], self.param
        kernel = channels_last(x).shape[1:3]
        kernel = kernel if param.global_pooling else self._kernel
        rounds_up = param.ceil_mode and param.round_mode == param.CEIL
        window = _window(kernel, self._stride, self._pad, rounds_up)
        tops = [self.pooled(x, window)]
        if len(self.top_names) == 2:
            tops.append(channels_first(pool_positions(channels_last(x), **window)))
        return tops


@register_layer("SPP")
class SPP(_Pooling):
    """Pools into grids of 1, 4, 16, ... bins, and joins them."""

    param_field = "spp_param"

    def forward(self, bottom: Sequence[Value]) -> Value:
        (x,), height = bottom, self.param.pyramid_height
        self.check(height, "pyramid_height must be set, and above 0.")
        size, levels = channels_last(x).shape[1:3], []
        for bins in (2**level for level in range(height)):
            kernel = tuple(ceil_div(length, bins) for length in size)
            pads = tuple((side * bins - n + 1) // 2 for side, n in zip(kernel, size, strict=True))
            self.check_window(kernel, pads)
            levels.append(self.pooled(x, _window(kernel, kernel, pads, True)))
        if height == 1:
            return levels[0]
        return concat([reshape(y, (y.shape[0], math.prod(y.shape[1:]))) for y in levels], 1)


class _RegionPooling(GraphLayer):
    bottom_counts = TWO
    passive_bottoms = (1,)

    def binned(self, x: Value, regions: Value, size: Shape, position_sensitive: bool) -> Value:
        regions = reshape(regions, (*regions.shape[:1], math.prod(regions.shape[1:])))
        grid = {"size": size, "scale": self.param.spatial_scale}
        return channels_first(roi_pool(x, regions, **grid, position_sensitive=position_sensitive))


@register_layer("ROIPooling")
class ROIPooling(_RegionPooling):
    """Max-pools each region of the second bottom into a grid of fixed size."""

    param_field = "roi_pooling_param"

    def forward(self, bottom: Sequence[Value]) -> Value:
        size = self.param.pooled_h, self.param.pooled_w
        return self.binned(channels_last(bottom[0]), bottom[1], size, False)


@register_layer("PSROIPooling")
class PSROIPooling(_RegionPooling):
    """Averages each region into a grid, each bin of which has channels of its own."""

    param_field = "psroi_pooling_param"

    def forward(self, bottom: Sequence[Value]) -> Value:
        x, outputs, side = bottom[0], self.param.output_dim, self.param.group_size
        self.check(min(outputs, side) > 0, "output_dim and group_size must be set, and above 0.")
        batch, height, width, channels = shape = channels_last(x).shape
        require(
            channels == outputs * side**2, f"it takes {outputs * side**2} channels, not {channels}."
        )
        by_bin = permute(reshape(x, (batch, outputs, side**2, height, width)), (0, 3, 4, 2, 1))
        return self.binned(reshape(by_bin, shape), bottom[1], (side, side), True)
