"""Layers that compare class scores with labels."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybridnet.formats import schema
from hybridnet.formats.caffemodel import read_blob
from hybridnet.formats.image_list import locate
from hybridnet.graph import Value
from hybridnet.layers.base import TWO, Diffs, Gradients, GraphLayer, axis_of
from hybridnet.layers.registry import register_layer
from hybridnet.primitives.declaring import require, resized
from hybridnet.primitives.elementwise import (
    absolute,
    clamp,
    divide,
    greater,
    is_above,
    log,
    scale_shift,
    sigmoid,
    softplus,
    subtract,
    where_between,
)
from hybridnet.primitives.indexing import gathered, scattered
from hybridnet.primitives.movement import along, broadcast, constant, permute, reshape
from hybridnet.primitives.reduction import softmax, sum_all, sum_over
from hybridnet.tensor import Shape

_TINY = float(np.finfo(np.float32).tiny)
_LEAST_PROBABILITY = 1e-20


def _counted(labels: Value, param: schema.Message) -> Value | None:
    """Return 1 for each label but those that are ignored, if any can be."""
    if not param.HasField("ignore_label"):
        return None
    # A label counts by its whole part.
    ignored = np.float32(param.ignore_label)
    low = np.nextafter(ignored, -np.inf) if ignored > 0 else ignored - 1
    high = np.nextafter(ignored, np.inf) if ignored < 0 else ignored + 1
    return scale_shift(where_between(labels, 1, float(low), float(high)), -1, 1)


def _masked(x: Value, counted: Value | None) -> Value:
    return x if counted is None else where_between(counted, x, low=0)


def _per_counted(x: Value, counted: Value | None, total: int) -> Value:
    if counted is None:
        return scale_shift(x, 1 / max(total, 1))
    return divide(x, clamp(sum_all(counted), 1))


class Labelled(NamedTuple):
    """Scores, and labels of the same shape but for a class axis of size 1."""

    scores: Value
    labels: Value  # The ignored ones are 0.
    counted: Value | None
    axis: int
    ignored: int | None

    @classmethod
    def of(cls, bottom: Sequence[Value], axis: int, param: schema.Message) -> "Labelled":
        scores, labels = bottom[:2]
        axis = axis_of(scores.shape, axis)
        shape = resized(scores.shape, axis, 1)
        require(
            scores.shape[axis] and labels.size == math.prod(shape),
            f"scores of shape {scores.shape} do not have one label each in {labels.shape}.",
        )
        counted = _counted(labels := reshape(labels, shape), param)
        return cls(
            scores, _masked(labels, counted), counted, axis, param.ignore_label if counted else None
        )

    @property
    def classes(self) -> int:
        return self.scores.shape[self.axis]

    def own(self, values: Value) -> Value:
        return gathered(values, self.labels, axis=self.axis)

    def at_labels(self, values: Value | float = 1.0) -> Value:
        """Return the values at the labelled classes, and zeros at the others."""
        classes = along(constant(np.arange(self.classes)), self.scores, self.axis)
        return where_between(subtract(clamp(self.labels, 0), classes), values, -_TINY, 1)


class Classifying(GraphLayer):
    """Its second bottom has a label for each row of scores in its first."""

    def labelled(self, bottom: Sequence[Value]) -> Labelled:
        shape = bottom[0].shape
        scores = reshape(bottom[0], (shape[axis_of(shape, 0)], math.prod(shape[1:])))
        return Labelled.of([scores, bottom[1]], 1, schema.LossParameter())


@register_layer("Accuracy")
class Accuracy(Classifying):
    """The share of labels among the ``top_k`` scores; a second top has it for each class."""

    param_field = "accuracy_param"
    bottom_counts, top_counts = TWO, range(1, 3)
    passive_bottoms = (0, 1)

    def labelled(self, bottom: Sequence[Value]) -> Labelled:
        return Labelled.of(bottom, self.param.axis, self.param)

    def forward(self, bottom: Sequence[Value]) -> list[Value]:
        x = self.labelled(bottom)
        require(
            0 < self.param.top_k <= x.classes, f"top_k must be from 1 to its {x.classes} classes."
        )
        beaten = sum_over(greater(x.own(x.scores), x.scores), [x.axis])  # So a tie is a miss.
        hits = _masked(where_between(beaten, low=x.classes - self.param.top_k - 0.5), x.counted)
        tops = [_per_counted(sum_all(hits), x.counted, hits.size)]
        if len(self.top_names) == 2:
            labels = reshape(x.labels, (hits.size,))
            hits, counts = (
                scattered(reshape(y, labels.shape), labels, axis=0, size=x.classes, adds=True)
                for y in (hits, x.counted or where_between(x.labels))
            )
            tops.append(divide(hits, clamp(counts, 1)))
        return tops


class _ClassLoss(GraphLayer):
    """Its gradient is written out, since that of its ops would vanish where a score underflows."""

    is_loss = True
    bottom_counts = TWO
    passive_bottoms = (1, 2)
    default_normalization = schema.LossParameter.VALID

    @abstractmethod
    def gradient(self, bottom: Sequence[Value], weight: Value) -> Value: ...

    def backward(self, bottom: Sequence[Value], top: Sequence[Value], diffs: Diffs) -> Gradients:
        if diffs[0] is None:
            return {}
        return {bottom[0]: reshape(self.gradient(bottom, diffs[0]), bottom[0].shape)}

    def normalised(self, x: Value, labels: Value, counted: Value | None, batch: int) -> Value:
        param, mode = self.spec.loss_param, self.default_normalization
        if param.HasField("normalization"):
            mode = param.normalization
        elif param.HasField("normalize"):
            mode = param.VALID if param.normalize else param.BATCH_SIZE
        total = {param.BATCH_SIZE: batch, param.NONE: 1}.get(mode, labels.size)
        return _per_counted(x, counted if mode == param.VALID else None, total)


class _SoftmaxLoss(_ClassLoss, Classifying):
    top_counts = range(1, 3)

    def labelled(self, bottom: Sequence[Value]) -> Labelled:
        return Labelled.of(bottom, self.param.axis, self.spec.loss_param)

    @abstractmethod
    def log_likelihoods(
        self, bottom: Sequence[Value], x: Labelled, probabilities: Value
    ) -> Value: ...

    @abstractmethod
    def errors(self, bottom: Sequence[Value], x: Labelled, probabilities: Value) -> Value: ...

    def _averaged(self, value: Value, x: Labelled) -> Value:
        return self.normalised(value, x.labels, x.counted, math.prod(x.scores.shape[: x.axis]))

    def forward(self, bottom: Sequence[Value]) -> list[Value]:
        x = self.labelled(bottom)
        probabilities = softmax(x.scores, axis=x.axis)
        total = sum_all(_masked(self.log_likelihoods(bottom, x, probabilities), x.counted))
        return [self._averaged(scale_shift(total, -1), x), probabilities][: len(self.top_names)]

    def gradient(self, bottom: Sequence[Value], weight: Value) -> Value:
        x = self.labelled(bottom)
        errors = _masked(self.errors(bottom, x, softmax(x.scores, axis=x.axis)), x.counted)
        return scale_shift(errors, along(self._averaged(weight, x), x.scores, 0))


@register_layer("SoftmaxWithLoss")
class SoftmaxWithLoss(_SoftmaxLoss):
    """The mean negative log-probability of the labels; a second top has the probabilities."""

    param_field = "softmax_param"

    def log_likelihoods(self, bottom: Sequence[Value], x: Labelled, probabilities: Value) -> Value:
        return log(clamp(x.own(probabilities), _TINY))

    def errors(self, bottom: Sequence[Value], x: Labelled, probabilities: Value) -> Value:
        return subtract(probabilities, x.at_labels())


@register_layer("InfogainLoss")
class InfogainLoss(_SoftmaxLoss):
    """SoftmaxWithLoss in which a label stands for a row of a matrix: a file, or a third bottom."""

    param_field = "infogain_loss_param"
    bottom_counts = range(2, 4)

    def setup(self, bottom: Sequence[Shape]) -> None:
        if len(bottom) == 2:
            self.check(self.param.source, "it needs a source or a third bottom, for its matrix.")
            self._matrix = constant(read_blob(locate(self.param.source, self.model_path)))

    def _gains(self, bottom: Sequence[Value], x: Labelled) -> Value:
        matrix, classes = bottom[2] if bottom[2:] else self._matrix, x.classes
        require(
            matrix.size == classes**2, f"its matrix, {matrix.shape}, is not for {classes} classes."
        )
        rows = gathered(
            reshape(matrix, (classes, classes)), reshape(x.labels, (x.labels.size, 1)), axis=0
        )
        outer, inner = math.prod(x.scores.shape[: x.axis]), math.prod(x.scores.shape[x.axis + 1 :])
        return reshape(permute(reshape(rows, (outer, inner, classes)), (0, 2, 1)), x.scores.shape)

    def log_likelihoods(self, bottom: Sequence[Value], x: Labelled, probabilities: Value) -> Value:
        return scale_shift(log(clamp(probabilities, _LEAST_PROBABILITY)), self._gains(bottom, x))

    def errors(self, bottom: Sequence[Value], x: Labelled, probabilities: Value) -> Value:
        gains = self._gains(bottom, x)
        return subtract(scale_shift(probabilities, sum_over(gains, [x.axis])), gains)


@register_layer("MultinomialLogisticLoss")
class MultinomialLogisticLoss(_ClassLoss, Classifying):
    """The mean negative logarithm of the labels' probabilities, which are its first bottom."""

    def forward(self, bottom: Sequence[Value]) -> Value:
        x = self.labelled(bottom)
        total = sum_all(log(clamp(x.own(x.scores), _LEAST_PROBABILITY)))
        return scale_shift(total, -1 / max(x.labels.size, 1))

    def gradient(self, bottom: Sequence[Value], weight: Value) -> Value:
        x = self.labelled(bottom)
        weight = along(scale_shift(weight, -1 / max(x.labels.size, 1)), x.scores, 0)
        own = divide(weight, clamp(x.own(x.scores), _LEAST_PROBABILITY))
        return scattered(own, x.labels, axis=1, size=x.classes, adds=False)


@register_layer("HingeLoss")
class HingeLoss(Classifying):
    """The one-against-all hinge loss, or its square."""

    param_field = "hinge_loss_param"
    is_loss = True
    bottom_counts = TWO
    passive_bottoms = (1,)

    def forward(self, bottom: Sequence[Value]) -> Value:
        x = self.labelled(bottom)
        twos = broadcast(constant(-2, 2), x.labels.shape)
        signs = scale_shift(scattered(twos, x.labels, axis=1, size=x.classes, adds=False), 1, 1)
        margins = clamp(scale_shift(x.scores, signs, 1), 0)
        total = sum_all(
            scale_shift(margins, margins) if self.param.norm == self.param.L2 else margins
        )
        return scale_shift(total, 1 / max(x.labels.size, 1))


@register_layer("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(_ClassLoss):
    """The cross-entropy between each score's sigmoid and a target from 0 to 1."""

    default_normalization = schema.LossParameter.BATCH_SIZE

    def _targets(self, bottom: Sequence[Value]) -> tuple[Value, Value | None]:
        x, targets = bottom
        require(x.size == targets.size, f"its bottoms {x.shape} and {targets.shape} do not match.")
        targets = reshape(targets, x.shape)
        return targets, _counted(targets, self.spec.loss_param)

    def forward(self, bottom: Sequence[Value]) -> Value:
        x, (targets, counted) = bottom[0], self._targets(bottom)
        # In this form nothing cancels when a large score is right.
        wrong_side = scale_shift(x, subtract(is_above(x, 0), targets))
        losses = scale_shift(wrong_side, 1, softplus(scale_shift(absolute(x), -1)))
        return self.normalised(
            sum_all(_masked(losses, counted)), x, counted, x.shape[axis_of(x.shape, 0)]
        )

    def gradient(self, bottom: Sequence[Value], weight: Value) -> Value:
        x, (targets, counted) = bottom[0], self._targets(bottom)
        weight = along(self.normalised(weight, x, counted, x.shape[0]), x, 0)
        return scale_shift(_masked(subtract(sigmoid(x), targets), counted), weight)
