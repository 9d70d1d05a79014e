"""Pooling layers."""

import math
from collections.abc import Sequence

from hybridnet.formats import schema
from hybridnet.graph import Value
from hybridnet.layers.base import TWO, GraphLayer, register_layer
from hybridnet.layers.window import window_sizes
from hybridnet.primitives.movement import channels_first, channels_last, reshape
from hybridnet.primitives.pooling import pool, roi_pool
from hybridnet.tensor import Shape


@register_layer("Pooling")
class Pooling(GraphLayer):
    """The maximum or the mean of each window."""

    param_field = "pooling_param"

    def setup(self, bottom: Sequence[Shape]) -> None:
        param: schema.Message = self.param
        self.check(param.pool != param.STOCHASTIC, "STOCHASTIC pooling is not supported.")
        self._stride = window_sizes(param, "stride", 2, 1)
        self._pad = window_sizes(param, "pad", 2, 0)
        if param.global_pooling:
            is_plain = self._stride == (1, 1) and self._pad == (0, 0)
            self.check(is_plain, "global_pooling takes no stride or pad.")
        else:
            self._kernel = window_sizes(param, "kernel_size", 2, None)
            fits = all(pad < size for pad, size in zip(self._pad, self._kernel, strict=True))
            self.check(fits, f"its pad {self._pad} must be less than its kernel {self._kernel}.")

    def forward(self, bottom: Sequence[Value]) -> Value:
        x = channels_last(bottom[0])
        kernel = x.shape[1:3] if self.param.global_pooling else self._kernel
        size = tuple(self._windows(x.shape[1 + axis], kernel[axis], axis) for axis in (0, 1))
        average = self.param.pool == self.param.AVE
        pads = (*self._pad, *self._pad)
        return channels_first(
            pool(x, kernel=kernel, stride=self._stride, pad=pads, size=size, average=average)
        )

    def _windows(self, length: int, kernel: int, axis: int) -> int:
        stride, pad = self._stride[axis], self._pad[axis]
        rounds_up = self.param.ceil_mode and self.param.round_mode == self.param.CEIL
        steps = (length + 2 * pad - kernel) / stride
        last = math.ceil(steps) if rounds_up else math.floor(steps)
        # Caffe drops a window that starts past the input, but only if either axis has a pad.
        return last if any(self._pad) and last * stride >= length + pad else last + 1


@register_layer("ROIPooling")
class ROIPooling(GraphLayer):
    """Max-pools each region of the second bottom into a grid of fixed size."""

    param_field = "roi_pooling_param"
    bottom_counts = TWO

    def forward(self, bottom: Sequence[Value]) -> Value:
        x, regions = bottom
        regions = reshape(regions, (*regions.shape[:1], math.prod(regions.shape[1:])))
        size = self.param.pooled_h, self.param.pooled_w
        return channels_first(
            roi_pool(channels_last(x), regions, size=size, scale=self.param.spatial_scale)
        )
