"""Layers that standardise values by their mean and variance."""

from collections.abc import Sequence
from typing import NamedTuple

from hybridnet.formats import schema
from hybridnet.graph import Value
from hybridnet.layers.base import Diffs, Gradients, GraphLayer, axis_of
from hybridnet.layers.registry import register_layer
from hybridnet.primitives.elementwise import (
    divide_no_nan,
    power,
    scale_shift,
    standardised,
    subtract,
)
from hybridnet.primitives.movement import along, reshape
from hybridnet.primitives.reduction import mean_over
from hybridnet.tensor import Shape


class Moments(NamedTuple):
    mean: Value
    variance: Value

    @classmethod
    def of(cls, x: Value, axes: Sequence[int]) -> "Moments":
        mean = mean_over(x, axes)
        centred = scale_shift(x, 1, scale_shift(mean, -1))
        return cls(mean, mean_over(scale_shift(centred, centred), axes))

    @classmethod
    def of_channels(cls, x: Value) -> "Moments":
        return cls.of(x, [axis for axis in range(len(x.shape)) if axis != 1])


def inverse_deviation(variance: Value, eps: float) -> Value:
    return power(scale_shift(variance, shift=eps), exponent=-0.5)


def by_channel(factor: Value, x: Value) -> Value:
    return along(reshape(factor, (factor.size,)), x, 1) if len(x.shape) > 1 else factor


def _by_stored(x: Value, mean: Value, variance: Value, eps: float) -> Value:
    scale = inverse_deviation(variance, eps)
    shift = scale_shift(scale_shift(mean, -1), scale)
    return scale_shift(x, by_channel(scale, x), by_channel(shift, x))


def _running(old: Value, keep: float, new: Value, weight: float) -> Value:
    return scale_shift(reshape(new, old.shape), weight, scale_shift(old, keep))


class _WithStatistics(GraphLayer):
    fixed_blobs = slice(0)  # No gradient reaches these.

    def backward(self, bottom: Sequence[Value], top: Sequence[Value], diffs: Diffs) -> Gradients:
        fixed = self.weights[self.fixed_blobs]
        return {x: dx for x, dx in super().backward(bottom, top, diffs).items() if x not in fixed}


@register_layer("BatchNorm")
class BatchNorm(_WithStatistics):
    """Standardises each channel. Its blobs are sums of means and variances, and their count."""

    param_field = "batch_norm_param"
    fixed_blobs = slice(3)
    ignores_sizes = True

    def setup(self, bottom: Sequence[Shape]) -> None:
        channels = bottom[0][1:2] or (1,)
        for shape in (channels, channels, (1,)):
            self.add_weight(shape)
        self.spec.param.extend([schema.ParamSpec()] * (3 - len(self.spec.param)))
        for blob_spec in self.spec.param:
            blob_spec.lr_mult = 0
        is_set = self.param.HasField("use_global_stats")
        if not (self.param.use_global_stats if is_set else self.phase == schema.TEST):
            self.state = self.blobs

    def forward(self, bottom: Sequence[Value]) -> Value | list[Value]:
        x, eps, keep = bottom[0], self.param.eps, self.param.moving_average_fraction
        if not self.state:
            means, variances, count = self.weights
            return _by_stored(x, divide_no_nan(means, count), divide_no_nan(variances, count), eps)
        (means, variances, count), batch = bottom[1:], Moments.of_channels(x)
        samples = x.size // max(means.size, 1)
        return [
            standardised(x, batch.mean, inverse_deviation(batch.variance, eps)),
            _running(means, keep, batch.mean, 1),
            _running(
                variances, keep, batch.variance, samples / (samples - 1) if samples > 1 else 1
            ),
            scale_shift(count, keep, 1),
        ]


@register_layer("BN")
class BN(_WithStatistics):
    """BatchNorm with a scale and a shift: PSPNet's, with running statistics, or SegNet's."""

    param_field = "bn_param"

    def setup(self, bottom: Sequence[Shape]) -> None:
        given = {field.name for field, _ in self.param.ListFields()}
        segnet = given & {"scale_filler", "shift_filler", "bn_mode"}
        self.check(
            segnet in (given, set()), "bn_param mixes the fields of SegNet's and PSPNet's BN."
        )
        blob_count = len(self.spec.blobs) or len(self.spec.param)
        self._is_segnet = bool(segnet) or (not given and blob_count == 2)
        shape = (1, bottom[0][axis_of(bottom[0], 1)], 1, 1)
        scale, shift = ("scale", "shift") if self._is_segnet else ("slope", "bias")
        self.add_weight(shape, self.filler_or(f"{scale}_filler", 1.0))
        self.add_weight(shape, self.filler_or(f"{shift}_filler", 0.0))
        if not self._is_segnet:
            self.add_weight(shape)
            self.add_weight(shape, float(self.param.frozen))
            self.fixed_blobs = slice(0 if self.param.frozen else 2, 4)
            if self.phase == schema.TRAIN and not self.param.frozen:
                self.state = self.blobs[2:]

    def forward(self, bottom: Sequence[Value]) -> list[Value]:
        (x, *old), (scale, shift, *stored), param = bottom, self.weights, self.param
        updated = []
        if self.state or (self._is_segnet and param.bn_mode == param.LEARN):
            batch, eps = Moments.of_channels(x), 1e-9 if self._is_segnet else param.eps
            x = standardised(x, batch.mean, inverse_deviation(batch.variance, eps))
            pairs = zip(old, batch, strict=False)
            updated = [_running(a, param.momentum, b, 1 - param.momentum) for a, b in pairs]
        elif stored:
            x = _by_stored(x, stored[0], stored[1], param.eps)
        return [scale_shift(x, by_channel(scale, x), by_channel(shift, x)), *updated]


@register_layer("MVN")
class MVN(GraphLayer):
    """Standardises each channel of each sample, or each sample."""

    param_field = "mvn_param"

    def forward(self, bottom: Sequence[Value]) -> Value:
        (x,), param = bottom, self.param
        x = reshape(x, (*x.shape, *[1] * (4 - len(x.shape))))  # As in Caffe, its top is an image.
        moments = Moments.of(x, range(1 if param.across_channels else 2, len(x.shape)))
        if not param.normalize_variance:
            return subtract(x, moments.mean)
        deviation = scale_shift(power(moments.variance, exponent=0.5), shift=param.eps)
        return standardised(x, moments.mean, power(deviation, exponent=-1))
