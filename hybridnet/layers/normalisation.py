"""Layers that rescale values by those near them."""

from collections.abc import Sequence

from hybridnet.graph import Value
from hybridnet.layers.base import GraphLayer, axis_of
from hybridnet.layers.registry import register_layer
from hybridnet.primitives.elementwise import power, scale_shift
from hybridnet.primitives.movement import along, channels_first, channels_last, reshape
from hybridnet.primitives.pooling import pool
from hybridnet.primitives.reduction import lrn, softmax, sum_over
from hybridnet.tensor import Shape


@register_layer("LRN")
class LRN(GraphLayer):
    """Divides each value by a power of the mean square of its neighbours."""

    param_field = "lrn_param"
    ignores_sizes = True

    def forward(self, bottom: Sequence[Value]) -> Value:
        x, param, side = channels_last(bottom[0]), self.param, self.param.local_size
        self.check(side % 2, f"local_size must be odd, not {side}.")
        if param.norm_region == param.ACROSS_CHANNELS:
            y = lrn(x, window=side, alpha=param.alpha / side, beta=param.beta, k=param.k)
        else:  # Caffe ignores k here.
            window = {"kernel": (side, side), "stride": (1, 1), "pad": (side // 2,) * 4}
            mean = pool(scale_shift(x, x), **window, size=x.shape[1:3], average=True)
            y = scale_shift(x, power(scale_shift(mean, param.alpha, 1), exponent=-param.beta))
        return channels_first(y)


@register_layer("Normalize")
class Normalize(GraphLayer):
    """SSD's L2 normalisation of each pixel or each sample, followed by a learned scale."""

    param_field = "norm_param"

    def setup(self, bottom: Sequence[Shape]) -> None:
        channels = bottom[0][axis_of(bottom[0], 1)]
        shape = (1 if self.param.channel_shared else channels,)
        self.add_weight(shape, self.filler_or("scale_filler", 1.0))

    def forward(self, bottom: Sequence[Value]) -> Value:
        (x,) = bottom
        axes = range(1, len(x.shape)) if self.param.across_spatial else [axis_of(x.shape, 1)]
        inverse = power(
            scale_shift(sum_over(scale_shift(x, x), axes), 1, self.param.eps), exponent=-0.5
        )
        scale = reshape(self.weights[0], ()) if self.param.channel_shared else self.weights[0]
        return scale_shift(scale_shift(x, inverse), along(scale, x, 1))


@register_layer("Softmax")
class Softmax(GraphLayer):
    """Turns scores along ``axis`` into probabilities."""

    param_field = "softmax_param"
    ignores_sizes = True

    def forward(self, bottom: Sequence[Value]) -> Value:
        return softmax(bottom[0], axis=axis_of(bottom[0].shape, self.param.axis))
