"""Recorded computations: ops, and the immutable graph of values that they make.

Every new input size walks and rebuilds a graph many times, so Cython compiles this module as it
stands. An edit takes effect after ``make build``.
"""

import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hybridnet.host_memory import Array
from hybridnet.limits import AXES, DECLARED_VALUES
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
        return _record(self, operands, attributes, frozenset(attributes.items()), None)

    def __repr__(self) -> str:
        return self.name


class Value:
    """The result of an op, or a leaf. Equal expressions are the same object, so work is shared."""

    __slots__ = (
        *("__weakref__", "op", "operands", "attributes", "signature"),
        *("shape", "size", "is_constant", "label"),
    )
    op: Op | None
    operands: tuple[Any, ...]  # Each is a Value or None.
    attributes: Mapping[str, Any]
    signature: Hashable  # The attributes, as a key that knows its hash.
    shape: Shape
    size: int
    is_constant: bool  # It depends on weights alone.
    label: str  # The layer that it comes from.

    @property
    def source(self) -> Any:
        """What a leaf stands for."""
        return self.attributes["source"]

    @property
    def inputs(self) -> list["Value"]:
        return [x for x in self.operands if x is not None]

    def replace(self, *operands: "Value | None", **changes: Any) -> "Value":
        """Return the same op on other operands (if any are given) and attributes."""
        return _replaced(self, operands or self.operands, changes)

    def __repr__(self) -> str:
        return f"<{self.op or 'leaf'} {self.shape}>"


class _Entry(weakref.ref[Value]):
    __slots__ = ("key",)
    key: Hashable


# A WeakValueDictionary would take longer than all else that a new value needs. There is no lock:
# `setdefault` is atomic, and compiled code keeps the GIL while it compares the keys of leaves. For
# other values, a lost race only leaves some work unshared.
_interned: dict[Hashable, _Entry] = {}


def _find(key: Hashable) -> Value | None:
    entry = _interned.get(key)
    return None if entry is None else entry()


def _intern(key: Hashable, value: Value) -> Value:
    """Of two threads that record one expression, the second takes the first's."""
    entry = _Entry(value, _forget)
    entry.key = key
    if (first := _interned.setdefault(key, entry)()) is not None:
        return first
    _interned[key] = entry
    return value


def _forget(entry: _Entry) -> None:
    if _interned.get(entry.key) is entry:
        _interned.pop(entry.key, None)


def _record(
    op: Op,
    operands: tuple[Value | None, ...],
    attributes: Mapping[str, Any],
    signature: Hashable,
    model: Value | None,
) -> Value:
    """Most rewrites change no shape, and then the ``model`` that they start from has the answer."""
    key = op, operands, signature
    if (found := _find(key)) is not None:
        return found
    shapes = [x and x.shape for x in operands]
    if model and model.signature is signature and shapes == [x and x.shape for x in model.operands]:
        shape, size = model.shape, model.size
    elif not (size := _size_if_usual(shape := op.shape(*shapes, **attributes))):
        size = math.prod(shape := check_shape(shape))
    value = Value()
    value.op, value.operands, value.label = op, operands, ""
    value.attributes, value.signature = attributes, signature
    value.shape, value.size = shape, size
    value.is_constant = not [x for x in operands if x and not x.is_constant]
    return _intern(key, value)


def _size_if_usual(shape: Any) -> int:
    """Return 0 for any shape that `check_shape` might refuse or change."""
    size = int(type(shape) is tuple and len(shape) <= AXES)
    for side in shape:
        size *= side if type(side) is int and side > 0 else 0
    return size if size <= DECLARED_VALUES else 0


def _replaced(old: Value, operands: tuple[Value | None, ...], changes: Any) -> Value:
    assert old.op is not None
    attributes = {**old.attributes, **changes} if changes else old.attributes
    signature = frozenset(attributes.items()) if changes else old.signature
    value = _record(old.op, operands, attributes, signature, old)
    value.label = value.label or old.label
    return value


def leaf(source: Hashable, shape: Shape, *, constant: bool = False) -> Value:
    """Return the value that stands for an input or, if ``constant``, for a weight."""
    key = source, shape, constant
    if (found := _find(key)) is not None:
        return found
    value = Value()
    value.op, value.operands, value.label = None, (), ""
    value.attributes, value.signature = {"source": source}, None
    value.shape, value.size, value.is_constant = shape, math.prod(shape), constant
    return _intern(key, value)


def in_order(
    outputs: Iterable[Value],
    enter: Callable[[Value], bool] | None = None,
    seen: set[Value] | None = None,
) -> list[Value]:
    """Return the values that the outputs need, each after its operands.

    A value that ``enter`` declines is listed, but its operands are not visited. One that is
    in ``seen`` is left out, and the others are added to it.
    """
    order: list[Value] = []
    seen = set() if seen is None else seen
    path: list[Value] = []  # Not recursive: nets can be thousands of ops deep.
    pending = [iter(outputs)]
    while pending:
        for value in pending[-1]:
            if value is not None and value not in seen:
                seen.add(value)
                if enter is None or enter(value):
                    path.append(value)
                    pending.append(iter(value.operands))
                    break
                order.append(value)
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def is_variable(value: Value) -> bool:
    return not value.is_constant


def count_readers(order: Iterable[Value], outputs: Iterable[Value]) -> dict[Value, int]:
    """Count each value's uses as an operand or as an output."""
    readers: dict[Value, int] = {}
    for x in outputs:
        readers[x] = readers.get(x, 0) + 1
    for value in order:
        for x in value.operands:
            readers[x] = readers.get(x, 0) + 1
    return readers


IsPrivate = Callable[[Value], bool]


def rebuild(
    order: Iterable[Value], outputs: Sequence[Value], change: Callable[[Value, Value], Value]
) -> list[Value]:
    """Replace each value in turn by ``change(value, the same op on the replaced operands)``."""
    new: dict[Value, Value] = {}
    for old in order:
        operands = tuple([new.get(x, x) for x in old.operands]) if new else old.operands
        value = change(old, old if operands == old.operands else _replaced(old, operands, None))
        if value is not old:
            new[old], value.label = value, value.label or old.label
    return list(map(new.get, outputs, outputs))


class Graph:
    """The values that some outputs need. A pass that changes none returns the graph it was given.

    Constants are left out, unless they are asked for.
    """

    def __init__(self, outputs: Iterable[Value], *, constants_too: bool = False) -> None:
        self.outputs, self._constants_too = list(outputs), constants_too
        order = in_order(self.outputs, None if constants_too else is_variable)
        self.order = order if constants_too else [x for x in order if not x.is_constant]
        self.readers = count_readers(self.order, self.outputs)

    def rebuilt(self, change: Callable[[Value, Value], Value]) -> "Graph":
        outputs = rebuild(self.order, self.outputs, change)
        if outputs == self.outputs:
            return self
        return Graph(outputs, constants_too=self._constants_too)

    def rewritten(self, rule: Callable[[Value, IsPrivate], Value]) -> "Graph":
        """Pass each op, from the leaves up, through ``rule(value, is_private)``.

        ``is_private(operand)`` says that nothing else reads the operand, so that absorbing it saves
        its work. Values never change, so absorbing a shared one would be wasteful but not wrong.
        """
        return self.rebuilt(_Rewriting(rule, self.readers).change)


class _Rewriting:
    """Compiled, two closures would form a cycle, and keep a dropped net's weights alive."""

    def __init__(self, rule: Callable[[Value, IsPrivate], Value], readers: dict[Value, int]):
        self._rule, self._old_readers = rule, readers
        self._readers: dict[Value, int] = {}

    def is_private(self, operand: Value) -> bool:
        unchanged = self._old_readers.get(operand, 0) * operand.is_constant
        return self._readers.get(operand, unchanged) <= 1

    def change(self, old: Value, value: Value) -> Value:
        if old.op is not None:
            value = self._rule(value, self.is_private)
        self._readers[value] = self._readers.get(value, 0) + self._old_readers[old]
        return value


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
