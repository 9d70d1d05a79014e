"""Rules for the ops that move values, or choose them by their place."""

import math

import numpy as np

from hybridnet.onnx.exporting.formulas import Formulas
from hybridnet.onnx.exporting.rules import Axes, rule
from hybridnet.onnx.exporting.terms import Term, varies
from hybridnet.onnx.exporting.wires import (
    END,
    Size,
    Wire,
    as_float,
    as_integer,
    counting,
    filled,
    node,
    reshape,
    second_output,
    vector,
)
from hybridnet.primitives import indexing, movement, reduction, sequence


def _shape_of(term: Term, formulas: Formulas) -> Wire:
    """Return the shape that its wire is to have."""
    return vector(formulas.size(term.sizes[axis], term.operands[0]) for axis in term.order)


@rule(movement.permuted, Axes.ANY)
def _permuted(term: Term, _: Formulas) -> Wire:
    """Only a reader that wants another order makes a Transpose."""
    x: Term = term.operands[0]
    term.order = tuple(term["order"].index(axis) for axis in x.order)
    return x.wire


@rule(movement.copied, Axes.ANY)
def _copied(term: Term, _: Formulas) -> Wire:
    return node("Identity", *term.inputs())


@rule(movement.reshaped)
def _reshaped(term: Term, formulas: Formulas) -> Wire:
    x = term.operands[0]
    if not term.sizes.all():
        return node("Reshape", x.read(), _shape_of(term, formulas), allowzero=1)
    kept = [np.array_equal(a, b) for a, b in zip(term.sizes, x.sizes, strict=False)]
    if term.rank == 2 and kept[:1] == [True]:
        return node("Flatten", x.read())
    sizes: list[Size] = []
    for axis, wanted in enumerate(term.sizes):
        if varies(wanted) and axis < x.rank and kept[axis]:
            sizes.append(0)
        elif varies(wanted) and -1 not in sizes:
            sizes.append(-1)
        else:
            sizes.append(formulas.size(wanted, x))
    return reshape(x.read(), *sizes)


@rule(movement.sliced, Axes.ANY)
def _sliced(term: Term, formulas: Formulas) -> Wire:
    x, cuts = term.operands[0], []

    def bound(places: list[int], axis: int) -> Size:
        from_end = places - x.sizes[axis]
        if varies(x.sizes[axis]) and not varies(from_end):
            return int(from_end[0]) or END
        return formulas.size(places, x)

    for axis in term.order:
        if (term.sizes[axis] != x.sizes[axis]).any():
            ranges = [each[axis] for each in term.each("ranges")]
            start = bound([r.start for r in ranges], axis)
            stop = bound([r.stop for r in ranges], axis)
            cuts.append((start, stop, term.place(axis), formulas.size([r.step for r in ranges])))
    if not cuts:
        return node("Identity", *term.inputs())
    return node("Slice", *term.inputs(), *map(vector, zip(*cuts, strict=True)))


def _flip(x: Wire, axes: list[int]) -> Wire:
    return node("Slice", x, [-1] * len(axes), [-END] * len(axes), axes, [-1] * len(axes))


@rule(movement.flipped, Axes.ANY)
def _flipped(term: Term, _: Formulas) -> Wire:
    return _flip(term.inputs()[0], list(map(term.place, term["axes"])))


@rule(movement.stretched, Axes.ANY)
def _stretched(term: Term, formulas: Formulas) -> Wire:
    grows = (term.sizes != term.operands[0].sizes).any(1)
    sizes = (formulas.size(term.sizes[axis]) if grows[axis] else 1 for axis in term.order)
    return node("Expand", *term.inputs(), vector(sizes))


@rule(movement.padded, Axes.ANY)
def _padded(term: Term, formulas: Formulas) -> Wire:
    margins, x = np.array(term.each("margins")), term.operands[0]
    pads = (formulas.size(margins[:, axis, side], x) for side in (0, 1) for axis in term.order)
    return node("Pad", *term.inputs(), vector(pads))


@rule(movement.joined, Axes.ANY)
def _joined(term: Term, _: Formulas) -> Wire:
    return node("Concat", *term.inputs(), axis=term.place(term["axis"]))


@rule(sequence.copy_sequence)
def _copy_sequence(term: Term, _: Formulas) -> Wire:
    """The op's own definition, on the numbers of the values, says where each one goes."""
    parts, numbers, count = [node("Identity", [0.0])], [], 1
    for x in term.operands:
        numbers.append(x and count + np.arange(math.prod(x.shape)).reshape(x.shape))
        if x:
            parts.append(reshape(x.read(), -1))
            count += math.prod(x.shape)
    places = {name: term[name] for name in ("taken", "placed", "shape")}
    sources = sequence.copy_sequence.definition(*numbers, **places).astype(np.int64)
    return node("Gather", node("Concat", *parts, axis=0), sources)


@rule(reduction.top_k, Axes.ANY)
def _top_k(term: Term, formulas: Formulas) -> Wire:
    (x,), axis = term.inputs(), term.place(term["axis"])
    if term["count"] == 1:
        return as_float(node("ArgMax", x, axis=axis, select_last_index=1))
    # TopK gives a tie to the lower index, and Caffe to the higher.
    from_end = second_output(node("TopK", _flip(x, [axis]), [term["count"]], axis=axis))
    last = formulas.size(term.operands[0].sizes[term["axis"]] - 1, term.operands[0])
    return as_float(node("Sub", last, from_end))


@rule(indexing.gathered, Axes.ANY)
def _gathered(term: Term, _: Formulas) -> Wire:
    (x, indices), axis = term.inputs(), term.place(term["axis"])
    if (term.operands[1].sizes == term.sizes).all():
        return node("GatherElements", x, as_integer(indices), axis=axis)
    return node("Gather", x, as_integer(reshape(indices, -1)), axis=axis)


@rule(indexing.scattered, Axes.ANY)
def _scattered(term: Term, formulas: Formulas) -> Wire:
    (x, indices), axis = term.inputs(), term.place(term["axis"])
    shape, given = _shape_of(term, formulas), node("Shape", x)
    indices = node("Expand", as_integer(indices), given)
    if term["adds"]:
        return node("ScatterElements", filled(shape, 0.0), indices, x, axis=axis, reduction="add")
    # ONNX does not say which of the values that meet stays, so this finds the last one's number.
    count = formulas.size(term.operands[0].sizes[term["axis"]], term.operands[0])
    numbers = reshape(counting(count) + 1, -1, *[1] * (term.rank - 1 - axis))
    numbers = node("Expand", numbers, given)
    last = node("ScatterElements", filled(shape, 0), indices, numbers, axis=axis, reduction="max")
    after_a_zero = node("Pad", x, [int(i == axis) for i in range(2 * term.rank)])
    return node("GatherElements", after_a_zero, last, axis=axis)
