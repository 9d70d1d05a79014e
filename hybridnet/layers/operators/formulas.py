"""Operators on arrays that follow from constants and shapes, in NumPy and in their own types."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hybridnet.errors import ModelError
from hybridnet.graph import evaluate, leaf
from hybridnet.host_memory import Array
from hybridnet.layers.operators.declaring import (
    OPERATORS,
    Kind,
    Operand,
    call,
    dtype_named,
    integers,
    refusing_nonsense,
)
from hybridnet.limits import check_table, check_tensor
from hybridnet.primitives.declaring import require

READS_ONLY_SHAPE = ("Shape", "Size")


def _shape(x: Operand, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


def _divide(a: Array, b: Array) -> Any:
    """Whole numbers round towards zero."""
    if a.dtype.kind == "f":
        return a / b
    require(b.all(), "it divides by zero.")
    return (a - np.fmod(a, b)) // b


def _range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    """``stash_type`` only matters to 16-bit floats."""
    count = np.ceil((limit.item() - start.item()) / delta.item())
    check_table(int(count), "steps")
    return np.asarray(start + np.arange(max(int(count), 0), dtype=start.dtype) * delta)


def _filled(shape: Array, value: Array) -> Array:
    check_tensor(integers(shape))
    return np.broadcast_to(value.reshape(()), shape)


def _gather(x: Array, indices: Array, *, axis: int = 0) -> Any:
    check_tensor([x.size // max(x.shape[axis], 1), indices.size])
    return np.take(x, indices, axis)


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    def reduce(
        x: Array, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        chosen = tuple(integers(axes)) or (() if noop_with_empty_axes else None)
        return ufunc.reduce(x, chosen, x.dtype, keepdims=bool(keepdims))

    return reduce


_UFUNCS = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}
_BROADCASTING: dict[str, Callable[..., Any]] = {
    **_UFUNCS,
    "Cast": lambda x, *, to: x.astype(dtype_named(to)),
    "Clip": lambda x, min=None, max=None: x if min is max is None else np.clip(x, min, max),
    "Div": _divide,
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
    "Mod": lambda a, b, *, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    "Pow": lambda x, y: np.power(x, y).astype(x.dtype),
    "Where": lambda condition, a, b: np.where(condition, a, b),
}
_FORMULAS: dict[str, Callable[..., Any]] = {
    **_BROADCASTING,
    "ConstantOfShape": _filled,
    "Range": _range,
    "ReduceMax": _reduction(np.maximum),
    "ReduceMin": _reduction(np.minimum),
    "ReduceProd": _reduction(np.multiply),
    "ReduceSum": _reduction(np.add),
    "Shape": _shape,
    "Size": lambda x: np.int64(x.size),
    "Gather": _gather,
}


def is_computable(name: str) -> bool:
    return name in _FORMULAS or (name in OPERATORS and OPERATORS[name].kind is Kind.MOVES)


def compute(
    name: str, inputs: Sequence[Any], attributes: Mapping[str, Any], **context: int
) -> list[Array]:
    if not is_computable(name):
        raise ModelError(f"hybridnet cannot apply {name} to shapes.")
    with refusing_nonsense():
        if name in _BROADCASTING:
            check_tensor(np.broadcast_shapes(*(x.shape for x in inputs if x is not None)))
        if name in _FORMULAS:
            return [np.asarray(call(_FORMULAS[name], inputs, attributes, context))]
        moving = OPERATORS[name]
        operands = [leaf(i, x.shape) if moving.takes_value(i) else x for i, x in enumerate(inputs)]
        results = moving.record(operands, attributes, **context)
        check_tensor([max(y.size for y in results)])
        return [np.asarray(y) for y in evaluate(results, lambda x: inputs[x.source])]
