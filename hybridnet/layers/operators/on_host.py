"""Operators whose results have a size that only a pass can tell. They run between plans."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from hybridnet.host_memory import Array
from hybridnet.layers.base import TWO, ArrayLayer
from hybridnet.layers.operators.declaring import call
from hybridnet.layers.operators.layer import decoded_attributes
from hybridnet.primitives.declaring import check_countable, require
from hybridnet.primitives.suppression import surviving_boxes
from hybridnet.tensor import Shape


class _Listing(ArrayLayer):
    """It lists indices. Until it runs, it has the shape for one of them."""

    param_field = "operator_param"
    settings: ClassVar[Sequence[str]] = ()  # ONNX's further inputs, which are attributes here.

    @staticmethod
    @abstractmethod
    def first_shape(bottom: Sequence[Shape]) -> Shape: ...

    @staticmethod
    @abstractmethod
    def listed(*arrays: Any, **attributes: Any) -> Array: ...

    def setup(self, bottom: Sequence[Shape]) -> None:
        self._attributes = decoded_attributes(self.param.attribute)

    def top_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        check_countable(max(max(shape, default=0) for shape in bottom))
        return [self.first_shape(bottom)]

    def results(self, bottom: Sequence[Array]) -> Sequence[Array]:
        return [call(self.listed, bottom, self._attributes, {})]


class NonZero(_Listing):
    @staticmethod
    def first_shape(bottom: Sequence[Shape]) -> Shape:
        return len(bottom[0]), 1

    @staticmethod
    def listed(x: Array) -> Array:
        return np.argwhere(x).T


class NonMaxSuppression(_Listing):
    bottom_counts = TWO
    settings = ("max_output_boxes_per_class", "iou_threshold", "score_threshold")

    @staticmethod
    def first_shape(bottom: Sequence[Shape]) -> Shape:
        boxes, scores = bottom
        fit = len(scores) == 3 and boxes == (scores[0], scores[2], 4)
        require(fit, f"it takes (N, boxes, 4) and (N, classes, boxes), not {boxes} and {scores}.")
        return 1, 3

    @staticmethod
    def listed(
        boxes: Array,
        scores: Array,
        *,
        max_output_boxes_per_class: int = 0,
        iou_threshold: float = 0.0,
        score_threshold: float = -math.inf,
        center_point_box: int = 0,
    ) -> Array:
        """Return rows of a sample, a class and a box."""
        a, b = boxes[..., :2], boxes[..., 2:]
        a, b = (a - b / 2, a + b / 2) if center_point_box else (a, b)
        corners = np.concatenate([np.minimum(a, b), np.maximum(a, b)], -1)
        rows, most = [], max(max_output_boxes_per_class, 0)
        for sample, kind in np.ndindex(scores.shape[:2]) if scores.size else ():
            own = scores[sample, kind]
            best = np.flatnonzero(own > score_threshold)
            best = best[np.argsort(-own[best], kind="stable")]
            kept = best[surviving_boxes(corners[sample, best], iou_threshold, most=most)]
            rows += [(sample, kind, box) for box in kept]
        return np.reshape(rows, (-1, 3))


ON_HOST: dict[str, type[_Listing]] = {"NonZero": NonZero, "NonMaxSuppression": NonMaxSuppression}
