"""Declaring operators, and what they all do with their inputs.

An operator is a function. Its inputs are positional, and its attributes are keywords, so one that
it does not know is refused. An input annotated as an `Array` must be known when the layer records.
"""

import functools
import inspect
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import numpy as np

from hybridnet.errors import HybridnetError, ModelError, ShapeError, allocating
from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.layers.base import axis_of
from hybridnet.primitives.declaring import require
from hybridnet.primitives.movement import constant, literal, reshape, reshaped
from hybridnet.tensor import Shape

Operand = Value | Array
Integers = Array | Sequence[int]  # An input that earlier opsets have as an attribute.

_Function = TypeVar("_Function", bound=Callable[..., Value | list[Value]])


class Kind(Enum):
    COMPUTES = auto()  # It is right for floats alone.
    SELECTS = auto()  # It compares or picks values, so whole numbers stay exact.
    MOVES = auto()  # Its ops' NumPy definitions even keep their type.


class Operator:
    def __init__(self, function: Callable[..., Value | list[Value]], kind: Kind) -> None:
        self._function, self.kind = function, kind
        self._inputs = [x for x in _parameters(function).values() if x.kind != x.KEYWORD_ONLY]

    def takes_value(self, index: int) -> bool:
        """Whether that input may change from pass to pass."""
        annotation = self._input(index).annotation
        return Value in (annotation, *get_args(annotation))

    def _input(self, index: int) -> inspect.Parameter:
        return self._inputs[min(index, len(self._inputs) - 1)]

    def record(
        self, inputs: Sequence[Operand | None], attributes: Mapping[str, Any], **context: int
    ) -> list[Value]:
        operands = list(inputs)
        for index, x in enumerate(inputs):
            parameter = self._input(index)
            if x is None and parameter.default is not None:
                raise ModelError(f"its input {parameter.name!r} is missing.")
            if isinstance(x, Value) and not self.takes_value(index):
                raise ModelError(
                    f"its input {parameter.name!r} depends on the values of the model's inputs. "
                    "It must follow from constants and shapes alone."
                )
            if isinstance(x, np.ndarray) and self.takes_value(index):
                operands[index] = as_value(x)
        results = call(self._function, operands, attributes, context)
        return [results] if isinstance(results, Value) else results


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, kind: Kind = Kind.COMPUTES) -> Callable[[_Function], _Function]:
    def declare(function: _Function) -> _Function:
        OPERATORS.update(dict.fromkeys(names, Operator(function, kind)))
        return function

    return declare


def call(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    context: Mapping[str, int],
) -> Any:
    """The ``context`` has ``opset`` and the number of ``outputs``, for a function that asks."""
    known = _parameters(function)
    if unknown := attributes.keys() - known:
        raise ModelError(f"hybridnet does not support its attribute {min(unknown)!r}.")
    for name, value in attributes.items():
        if not _is_a(value, known[name].annotation):
            raise ModelError(f"its attribute {name!r} cannot be {reprlib.repr(value)}.")
    with refusing_nonsense():
        return function(*inputs, **attributes, **{k: v for k, v in context.items() if k in known})


@functools.cache
def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return {} if isinstance(function, np.ufunc) else inspect.signature(function).parameters


def _is_a(value: Any, annotation: Any) -> bool:
    """Ops hand their attributes on to kernels, which is too late to find a wrong type."""
    if annotation in (inspect.Parameter.empty, Any):
        return True
    if annotation == Sequence[int]:
        return isinstance(value, list) and all(isinstance(x, int) for x in value)
    if get_origin(annotation) in (Union, UnionType):
        return any(_is_a(value, member) for member in get_args(annotation))
    return type(value) is annotation or (annotation is float and type(value) is int)


@contextmanager
def refusing_nonsense() -> Iterator[None]:
    """A file can put any array or number anywhere. What Python says of it is the explanation."""
    try:
        with np.errstate(all="ignore"), allocating():
            yield
    except HybridnetError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as e:
        raise ShapeError(f"its inputs or attributes make no sense ({e}).") from e


def choice(name: str, given: Any, *choices: Any) -> None:
    if given not in choices:
        raise ModelError(f"its {name} must be {' or '.join(map(repr, choices))}, not {given!r}.")


def dtype_named(name: str) -> np.dtype[Any]:
    """NumPy would also take text, objects, and records of any size."""
    if not re.fullmatch(r"bool|(u?int|float)(16|32|64)|u?int8", name):
        raise ModelError(f"its dtype {name!r} is not one of NumPy's for real numbers.")
    return np.dtype(name)


def as_value(array: Array) -> Value:
    if array.dtype.kind in "iu" and (array.astype(np.float32).astype(array.dtype) != array).any():
        raise ModelError("it has whole numbers beyond 2**24, which float32 cannot hold exactly.")
    return constant(array)


def known(x: Value) -> Array | None:
    """Return its values if no pass and no training can change them."""
    fixed = x.operands[0] if x.op is reshaped else x
    return literal.definition(**fixed.attributes).reshape(x.shape) if fixed.op is literal else None


def number(x: Value) -> float | None:
    values = known(x) if x.size == 1 else None
    return None if values is None else float(values.item())


def integers(given: Integers | int | None, default: Iterable[int] = ()) -> list[int]:
    numbers = list(default) if given is None else np.ravel(given).tolist()
    if not all(type(x) is int for x in numbers):
        raise ModelError(f"it takes whole numbers, not {reprlib.repr(numbers)}.")
    return numbers


def axes_of(shape: Shape, axes: Iterable[int]) -> list[int]:
    resolved = [axis_of(shape, axis) for axis in axes]
    require(len(set(resolved)) == len(resolved), f"the axes {resolved} repeat.")
    return resolved


def with_rank(x: Value, rank: int) -> Value:
    require(len(x.shape) <= rank, f"{x.shape} has more than {rank} axes.")
    return reshape(x, (*[1] * (rank - len(x.shape)), *x.shape))


def aligned(*operands: Value) -> list[Value]:
    """Give the operands one rank, as NumPy's broadcasting does."""
    rank = max(len(x.shape) for x in operands)
    return [with_rank(x, rank) for x in operands]
