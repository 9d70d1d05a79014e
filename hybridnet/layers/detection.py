"""SSD's detection head: prior boxes, and their decoding into detections."""

import math
from collections.abc import Sequence

import numpy as np

from hybridnet.formats import schema
from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.layers.base import TWO, ArrayLayer, GraphLayer
from hybridnet.layers.registry import register_layer
from hybridnet.limits import UNROLLED_STEPS, check_count, check_table
from hybridnet.primitives.declaring import require
from hybridnet.primitives.movement import constant
from hybridnet.primitives.suppression import highest_first, surviving_boxes
from hybridnet.tensor import Shape


@register_layer("PriorBox")
class PriorBox(GraphLayer):
    """Boxes centred on each cell of a feature map, as fractions of the image, and variances."""

    param_field = "prior_box_param"
    bottom_counts = TWO

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.param
        sizes = [*param.min_size, *param.max_size, *param.aspect_ratio]
        self.check(param.min_size, "min_size must be set.")
        self.check(all(0 < x < math.inf for x in sizes), "sizes and ratios must be above 0.")
        self.check(
            len(param.max_size) in (0, len(param.min_size)), "give each min_size a max_size."
        )
        shapes = len(param.min_size) * (1 + len(param.aspect_ratio))
        check_count(shapes, UNROLLED_STEPS, "pairs of min_size and aspect_ratio")
        self.check(len(param.variance) in (0, 1, 4), "it takes one variance or four.")

    def forward(self, bottom: Sequence[Value]) -> Value:
        cells, image = (x.shape[2:] for x in bottom)
        require(len(cells) == len(image) == 2 and all(cells + image), "its bottoms must be images.")
        param, sizes = self.param, self.box_sizes()
        check_table(8 * len(sizes) * math.prod(cells), "prior boxes")
        height = param.img_h or param.img_size or image[0]
        width = param.img_w or param.img_size or image[1]
        ys = (np.arange(cells[0]) + param.offset) * (
            param.step_h or param.step or height / cells[0]
        )
        xs = (np.arange(cells[1]) + param.offset) * (param.step_w or param.step or width / cells[1])
        centres = np.stack(np.meshgrid(xs, ys), -1)[:, :, None]
        halves = np.array(sizes) / 2
        boxes = np.concatenate([centres - halves, centres + halves], -1) / ([width, height] * 2)
        variances = np.broadcast_to(list(param.variance) or 0.1, boxes.shape)
        both = np.stack([boxes.clip(0, 1) if param.clip else boxes, variances])
        return constant(both.reshape(1, 2, -1))

    def box_sizes(self) -> list[tuple[float, float]]:
        ratios = [1.0]
        for ratio in self.param.aspect_ratio:
            if all(abs(ratio - known) >= 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio] if self.param.flip else [ratio]
        sizes: list[tuple[float, float]] = []
        for index, side in enumerate(map(int, self.param.min_size)):  # SSD drops the fraction.
            larger = [
                math.sqrt(side * int(most)) for most in self.param.max_size[index : index + 1]
            ]
            sizes += [(square, square) for square in (side, *larger)]
            sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
        return sizes


@register_layer("DetectionOutput")
class DetectionOutput(ArrayLayer):
    """Rows of image, label, score and four corners, from box offsets, class scores and priors."""

    param_field = "detection_output_param"
    bottom_counts = range(3, 5)  # A fourth is the image, which SSD only draws on.

    def top_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        offsets, scores, priors = bottom[:3]
        classes = self.param.num_classes
        self.check(classes, "num_classes must be set, and above 0.")
        fits = (
            len(priors) >= 3 and all(priors) and priors[1] == 2 and math.prod(priors[2:]) % 4 == 0
        )
        require(fits, f"its third bottom, {priors}, does not hold prior boxes and variances.")
        count = math.prod(priors[2:]) // 4
        for shape, each in ((offsets, 4 * self.box_sets), (scores, classes)):
            require(
                shape and shape[0] == offsets[0] and math.prod(shape[1:]) == count * each,
                f"its bottom {shape} does not have {each} values for each of {count} priors.",
            )
        return [(1, 1, 1, 7)]

    @property
    def box_sets(self) -> int:
        return 1 if self.param.share_location else int(self.param.num_classes)

    @property
    def least_score(self) -> float | None:
        param = self.param
        return float(param.confidence_threshold) if param.HasField("confidence_threshold") else None

    @property
    def most_candidates(self) -> int | None:
        """For each class of each image, before suppression."""
        nms = self.param.nms_param
        return int(nms.top_k) if nms.HasField("top_k") and nms.top_k >= 0 else None

    def results(self, bottom: Sequence[Array]) -> Sequence[Array]:
        offsets, scores, priors = bottom[:3]
        priors = priors[0].reshape(2, -1, 4)
        found = [
            self._detect(image, offsets[image], scores[image], priors)
            for image in range(len(offsets))
        ]
        if not any(map(len, found)):
            found = [np.array([[image, *[-1] * 6]]) for image in range(len(offsets))]
        return [np.concatenate([np.empty((0, 7)), *found])[None, None]]

    def _detect(self, image: int, offsets: Array, scores: Array, priors: Array) -> Array:
        param, nms = self.param, self.param.nms_param
        offsets = offsets.reshape(-1, self.box_sets, 4)
        scores = np.ascontiguousarray(scores.reshape(-1, param.num_classes).T)
        passing = scores > (-np.inf if self.least_score is None else self.least_score)
        if 0 <= param.background_label_id < len(passing):
            passing[param.background_label_id] = False

        found = [np.empty((0, 7))]
        for label in np.flatnonzero(passing.any(1)):
            best = np.flatnonzero(passing[label])
            best = best[highest_first(scores[label, best], self.most_candidates)]
            boxes = self._decode(offsets[best, label % self.box_sets], *priors[:, best])
            kept = surviving_boxes(boxes, nms.nms_threshold, nms.eta)
            names = np.full((len(kept), 2), (image, label))
            found.append(np.column_stack([names, scores[label, best[kept]], boxes[kept]]))
        rows = np.concatenate(found)
        if param.keep_top_k >= 0:
            rows = rows[np.sort(highest_first(rows[:, 2], param.keep_top_k))]
        return rows

    def _decode(self, offsets: Array, priors: Array, variances: Array) -> Array:
        if not self.param.variance_encoded_in_target:
            offsets = offsets * variances
        if self.param.code_type == schema.PriorBoxParameter.CORNER:
            return np.asarray(priors + offsets)
        sizes = priors[:, 2:] - priors[:, :2]
        if self.param.code_type == schema.PriorBoxParameter.CORNER_SIZE:
            return np.asarray(priors + offsets * np.tile(sizes, 2))
        centres = (priors[:, :2] + priors[:, 2:]) / 2 + offsets[:, :2] * sizes
        halves = np.exp(offsets[:, 2:]) * sizes / 2
        return np.hstack([centres - halves, centres + halves])
