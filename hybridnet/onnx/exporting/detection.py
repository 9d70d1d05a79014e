"""Rules for the layers that make boxes, and for those whose shapes depend on values."""

from collections.abc import Sequence

import numpy as np

from hybridnet.formats import schema
from hybridnet.layers.detection import DetectionOutput, PriorBox
from hybridnet.layers.proposal import Proposal
from hybridnet.layers.selection import Filter
from hybridnet.onnx.exporting.formulas import Formulas
from hybridnet.onnx.exporting.rules import layer_rule
from hybridnet.onnx.exporting.terms import Term, varies
from hybridnet.onnx.exporting.wires import (
    END,
    InexactError,
    Size,
    Wire,
    as_float,
    counting,
    cut,
    filled,
    length,
    node,
    reshape,
    second_output,
    transpose,
    vector,
    wire,
)
from hybridnet.primitives.movement import literal


def _join(*parts: Wire) -> Wire:
    return node("Concat", *parts, axis=-1)


def _corners(boxes: Wire) -> tuple[Wire, Wire]:
    return cut(boxes, -1, 0, 2), cut(boxes, -1, 2, 4)


def _grid(rows: Size, columns: Size) -> Wire:
    """Return each cell's (x, y), as (rows, columns, 1, 2)."""
    xs = reshape(counting(columns), 1, -1, 1, 1) * [1, 0]
    return as_float(xs + reshape(counting(rows), -1, 1, 1, 1) * [0, 1])


def _chosen(x: Wire, mask: Wire) -> Wire:
    """Return the rows for which the mask is not zero."""
    return node("Gather", x, reshape(node("NonZero", reshape(mask, -1)), -1))


def _at_most(limit: int | None, size: Size) -> Size:
    if limit is None:
        return size
    return node("Min", size, [limit]) if isinstance(size, Wire) else min(size, limit)


def _suppress(boxes: Wire, scores: Wire, most: Size, overlap: float, least: float | None) -> Wire:
    """Return the list and the index of each survivor, given (lists, boxes, 4) and their scores."""
    if overlap < 0:
        raise InexactError("NonMaxSuppression takes no threshold below 0")
    # A box that is inside out overlaps nothing, but the operator would turn it round.
    first, last = _corners(boxes)
    boxes, scores = _join(first, node("Max", first, last)), node("Unsqueeze", scores, [1])
    limits = vector([most]), [min(overlap, 1.0)], None if least is None else [least]
    return node("Gather", node("NonMaxSuppression", boxes, scores, *limits), [0, 2], axis=1)


@layer_rule(PriorBox)
def _prior_box(layer: PriorBox, bottoms: Sequence[Term], formulas: Formulas) -> list[Wire]:
    if not any(varies(sizes) for x in bottoms for sizes in x.sizes[2:]):
        fixed = layer.forward([x.values[0] for x in bottoms])
        return [wire(literal.definition(**fixed.attributes))]
    param = layer.param
    (rows, columns), (height, width) = ([formulas.size(n, x) for n in x.sizes[2:]] for x in bottoms)
    sides = [param.img_w or param.img_size or width, param.img_h or param.img_size or height]
    image = as_float(vector(sides))
    given = np.array([param.step_w or param.step, param.step_h or param.step], float)
    steps = wire(given)
    if not given.all():
        steps = image / as_float(vector([columns, rows])) * (given == 0).astype(float) + steps
    centres, halves = (_grid(rows, columns) + param.offset) * steps, np.array(layer.box_sizes()) / 2
    boxes = reshape((centres + np.hstack([-halves, halves]).reshape(-1, 2)) / image, -1, 4)
    boxes = node("Clip", boxes, 0.0, 1.0) if param.clip else boxes
    variances = node("Expand", list(param.variance) or [0.1], node("Shape", boxes))
    return [reshape(node("Concat", boxes, variances, axis=0), 1, 2, -1)]


def _decode(param: schema.Message, offsets: Wire, priors: Wire) -> Wire:
    """``offsets`` are (images, priors, sets, 4)."""
    both = reshape(node("Gather", priors, 0), 2, -1, 1, 4)
    priors, variances = node("Gather", both, 0), node("Gather", both, 1)
    offsets = offsets if param.variance_encoded_in_target else offsets * variances
    if param.code_type == schema.PriorBoxParameter.CORNER:
        return priors + offsets
    first, last = _corners(priors)
    sizes = last - first
    if param.code_type == schema.PriorBoxParameter.CORNER_SIZE:
        return priors + offsets * _join(sizes, sizes)
    moves, growths = _corners(offsets)
    return _around((first + last) / 2.0 + moves * sizes, growths, sizes)


def _around(centres: Wire, growths: Wire, sizes: Wire) -> Wire:
    halves = node("Exp", growths) * sizes / 2.0
    return _join(centres - halves, centres + halves)


@layer_rule(DetectionOutput)
def _detection_output(
    layer: DetectionOutput, bottoms: Sequence[Term], formulas: Formulas
) -> list[Wire]:
    """Candidates are (images, labels, best first), which is also the order of Caffe's rows."""
    param, nms, sets = layer.param, layer.param.nms_param, layer.box_sets
    if nms.eta < 1 and nms.nms_threshold > 0.5:
        raise InexactError("NonMaxSuppression has no threshold that adapts by eta")
    labels = np.array([n for n in range(param.num_classes) if n != param.background_label_id])
    offsets, scores, priors = (x.read() for x in bottoms[:3])
    batch = formulas.size(bottoms[0].sizes[0])
    count = formulas.size(bottoms[1].sizes[1:].prod(0), bottoms[1])
    count = count / param.num_classes if isinstance(count, Wire) else count // param.num_classes
    most = _at_most(layer.most_candidates, count)
    if not len(labels) or 0 in (most, param.keep_top_k):
        raise InexactError("it can never detect anything")

    scores = transpose(reshape(scores, 0, -1, param.num_classes), (0, 2, 1))
    scores = node("TopK", node("Gather", scores, labels, axis=1), vector([most]))
    images = reshape(counting(batch), -1, 1, 1)
    boxes = reshape(_decode(param, reshape(offsets, 0, -1, sets, 4), priors), -1, 4)
    places = (images * count + second_output(scores)) * sets + labels[:, None] % sets
    boxes, lists = node("Gather", boxes, places), reshape(scores, -1, most)
    survivors = _suppress(
        reshape(boxes, -1, most, 4), lists, most, nms.nms_threshold, layer.least_score
    )
    ones = filled(length(survivors, 0), 1.0)
    kept = node("ScatterND", filled(node("Shape", lists), 0.0), survivors, ones)
    kept = reshape(kept, batch, -1)
    if param.keep_top_k > 0:
        left = node("Where", node("Greater", kept, 0.0), reshape(scores, 0, -1), -np.inf)
        best = second_output(node("TopK", left, _at_most(param.keep_top_k, length(kept, 1))))
        flags = node("GatherElements", kept, best, axis=1)
        kept = node("ScatterElements", kept * 0.0, best, flags, axis=1)

    names = (as_float(node("Expand", x, node("Shape", scores))) for x in (images, labels[:, None]))
    rows = _join(*(reshape(x, -1, 1) for x in (*names, scores)), reshape(boxes, -1, 4))
    # With no detection at all, each image gets a row of -1.
    blanks = node("Pad", as_float(reshape(images, -1, 1)), [0, 0, 0, 6], -1.0)
    is_empty = node("Expand", node("Sub", 1.0, node("ReduceMax", kept)), vector([batch, 1]))
    found = node("Concat", _chosen(rows, kept), _chosen(blanks, is_empty), axis=0)
    return [node("Unsqueeze", found, [0, 1])]


@layer_rule(Proposal)
def _proposal(layer: Proposal, bottoms: Sequence[Term], formulas: Formulas) -> list[Wire]:
    param, anchors = layer.param, layer.anchors
    scores, offsets, info = (x.read() for x in bottoms)
    rows, columns = (formulas.size(sizes) for sizes in bottoms[0].sizes[2:])
    scores = reshape(transpose(cut(scores, 1, len(anchors), END), (0, 2, 3, 1)), -1)
    offsets = reshape(transpose(offsets, (0, 2, 3, 1)), rows, columns, -1, 4)
    moves, growths = _corners(offsets)
    middles = _grid(rows, columns) * float(param.feat_stride) + param.base_size / 2
    boxes = reshape(_around(middles + moves * anchors, growths, wire(anchors)), -1, 4)
    info = reshape(info, -1)
    boxes = node("Min", node("Relu", boxes), node("Gather", info, [1, 0, 1, 0]) - 1.0)

    first, last = _corners(boxes)
    shortest = node("ReduceMin", last - first + 1.0, [1])
    is_large = node("GreaterOrEqual", shortest, node("Gather", info, 2) * float(param.min_size))
    boxes, scores = _chosen(boxes, is_large), _chosen(scores, is_large)
    scores = node("TopK", scores, _at_most(param.pre_nms_topn or None, length(scores, 0)))
    boxes = node("Gather", boxes, second_output(scores))
    inclusive = node("Unsqueeze", boxes + [0.0, 0.0, 1.0, 1.0], [0])  # noqa: RUF005 (a sum)
    most = param.post_nms_topn or length(scores, 0)
    survivors = _suppress(inclusive, node("Unsqueeze", scores, [0]), most, param.nms_thresh, None)
    best = node("Gather", survivors, 1, axis=1)
    tops = [
        node("Pad", node("Gather", boxes, best), [0, 1, 0, 0]),
        node("Unsqueeze", node("Gather", scores, best), [1]),
    ]
    return tops[: len(layer.top_names)]


@layer_rule(Filter)
def _filter(layer: Filter, bottoms: Sequence[Term], _: Formulas) -> list[Wire]:
    return [_chosen(x.read(), bottoms[-1].read()) for x in bottoms[:-1]]
