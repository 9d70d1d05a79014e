"""The layers that multiply by a matrix of weights, and their relatives."""

import math
from collections.abc import Sequence

from hybridnet.graph import Value
from hybridnet.layers.base import NONE, SOME, GraphLayer, axis_of
from hybridnet.layers.registry import register_layer
from hybridnet.layers.window import sliding_of
from hybridnet.primitives.convolution import multiply_transposed
from hybridnet.primitives.declaring import require
from hybridnet.primitives.elementwise import scale_shift
from hybridnet.primitives.indexing import gathered
from hybridnet.primitives.movement import along, permute, reshape, unpermute
from hybridnet.primitives.volumes import convolve_nd, deconvolve_nd, to_columns_nd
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
    ignores_sizes = True

    def setup(self, bottom: Sequence[Shape]) -> None:
        param, shape = self.param, bottom[0]
        self.check(len(bottom) == len(self.top_names), "it needs one top for each bottom.")
        self._axis, self._rank = axis_of(shape, param.axis), len(shape)
        channels = shape[self._axis]
        groups = self._groups = self.group_count(channels)
        self.check(
            groups and channels % groups == param.num_output % groups == 0,
            f"group {groups} must divide {channels} channels and {param.num_output} outputs.",
        )
        self._window = sliding_of(param, len(shape) - self._axis - 1)
        first, second = self.weight_axes(channels)
        self.add_weights_and_bias((first, second // groups, *self._window.kernel))

    def group_count(self, channels: int) -> int:
        return int(self.param.group)

    def weight_axes(self, channels: int) -> tuple[int, int]:
        return self.param.num_output, channels

    def slide(self, x: Value) -> Value:
        x = self._window.overhung(x, 1)
        return convolve_nd(x, self.weights[0], self.bias, self._window, self._groups)

    def forward(self, bottom: Sequence[Value]) -> list[Value]:
        tops, channels_last = [], (0, *range(2, self._rank - self._axis + 1), 1)
        for x in bottom:
            require(len(x.shape) == self._rank, f"it takes {self._rank} axes, not {x.shape}.")
            batch = x.shape[: self._axis]
            x = permute(reshape(x, (math.prod(batch), *x.shape[self._axis :])), channels_last)
            y = unpermute(self.slide(x), channels_last)
            tops.append(reshape(y, (*batch, *y.shape[1:])))
        return tops


@register_layer("ConvolutionDepthwise")
class ConvolutionDepthwise(Convolution):
    """Convolves each channel alone, whatever ``group`` says."""

    def group_count(self, channels: int) -> int:
        self.param.num_output = self.param.num_output or channels
        return channels


@register_layer("Deconvolution")
class Deconvolution(Convolution):
    """The transpose of Convolution: each input value stamps the filters onto the output."""

    ignores_sizes = False

    def slide(self, x: Value) -> Value:
        return deconvolve_nd(x, self.weights[0], self.bias, self._window, self._groups)

    def weight_axes(self, channels: int) -> tuple[int, int]:
        return channels, self.param.num_output


@register_layer("Im2col")
class Im2col(GraphLayer):
    """Lays each window out along the channels."""

    param_field = "convolution_param"

    def forward(self, bottom: Sequence[Value]) -> Value:
        (x,), axis = bottom, axis_of(bottom[0].shape, self.param.axis)
        images = reshape(x, (math.prod(x.shape[:axis]), *x.shape[axis:]))
        window = sliding_of(self.param, len(x.shape) - axis - 1)
        y = to_columns_nd(window.overhung(images, 2), window)
        return reshape(y, (*x.shape[:axis], *y.shape[1:]))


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


@register_layer("Embed")
class Embed(_Weighted):
    """A dense layer for one-hot inputs, which are given as indices."""

    param_field = "embed_param"
    passive_bottoms = (0,)

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.check(self.param.input_dim, "input_dim must be set, and above 0.")
        self.add_weights_and_bias((self.param.input_dim, self.param.num_output))

    def forward(self, bottom: Sequence[Value]) -> Value:
        y = gathered(self.weights[0], reshape(bottom[0], (bottom[0].size, 1)), axis=0)
        y = y if self.bias is None else scale_shift(y, 1, along(self.bias, y, 1))
        return reshape(y, (*bottom[0].shape, y.shape[1]))


@register_layer("Parameter")
class Parameter(GraphLayer):
    """Its top is a blob of weights."""

    param_field = "parameter_param"
    bottom_counts = NONE

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.add_weight(tuple(self.param.shape.dim))

    def forward(self, bottom: Sequence[Value]) -> Value:
        return self.weights[0]
