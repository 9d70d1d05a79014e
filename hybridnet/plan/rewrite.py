"""Rewrites that keep a graph's results and cut its work. None of them knows a layer or a device."""

import itertools
from collections.abc import Sequence

from hybridnet.graph import Graph, IsPrivate, Value
from hybridnet.plan.layout import sink_permutation, unpool_in_planes
from hybridnet.plan.sums import absorb_into_sum
from hybridnet.primitives import movement
from hybridnet.primitives.convolution import RESIDUAL, conv, linear
from hybridnet.primitives.elementwise import UNBOUNDED, affine, prelu, scale_shift
from hybridnet.primitives.movement import joined, sliced


def optimise(graph: Graph) -> Graph:
    graph = fused(graph)
    for rule in (_rejoin, _split_off_subsampling, _hoist_subsampling):
        graph = graph.rewritten(rule)
    return graph


def fused(graph: Graph) -> Graph:
    """The first part of `optimise`. It puts no sizes into ops that had none."""
    for rule in (sink_permutation, unpool_in_planes, absorb_into_sum, _fuse):
        graph = graph.rewritten(rule)
    return graph


def _fuse(value: Value, is_private: IsPrivate) -> Value:
    """Absorb an affine op or a leaky ReLU into the op that produces its input."""
    if value.op is prelu:
        x, slope = value.inputs
        if x.op in (conv, linear) and is_private(x) and _is_open(x) and _is_per_channel(slope, x):
            return x.replace(*x.operands[:-1], _as_vector(slope, x))
    elif value.op is affine:
        x, scale, shift = value.operands
        sides = [(x, shift), (shift, x)] if scale is None and shift is not None else [(x, shift)]
        for producer, addend in sides:
            if producer.shape == value.shape and is_private(producer) and _is_open(producer):
                merge = _merge_affine if producer.op is affine else _merge_epilogue
                if merged := merge(producer, scale, addend):
                    return merged.replace(**value.attributes)
    return value


def _is_open(value: Value) -> bool:
    """Whether the op could end in an activation and does not yet."""
    if value.is_constant or value.op not in (affine, conv, linear):
        return False
    leaks = value.op is not affine and value.operands[-1] is not None
    return not leaks and UNBOUNDED.items() <= value.attributes.items()


def _merge_affine(inner: Value, scale: Value | None, shift: Value | None) -> Value | None:
    x, old_scale, old_shift = inner.operands
    if scale is None and (shift is None or old_shift is None):
        return inner.replace(x, old_scale, shift or old_shift)
    if all(y is None or y.is_constant for y in (old_scale, old_shift, scale, shift)):
        return inner.replace(
            x, _then(old_scale, scale, None) or scale, _then(old_shift, scale, shift)
        )
    return None


def _merge_epilogue(product: Value, scale: Value | None, shift: Value | None) -> Value | None:
    x, weights, bias, residual, _ = product.operands
    if scale is not None:
        if residual is not None or not weights.is_constant or not _is_per_channel(scale, product):
            return None
        scale = _as_vector(scale, product)
        by_output = movement.reshape(scale, scale.shape + (1,) * (len(weights.shape) - 1))
        weights, bias = _scaled(weights, by_output), _then(bias, scale, None)
    if shift is not None:
        if _is_per_channel(shift, product):
            bias = _then(bias, None, _as_vector(shift, product))
        elif residual is None and shift.shape == product.shape:
            residual = shift
        else:
            return None
    return product.replace(x, weights, bias, residual, None)


def _scaled(weights: Value, factors: Value) -> Value:
    """A BatchNorm and then a Scale take one pass over the weights."""
    is_scaled = weights.op is affine and weights.attributes == UNBOUNDED
    return (is_scaled and _merge_affine(weights, factors, None)) or scale_shift(weights, factors)


def _then(x: Value | None, scale: Value | None, shift: Value | None) -> Value | None:
    """x * scale + shift, where an absent x is zero."""
    return shift if x is None else scale_shift(x, scale or 1, shift or 0)


def _is_per_channel(factor: Value, product: Value) -> bool:
    sizes = (1, product.shape[-1])
    return factor.is_constant and factor.size == factor.shape[-1] in sizes


def _as_vector(factor: Value, product: Value) -> Value:
    while movement.keeps_memory_order(factor):  # Each view would take time to schedule.
        factor = factor.operands[0]
    return movement.broadcast(movement.reshape(factor, (factor.size,)), product.shape[-1:])


def _rejoin(value: Value, _: IsPrivate) -> Value:
    """Concatenate a whole instead of all its slices in turn, so that it can be written in place."""
    if value.op is not joined:
        return value
    axis = value.attributes["axis"]
    parts: list[Value] = []
    for whole, run in itertools.groupby(
        value.inputs, lambda x: x.inputs[0] if x.op is sliced else x
    ):
        slices = list(run)
        ends = list(itertools.accumulate((x.shape[axis] for x in slices), initial=0))
        in_turn = (movement.take(whole, {axis: range(*span)}) for span in itertools.pairwise(ends))
        parts += [whole] if ends[-1] == whole.shape[axis] and slices == list(in_turn) else slices
    return movement.concat(parts, axis)


def _split_off_subsampling(value: Value, _: IsPrivate) -> Value:
    """Make a strided 1x1 convolution's disregard for most pixels visible, as a slice."""
    if not _is_pointwise(value) or value.attributes["stride"] == (1, 1):
        return value
    x, *rest = value.operands
    return value.replace(_every(x, value.attributes["stride"]), *rest, stride=(1, 1))


def _hoist_subsampling(value: Value, is_private: IsPrivate) -> Value:
    """Never compute the pixels that a slice drops. ResNet saves a tenth of its arithmetic."""
    if value.op is not sliced or len(value.shape) != 4:
        return value
    x, ranges = value.operands[0], value.attributes["ranges"]
    steps = (ranges[1].step, ranges[2].step)
    if _every(x, steps) is not value:
        return value

    def subsampled(x: Value, depth: int) -> Value:
        if x.op is None or x.is_constant or not is_private(x) or depth == 0:
            return _every(x, steps)
        if x.op.elementwise:
            return x.replace(*(y and subsampled(y, depth - 1) for y in x.operands))
        if x.op is not conv:
            return _every(x, steps)
        operands = list(x.operands)
        operands[RESIDUAL] = operands[RESIDUAL] and subsampled(operands[RESIDUAL], depth - 1)
        if _is_pointwise(x):  # Its stride is already 1.
            return x.replace(subsampled(operands[0], depth - 1), *operands[1:])
        stride = tuple(a * b for a, b in zip(x.attributes["stride"], steps, strict=True))
        return x.replace(*operands, stride=stride)

    return subsampled(x, depth=32)


def _is_pointwise(value: Value) -> bool:
    return (
        value.op is conv
        and value.operands[1].shape[2:] == (1, 1)
        and not any(value.attributes["pad"])
    )


def _every(x: Value, steps: Sequence[int]) -> Value:
    return movement.take(x, {1 + i: range(0, x.shape[1 + i], steps[i]) for i in (0, 1)})
