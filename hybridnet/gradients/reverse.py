"""Reverse-mode differentiation of a graph."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hybridnet.graph import Op, Value, in_order
from hybridnet.primitives.convolution import linear, multiply_transposed
from hybridnet.primitives.elementwise import UNBOUNDED, scale_shift
from hybridnet.primitives.movement import concat, padded, permute

# rule(dy, y, *operands, **attributes) gives a gradient, or None, for each of the first operands.
Rule = Callable[..., Sequence[Value | None]]

rules: dict[Op, Rule] = {}


def gradient_of(op: Op) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        rules[op] = rule
        return rule

    return register


def no_gradient(*_: Any, **__: Any) -> Sequence[Value]:
    return []


def backpropagate(seeds: Iterable[tuple[Value, Value | None]]) -> dict[Value, Value]:
    """Return the gradient of each leaf, given pairs of a value and its gradient.

    Recording a gradient costs next to nothing, and no plan computes those that nobody asks for.
    """
    parts: defaultdict[Value, list[Value]] = defaultdict(list)
    for value, gradient in seeds:
        if gradient is not None:
            parts[value].append(gradient)
    gradients = {}
    for value in reversed(in_order(parts)):
        if value not in parts:
            continue
        dy = total(parts.pop(value))
        if value.op is None:
            gradients[value] = dy
            continue
        results = rules[value.op](dy, value, *value.operands, **value.attributes)
        for operand, gradient in zip(value.operands, results, strict=False):
            if operand is not None and gradient is not None:
                parts[operand].append(gradient)
    return gradients


def total(parts: Sequence[Value]) -> Value:
    """Add gradients up. The steps of a recurrent layer would each write a whole array."""
    if len(parts) > 1 and (joined := _as_tiles(parts) or _as_one_product(parts)):
        return joined
    return functools.reduce(lambda a, b: scale_shift(a, 1, b), parts)


def _as_tiles(parts: Sequence[Value]) -> Value | None:
    """Join the gradients of slices that cover an array exactly."""
    if any(x.op is not padded for x in parts):
        return None
    axes = {i for x in parts for i, margin in enumerate(x.attributes["margins"]) if any(margin)}
    axis, end = axes.pop(), 0
    tiles = sorted(parts, key=lambda x: x.attributes["margins"][axis])
    for tile in tiles:
        if axes or tile.attributes["margins"][axis][0] != end:
            return None
        end += tile.operands[0].shape[axis]
    return concat([x.operands[0] for x in tiles], axis) if end == parts[0].shape[axis] else None


def _as_one_product(parts: Sequence[Value]) -> Value | None:
    """A sum of matrix products is one deeper product."""
    for x in parts:
        if x.op is not linear or len(x.shape) != 2 or x.inputs[2:] or x.attributes != UNBOUNDED:
            return None
    a, b = (concat([permute(x.operands[i], (1, 0)) for x in parts], 0) for i in (0, 1))
    return multiply_transposed(permute(a, (1, 0)), permute(b, (1, 0)))
