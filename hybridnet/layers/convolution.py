"""The layers that multiply by a matrix of weights."""

import math
from collections.abc import Sequence
from typing import Any

from hybridnet.graph import Value
from hybridnet.layers.base import SOME, GraphLayer, axis_of, register_layer
from hybridnet.layers.window import window_sizes
from hybridnet.primitives.convolution import convolve, deconvolve, multiply_transposed
from hybridnet.primitives.declaring import require
from hybridnet.primitives.movement import channels_first, channels_last, permute, reshape
from hybridnet.tensor import Shape


class _Weighted(GraphLayer):
    def add_weights_and_bias(self, shape: Shape) -> None:
        self.check(self.param.num_output, "num_output must be set, and above 0.")
        self.add_weight(shape, self.param.weight_filler)
        if self.param.bias_term:
            self.add_weight((self.param.num_output,), self.param.bias_filler)

    @property
    def bias(self) -> Value | None:
        return self.weights[1] if self.param.bias_term else None


@register_layer("Convolution", "DepthwiseConvolution")
class Convolution(_Weighted):
    """Slides learned filters over each bottom."""

    param_field = "convolution_param"
    bottom_counts = top_counts = SOME

    def setup(self, bottom: Sequence[Shape]) -> None:
        param, shape = self.param, bottom[0]
        self.check(len(bottom) == len(self.top_names), "it needs one top for each bottom.")
        self._axis, self._rank = axis_of(shape, param.axis), len(shape)
        channels, axes = shape[self._axis], len(shape) - self._axis - 1
        self.check(axes <= 2, f"convolution over {axes} spatial axes is not supported.")
        groups = self.group_count(channels)
        self.check(
            groups and channels % groups == param.num_output % groups == 0,
            f"group {groups} must divide {channels} channels and {param.num_output} outputs.",
        )
        pad = _as_pair(window_sizes(param, "pad", axes, 0), 0)
        self._window: dict[str, Any] = {
            "stride": _as_pair(window_sizes(param, "stride", axes, 1), 1),
            "dilation": _as_pair(window_sizes(param, "dilation", axes, 1), 1),
            "pad": (*pad, *pad),
            "groups": groups,
        }
        first, second = self.weight_axes(channels)
        kernel = window_sizes(param, "kernel_size", axes, None)
        self.add_weights_and_bias((first, second // groups, *kernel))

    def group_count(self, channels: int) -> int:
        return int(self.param.group)

    def weight_axes(self, channels: int) -> tuple[int, int]:
        return self.param.num_output, channels

    def slide(self, images: Value, weights: Value) -> Value:
        return convolve(images, weights, self.bias, **self._window)

    def forward(self, bottom: Sequence[Value]) -> list[Value]:
        weights = self.weights[0]
        weights = reshape(weights, (*weights.shape[:2], *_as_pair(weights.shape[2:], 1)))
        tops = []
        for x in bottom:
            require(len(x.shape) == self._rank, f"it takes {self._rank} axes, not {x.shape}.")
            batch, (channels, *size) = x.shape[: self._axis], x.shape[self._axis :]
            images = reshape(x, (math.prod(batch), channels, *_as_pair(size, 1)))
            y = channels_first(self.slide(channels_last(images), weights))
            tops.append(reshape(y, (*batch, y.shape[1], *y.shape[4 - len(size) :])))
        return tops


def _as_pair(sizes: Sequence[int], neutral: int) -> tuple[int, ...]:
    """A line is an image of one row."""
    return (neutral,) * (2 - len(sizes)) + tuple(sizes)


@register_layer("ConvolutionDepthwise")
class ConvolutionDepthwise(Convolution):
    """Convolves each channel alone, whatever ``group`` says."""

    def group_count(self, channels: int) -> int:
        self.param.num_output = self.param.num_output or channels
        return channels


@register_layer("Deconvolution")
class Deconvolution(Convolution):
    """The transpose of Convolution: each input value stamps the filters onto the output."""

    def weight_axes(self, channels: int) -> tuple[int, int]:
        return channels, self.param.num_output

    def slide(self, images: Value, weights: Value) -> Value:
        return deconvolve(images, weights, self.bias, **self._window)


@register_layer("InnerProduct")
class InnerProduct(_Weighted):
    """A dense layer over all the axes from ``axis`` on."""

    param_field = "inner_product_param"

    def setup(self, bottom: Sequence[Shape]) -> None:
        shape = self.param.num_output, math.prod(bottom[0][axis_of(bottom[0], self.param.axis) :])
        self.add_weights_and_bias(shape[::-1] if self.param.transpose else shape)

    def forward(self, bottom: Sequence[Value]) -> Value:
        (x,), weights = bottom, self.weights[0]
        if self.param.transpose:
            weights = permute(weights, (1, 0))
        axis = axis_of(x.shape, self.param.axis)
        inputs = math.prod(x.shape[axis:])
        require(
            weights.shape[1:] == (inputs,),
            f"its weights, {weights.shape}, take {math.prod(weights.shape[1:])} values a sample, "
            f"but its bottom, {x.shape}, has {inputs}.",
        )
        return multiply_transposed(reshape(x, (*x.shape[:axis], inputs)), weights, self.bias)
