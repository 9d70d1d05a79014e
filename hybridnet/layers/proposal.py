"""Faster R-CNN's region proposals."""

import math
from collections.abc import Sequence

import numpy as np

from hybridnet.host_memory import Array
from hybridnet.layers.base import THREE, ArrayLayer
from hybridnet.layers.registry import register_layer
from hybridnet.limits import check_table
from hybridnet.primitives.declaring import require
from hybridnet.primitives.suppression import highest_first, surviving_boxes
from hybridnet.tensor import Shape


@register_layer("Proposal")
class Proposal(ArrayLayer):
    """Rows of 0 and four corners, from anchors' scores, their offsets and ``im_info``.

    A second top has the scores.
    """

    param_field = "proposal_param"
    bottom_counts, top_counts = THREE, range(1, 3)

    def setup(self, bottom: Sequence[Shape]) -> None:
        ratios, scales = (
            list(self.param.ratio) or [0.5, 1, 2],
            list(self.param.scale) or [8, 16, 32],
        )
        self.check(
            all(0 < x < math.inf for x in ratios + scales), "ratios and scales must be above 0."
        )
        check_table(2 * len(ratios) * len(scales), "anchors")
        widths = np.round(self.param.base_size / np.sqrt(ratios))
        sizes = np.stack([widths, np.round(widths * ratios)], 1)
        self.anchors = np.float32(sizes[:, None] * np.reshape(scales, (-1, 1))).reshape(-1, 2)

    def top_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        (scores, offsets, info), count = bottom, len(self.anchors)
        fits = len(scores) == 4 and scores[:2] == (1, 2 * count) and math.prod(info) >= 3
        require(
            fits and offsets == (1, 4 * count, *scores[2:]),
            f"it takes (1, {2 * count}, H, W), (1, {4 * count}, H, W) and (1, 3), not {bottom}.",
        )
        return [(1, 5), (1, 1)][: len(self.top_names)]

    def results(self, bottom: Sequence[Array]) -> Sequence[Array]:
        param, (height, width, scale) = self.param, bottom[2].flat[:3]
        scores = bottom[0][0, len(self.anchors) :].transpose(1, 2, 0).ravel()
        boxes = self._decode(bottom[1][0]).clip(0, [width - 1, height - 1] * 2)
        best = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] + 1 >= param.min_size * scale).all(1))
        best = best[highest_first(scores[best], param.pre_nms_topn or None)]
        inclusive = boxes[best] + np.array([0, 0, 1, 1])
        best = best[surviving_boxes(inclusive, param.nms_thresh, most=param.post_nms_topn or None)]
        return [np.insert(boxes[best], 0, 0, 1), scores[best, None]][: len(self.top_names)]

    def _decode(self, offsets: Array) -> Array:
        _, rows, columns = offsets.shape
        offsets = offsets.transpose(1, 2, 0).reshape(rows, columns, len(self.anchors), 4)
        cells = np.stack(np.meshgrid(range(columns), range(rows)), -1)[:, :, None]
        middles = (cells * self.param.feat_stride + self.param.base_size / 2).astype(np.float32)
        centres = middles + offsets[..., :2] * self.anchors
        with np.errstate(over="ignore"):  # Such a box is clipped to the image.
            halves = np.exp(offsets[..., 2:]) * self.anchors / 2
        return np.concatenate([centres - halves, centres + halves], -1).reshape(-1, 4)
