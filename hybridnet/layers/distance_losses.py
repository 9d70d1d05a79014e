"""Losses of the difference between two blobs."""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence

from hybridnet.graph import Value
from hybridnet.layers.base import THREE, TWO, Diffs, Gradients, GraphLayer, axis_of
from hybridnet.layers.registry import register_layer
from hybridnet.primitives.declaring import require
from hybridnet.primitives.elementwise import (
    clamp,
    divide,
    is_above,
    power,
    scale_shift,
    subtract,
    where_between,
)
from hybridnet.primitives.movement import reshape
from hybridnet.primitives.reduction import sum_all, sum_over


def _as_samples(bottom: Sequence[Value]) -> list[Value]:
    """Return blobs that have as many samples and values as each other, as matrices."""
    shapes = [(x.shape[axis_of(x.shape, 0)], math.prod(x.shape[1:])) for x in bottom]
    given = " and ".join(str(x.shape) for x in bottom)
    require(len(set(shapes)) == 1, f"its bottoms {given} do not match.")
    return [reshape(x, shapes[0]) for x in bottom]


def _per_sample(total: Value, samples: Value, factor: float = 1.0) -> Value:
    return scale_shift(total, factor / max(samples.shape[0], 1))


class _DistanceLoss(GraphLayer):
    is_loss = True
    passive_bottoms = (2, 3)

    @abstractmethod
    def slopes(self, bottom: Sequence[Value]) -> Value:
        """The gradient, for the first bottom, of the sum of the samples' losses."""

    def backward(self, bottom: Sequence[Value], top: Sequence[Value], diffs: Diffs) -> Gradients:
        if diffs[0] is None:
            return {}
        slopes, weight = self.slopes(bottom), reshape(_per_sample(diffs[0], bottom[0]), (1, 1))
        return {
            x: reshape(scale_shift(slopes, scale_shift(weight, sign)), x.shape)
            for x, sign in zip(bottom, (1, -1), strict=False)
        }


@register_layer("EuclideanLoss")
class EuclideanLoss(_DistanceLoss):
    """Half the mean of the samples' squared distances."""

    bottom_counts = TWO

    def forward(self, bottom: Sequence[Value]) -> Value:
        difference = subtract(*_as_samples(bottom))
        return _per_sample(sum_all(scale_shift(difference, difference)), difference, 0.5)

    def slopes(self, bottom: Sequence[Value]) -> Value:
        return subtract(*_as_samples(bottom))


@register_layer("ContrastiveLoss")
class ContrastiveLoss(_DistanceLoss):
    """Draws pairs together where the third bottom is not 0, and else apart up to ``margin``."""

    param_field = "contrastive_loss_param"
    bottom_counts = THREE

    def _pairs(self, bottom: Sequence[Value]) -> tuple[Value, Value, Value]:
        """Return whether each pair is alike, its squared distance, and how far it is too close."""
        difference = subtract(*_as_samples(bottom[:2]))
        squared = sum_over(scale_shift(difference, difference), [1])
        require(
            bottom[2].size == squared.size, f"{bottom[2].shape} is not one label for each pair."
        )
        distance = squared if self.param.legacy_version else power(squared, exponent=0.5)
        is_alike = scale_shift(where_between(reshape(bottom[2], squared.shape), 1, -1, 1), -1, 1)
        return is_alike, squared, clamp(scale_shift(distance, -1, self.param.margin), 0)

    def forward(self, bottom: Sequence[Value]) -> Value:
        is_alike, squared, shortfall = self._pairs(bottom)
        apart = shortfall if self.param.legacy_version else scale_shift(shortfall, shortfall)
        losses = scale_shift(squared, is_alike, where_between(is_alike, apart, high=1))
        return _per_sample(sum_all(losses), squared, 0.5)

    def slopes(self, bottom: Sequence[Value]) -> Value:
        is_alike, squared, shortfall = self._pairs(bottom)
        if self.param.legacy_version:
            push = is_above(shortfall, 0)
        else:  # Caffe's guard for pairs that coincide.
            push = divide(shortfall, scale_shift(power(squared, exponent=0.5), 1, 1e-4))
        weights = subtract(is_alike, where_between(is_alike, push, high=1))
        return scale_shift(subtract(*_as_samples(bottom[:2])), weights)


@register_layer("SmoothL1Loss")
class SmoothL1Loss(_DistanceLoss):
    """Fast R-CNN's Huber loss. A third bottom weights the differences, and a fourth the losses."""

    param_field = "smooth_l1_loss_param"
    bottom_counts = range(2, 5)

    def _terms(self, bottom: Sequence[Value]) -> tuple[Value, Value, list[Value]]:
        """Return the differences, the loss's slope at each, and the weights."""
        a, b, *weights = _as_samples(bottom)
        self.check(self.param.sigma, "sigma must not be 0.")
        difference = scale_shift(subtract(a, b), *weights[:1])
        return difference, clamp(scale_shift(difference, self.param.sigma**2), -1, 1), weights

    def forward(self, bottom: Sequence[Value]) -> Value:
        difference, slope, weights = self._terms(bottom)
        losses = scale_shift(slope, scale_shift(slope, -0.5 / self.param.sigma**2, difference))
        return _per_sample(sum_all(scale_shift(losses, *weights[1:])), difference)

    def slopes(self, bottom: Sequence[Value]) -> Value:
        _, slope, weights = self._terms(bottom)
        return functools.reduce(scale_shift, weights, slope)
