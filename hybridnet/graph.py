"""Recorded computations: ops, and the immutable graph of values that they make."""

import math
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hybridnet.host_memory import Array
from hybridnet.tensor import Shape, check_shape

Strides = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Op:
    """A primitive. Operands are positional and may be None; attributes are keywords."""

    name: str
    definition: Callable[..., Array]  # In NumPy: the specification and the test oracle.
    shape: Callable[..., Shape]  # From the operands' shapes. It refuses those that do not fit.
    # Set if the op only re-indexes: (operand's shape, its strides) -> (offset, strides).
    view: Callable[..., tuple[int, Strides]] | None = None
    elementwise: bool = False
    along_axis: bool = False  # It treats every axis alike, except its `axis` or `axes`.
    flops: Callable[["Value"], int] | None = None
    mutates: bool = False  # It also writes to its operands, which must be a plan's own inputs.
    refusal: Callable[["Value", float], str] | None = None  # Of a value that its kernel met.
    # What every backend's kernel promises, and the memory planner relies on:
    reads_strided: bool = False  # Operands need not be contiguous.
    reads_pitched: bool = False  # The first may be a range of a wider array's last axis.
    writes_pitched: bool = False  # The output may be a range of a wider array's last axis.
    writes_lines: bool = False  # Its lines of pixels may also lie apart.
    overwrites: int | None = None  # The output may take this operand's memory.

    def __call__(self, *operands: "Value | None", **attributes: Any) -> "Value":
        key = (self, operands, *sorted(attributes.items()))
        value = _interned.get(key)
        if value is None:
            shapes = [None if x is None else x.shape for x in operands]
            constant = all(x.is_constant for x in operands if x is not None)
            shape = check_shape(self.shape(*shapes, **attributes))
            value = _intern(key, Value(self, operands, attributes, shape, constant))
        return value

    def __repr__(self) -> str:
        return self.name


@dataclass(eq=False, slots=True, weakref_slot=True)
class Value:
    """The result of an op, or a leaf. Equal expressions are the same object, so work is shared."""

    op: Op | None
    operands: tuple[Any, ...]  # Each is a Value or None.
    attributes: Mapping[str, Any]
    shape: Shape
    is_constant: bool  # It depends on weights alone.
    label: str = ""  # The layer that it comes from.

    @property
    def source(self) -> Any:
        """What a leaf stands for."""
        return self.attributes["source"]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def inputs(self) -> list["Value"]:
        return [x for x in self.operands if x is not None]

    def replace(self, *operands: "Value | None", **changes: Any) -> "Value":
        """Return the same op on other operands (if any are given) and attributes."""
        assert self.op is not None
        value = self.op(*(operands or self.operands), **{**self.attributes, **changes})
        value.label = value.label or self.label
        return value

    def __repr__(self) -> str:
        return f"<{self.op or 'leaf'} {self.shape}>"


_interned: weakref.WeakValueDictionary[Hashable, Value] = weakref.WeakValueDictionary()
_interning = threading.RLock()
os.register_at_fork(after_in_child=lambda: globals().update(_interning=threading.RLock()))


def _intern(key: Hashable, value: Value) -> Value:
    """Of two threads that record the same expression, the second takes the first one's value."""
    with _interning:
        return _interned.setdefault(key, value)


def leaf(source: Hashable, shape: Shape, *, constant: bool = False) -> Value:
    """Return the value that stands for an input or, if ``constant``, for a weight."""
    fresh = Value(None, (), {"source": source}, shape, constant)
    return _intern((source, shape, constant), fresh)


def in_order(
    outputs: Iterable[Value], enter: Callable[[Value], bool] = lambda value: True
) -> list[Value]:
    """Return the values that the outputs need, each after its operands.

    A value that ``enter`` declines is listed, but its operands are not visited.
    """
    order: list[Value] = []
    seen: set[Value] = set()
    stack = [(value, False) for value in reversed(list(outputs))]
    while stack:  # Not recursive: nets can be thousands of ops deep.
        value, operands_done = stack.pop()
        if operands_done:
            order.append(value)
        elif value not in seen:
            seen.add(value)
            stack.append((value, True))
            if enter(value):
                stack += [(x, False) for x in reversed(value.operands) if x is not None]
    return order


def is_variable(value: Value) -> bool:
    return not value.is_constant


def count_readers(order: Iterable[Value], outputs: Iterable[Value]) -> Counter[Value]:
    """Count each value's uses as an operand or as an output."""
    return Counter([*outputs, *(x for value in order for x in value.operands)])


Rule = Callable[[Value, Callable[[Value], bool]], Value]


def rewrite(outputs: Sequence[Value], rule: Rule, *, constants_too: bool = False) -> list[Value]:
    """Rebuild the graph from its leaves up, passing each op through ``rule(value, is_private)``.

    ``is_private(operand)`` says that nothing else reads the operand, so that absorbing it saves
    its work. Values never change, so absorbing a shared one would be wasteful but not wrong.
    """
    order = in_order(outputs) if constants_too else in_order(outputs, is_variable)
    old_readers = count_readers(order, outputs)
    readers: Counter[Value] = Counter()

    def change(old: Value, value: Value) -> Value:
        if old.op is not None and (constants_too or not old.is_constant):
            value = rule(value, lambda operand: readers[operand] <= 1)
        readers[value] += old_readers[old]
        return value

    return rebuild(order, outputs, change)


def rebuild(
    order: Iterable[Value], outputs: Sequence[Value], change: Callable[[Value, Value], Value]
) -> list[Value]:
    """Replace each value in turn by ``change(value, the same op on the replaced operands)``."""
    new: dict[Value, Value] = {}
    for old in order:
        operands = tuple([new.get(x, x) for x in old.operands])
        value = new[old] = change(old, old if operands == old.operands else old.replace(*operands))
        value.label = value.label or old.label
    return [new.get(old, old) for old in outputs]


def evaluate(outputs: Sequence[Value], values_of: Callable[[Value], Array]) -> list[Array]:
    """Compute a graph by its ops' NumPy definitions, given the values of each leaf."""
    arrays: dict[Value | None, Any] = {None: None}
    for value in in_order(outputs):
        if value.op is None:
            arrays[value] = values_of(value)
        else:
            operands = [arrays[x] for x in value.operands]
            arrays[value] = value.op.definition(*operands, **value.attributes)
    return [arrays[value] for value in outputs]
