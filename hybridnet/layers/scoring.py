"""Layers that compare class scores with labels."""

import math
from collections.abc import Sequence

import numpy as np

from hybridnet.host_memory import Array
from hybridnet.layers.base import TWO, HostLayer, axis_of, register_layer
from hybridnet.primitives import reduction
from hybridnet.primitives.declaring import require
from hybridnet.tensor import Shape


class _Scoring(HostLayer):
    bottom_counts, top_counts = TWO, range(1, 3)

    def class_axis(self, scores: Shape) -> int:
        return axis_of(scores, self.param.axis)

    def check_sizes(self, scores: Shape, labels: Shape) -> None:
        classes = scores[self.class_axis(scores)]
        require(
            classes and math.prod(labels) * classes == math.prod(scores),
            f"scores of shape {scores} do not have one label each in {labels}.",
        )

    def labelled_rows(self, scores: Array, labels: Array, ignored: int | None) -> list[Array]:
        """Return a row of scores for each label that is not ignored, and those labels."""
        rows = np.moveaxis(scores, self.class_axis(scores.shape), -1)
        labels = np.trunc(labels.reshape(-1))
        rows, labels = (
            rows.reshape(-1, rows.shape[-1])[labels != ignored],
            labels[labels != ignored],
        )
        wrong = labels[~((labels >= 0) & (labels < rows.shape[1]))]
        require(not wrong.size, f"the labels {wrong[:3]} are not from 0 to {rows.shape[1] - 1}.")
        return [rows, labels.astype(np.intp)]


@register_layer("Accuracy")
class Accuracy(_Scoring):
    """The share of labels among the ``top_k`` scores; a second top has it for each class."""

    param_field = "accuracy_param"

    def top_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        self.check_sizes(*bottom)
        return [(), (bottom[0][self.class_axis(bottom[0])],)][: len(self.top_names)]

    def compute(self, bottom: Sequence[Array]) -> Sequence[Array]:
        ignored = self.param.ignore_label if self.param.HasField("ignore_label") else None
        rows, labels = self.labelled_rows(bottom[0], bottom[1], ignored)
        own = np.take_along_axis(rows, labels[:, None], 1)
        hits = (~(rows < own)).sum(1) <= self.param.top_k  # A tie counts against the label.
        counts = np.bincount(labels, minlength=rows.shape[1])
        per_class = np.bincount(labels, hits, len(counts)) / np.maximum(counts, 1)
        return [hits.sum() / max(len(hits), 1), per_class][: len(self.top_names)]


@register_layer("SoftmaxWithLoss")
class SoftmaxWithLoss(_Scoring):
    """The mean negative log-probability of the labels; a second top has the probabilities."""

    param_field = "softmax_param"
    is_loss = True

    def top_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        self.check_sizes(*bottom)
        return [(), bottom[0]][: len(self.top_names)]

    def compute(self, bottom: Sequence[Array]) -> Sequence[Array]:
        (scores, all_labels), loss = bottom, self.spec.loss_param
        axis = self.class_axis(scores.shape)
        probabilities = reduction.softmax.definition(scores, axis=axis)
        ignored = loss.ignore_label if loss.HasField("ignore_label") else None
        rows, labels = self.labelled_rows(probabilities, all_labels, ignored)
        own = np.maximum(rows[np.arange(len(rows)), labels], np.finfo(np.float32).tiny)
        mode = loss.normalization
        if loss.HasField("normalize") and not loss.HasField("normalization"):
            mode = loss.VALID if loss.normalize else loss.BATCH_SIZE
        divisors = {
            loss.FULL: all_labels.size,
            loss.VALID: len(labels),
            loss.BATCH_SIZE: math.prod(scores.shape[:axis]),
            loss.NONE: 1,
        }
        return [-np.log(own).sum() / max(divisors[mode], 1), probabilities][: len(self.top_names)]
