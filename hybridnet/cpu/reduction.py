"""Steps for ``reduction.pxi``."""

import dataclasses
import math
from collections.abc import Iterator

from hybridnet.cpu.steps import Step, core, kernel
from hybridnet.cpu.walk import ITEM_VALUES
from hybridnet.graph import Graph, Value, in_order
from hybridnet.plan.backend import backend_op
from hybridnet.plan.lowering import as_line_sums, lines_of
from hybridnet.plan.views import Call
from hybridnet.primitives import reduction
from hybridnet.primitives.movement import copied, permute, reshape, take, unpermute
from hybridnet.primitives.reduction import reduce_sum
from hybridnet.rounding import ceil_div, round_up

_SHORT_LINE, _MANY_LINES = 32, 64

# A `reduce_sum` of lines, and after it the plain sum of x.
both_sums = dataclasses.replace(backend_op("both_sums"), shape=lambda x, *_, axes: (x[0], 2, x[2]))


def longest_sum(outer: int, inner: int) -> int:
    """Lines side by side are summed a block at a time, so that each block is read from L1."""
    return max(ITEM_VALUES // max(inner, 1), 32) if inner > 1 or outer < 16 else 2**40


def side_by_side(value: Value) -> Value:
    """Turn many short lines, such as each pixel's classes, so that a vector takes one of each."""
    shape, axis = value.operands[0].shape, value.attributes["axis"]
    first = int(axis > 1)  # A batch may stay in front, which is where the results usually go.
    is_last = math.prod(shape[axis + 1 :]) == 1
    if not is_last or shape[axis] > _SHORT_LINE or math.prod(shape[first:axis]) < _MANY_LINES:
        return value
    order = [*range(first), axis, *range(first, axis), *range(axis + 1, len(shape))]
    return unpermute(value.replace(*(permute(x, order) for x in value.operands), axis=first), order)


def in_pairs(graph: Graph) -> Graph:
    """Sum a gradient, and its product with a saved value, in one pass. BatchNorm needs both."""
    sums = [x for x in graph.order if x.op is reduce_sum and x.operands[0].size]
    plain = {(x.operands[0], x.attributes["axes"]): x for x in sums if len(x.inputs) == 1}
    partners: dict[Value, tuple[Value, int]] = {}
    for old in sums:
        x, y, x_centre, y_centre = old.operands
        product = old.replace(y, x, y_centre, x_centre) if y and x_centre else old
        key = product.operands[0], product.attributes["axes"]
        is_candidate = y and not product.operands[2] and key in plain
        # A factor that needs a sum itself might need this very one.
        if is_candidate and not any(z.op is reduce_sum for z in in_order(product.inputs[1:])):
            partners |= {old: (product, 0), plain.pop(key): (product, 1)}

    latest: dict[Value, Value] = {}

    def change(old: Value, value: Value) -> Value:
        latest[old] = value
        if old not in partners:
            return value
        product, index = partners[old]
        product = product.replace(
            latest.get(product.inputs[0], product.inputs[0]), *product.operands[1:]
        )
        both = as_line_sums(product, longest_sum, both_sums)
        # A view would be copied to its diff last of all, and hold on to its room until then.
        return reshape(copied(take(both, {1: range(index, index + 1)})), old.shape)

    return graph.rebuilt(change) if partners else graph


_BINDERS = {
    both_sums: "reduce_sum",
    reduce_sum: "reduce_sum",
    reduction.softmax: "softmax",
    reduction.softmax_gradient: "softmax",
    reduction.top_k: "top_k",
}


@kernel(*_BINDERS)
def _along_axis(call: Call, threads: int) -> Iterator[Step]:
    op, attributes = call.value.op, call.value.attributes
    (axis,) = attributes.get("axes") or [attributes["axis"]]
    outer, length, inner = lines_of(call.value.operands[0].shape, axis)
    strips = outer * ceil_div(inner, core().lanes)
    strip_values = max(length * min(inner, core().lanes), core().lanes)
    items = min(strips, 1 + strips * strip_values // ITEM_VALUES)
    lines = {"length": length, "inner": inner, "strips": strips, "items": items}
    lines |= {"count": call.out.shape[axis]}
    assert op is not None
    bind = getattr(core(), _BINDERS[op])
    yield Step(bind(lines), items, [call.out, *call.operands])


@kernel(reduction.lrn, reduction.window_sum)
def _lrn(call: Call, threads: int) -> Iterator[Step]:
    *outer, channels = call.out.shape
    pixels, lanes = math.prod(outer), core().lanes
    window = min(call.value.attributes["window"], 2 * channels + 1)  # Any wider sees only zeros.
    margin = round_up(window // 2, lanes)
    pitch = margin + round_up(channels, lanes)
    items = min(pixels, ceil_div(pixels * pitch, ITEM_VALUES // 2))
    sizes = {"pixels": pixels, "channels": channels, "items": items, "margin": margin}
    plain = {"alpha": 0, "beta": 0, "k": 0, "only_sums": call.value.op is reduction.window_sum}
    bound = core().lrn({**plain, **call.value.attributes, **sizes, "window": window})
    yield Step(bound, items, [call.out, *call.operands], ceil_div(pixels, items) * pitch + margin)
