"""Turning a graph into kernel calls on memory: views, explicit copies and one shared arena."""

from collections.abc import Iterable, Sequence

from hybridnet.errors import ShapeError
from hybridnet.graph import Op, Value, count_readers, in_order
from hybridnet.limits import check_tensor
from hybridnet.plan.arena import allocate
from hybridnet.plan.views import Call, Region, View
from hybridnet.primitives.movement import copied, dense_strides, joined, keeps_memory_order
from hybridnet.primitives.sequence import copy_sequence
from hybridnet.tensor import Shape


class Schedule:
    """The calls that compute ``outputs``, each into a slot of its own, from ``inputs``.

    If ``precomputed``, constants are not computed here but listed, to be passed in further slots.
    """

    def __init__(
        self,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        precomputed: bool,
        region: Region | None,
    ) -> None:
        order = in_order(outputs, lambda value: not (precomputed and value.is_constant))
        self.constants = [value for value in order if precomputed and value.is_constant]
        self.calls: list[Call] = []
        slots = [
            View.dense(x.shape, i) for i, x in enumerate([*inputs, *outputs, *self.constants], 1)
        ]
        results = slots[len(inputs) : len(inputs) + len(outputs)]
        if region is not None:
            results = [region.within(results[0].buffer.slot)]
        self.slot_sizes = [view.buffer.size for view in slots[: len(inputs)] + results]
        self._views = dict(zip(inputs, slots, strict=False))
        self._views.update(zip(self.constants, slots[len(inputs) + len(outputs) :], strict=True))
        self._dense_copies: dict[Value, View] = {}
        computed = [value for value in order if value not in self._views]

        labels = _inherited_labels(computed)
        self._destinations = self._find_destinations(computed, outputs, results)
        for value in computed:
            self._add(value, labels[value])
        for value, result in zip(outputs, results, strict=True):
            view = self._dense_copies.get(value) or self._views[value]
            if view.buffer is not result.buffer:
                self._call(copied(value), result, [view], labels.get(value, ""))
        self.arena_size = allocate(self.calls)

    def overwritable_inputs(self) -> frozenset[int]:
        """Return the inputs where the one output may start: none of their values is read late."""
        *slots, result = range(1, 1 + len(self.slot_sizes))
        safe, is_written = set(slots), False
        for value, out, operands, _ in self.calls:
            if not (writes := out.buffer.slot == result) and not is_written:
                continue
            assert value.op is not None
            for position, view in enumerate(operands):
                if view is not None and view.buffer.slot in safe:
                    keeps_pace = value.op.elementwise or position == value.op.overwrites
                    if is_written or not (keeps_pace and view._replace(buffer=out.buffer) == out):
                        safe.remove(view.buffer.slot)
            is_written |= writes
        return frozenset(slot - 1 for slot in safe)

    def _find_destinations(
        self, computed: list[Value], outputs: Sequence[Value], results: list[View]
    ) -> dict[Value, View]:
        """Find the values that can be written straight to an output or into a larger whole."""
        destinations: dict[Value, View] = {}
        for value, result in zip(outputs, results, strict=True):
            while value not in self._views and keeps_memory_order(value):
                value = value.operands[0]
            if value not in self._views and result.is_dense:
                place = result._replace(shape=value.shape, strides=dense_strides(value.shape))
                destinations.setdefault(value, place)

        readers = count_readers(computed, outputs)
        for join in reversed(computed):
            rest = join.operands[1] if join.op is copy_sequence else None
            if rest and rest.op is copy_sequence and readers[rest] == 1 and rest not in self._views:
                destinations[rest] = destinations.setdefault(join, View.dense(join.shape))
            if join.op is not joined:
                continue
            if join not in destinations:
                destinations[join] = _already_joined(join, destinations) or View.dense(join.shape)
            for part, place in zip(join.operands, destinations[join].parts(join), strict=True):
                if part not in self._views and not part.op.view and _can_write(part.op, place):
                    destinations.setdefault(part, place)
        return destinations

    def _add(self, value: Value, label: str) -> None:
        assert value.op is not None, f"{value.source} is not among the inputs"
        operands = [x and self._operand(x, value, i, label) for i, x in enumerate(value.operands)]
        if value.op.view is not None:
            (x,) = operands
            offset, strides = value.op.view(x.shape, x.strides, **value.attributes)
            self._views[value] = View(x.buffer, x.offset + offset, value.shape, strides)
            return
        out = self._views[value] = self._place_for(value)
        if value.op is joined:
            for part, view, place in zip(value.operands, operands, out.parts(value), strict=True):
                if view != place:
                    self._call(copied(part), place, [view], label)
        else:
            self._call(value, out, operands, label)

    def _operand(self, x: Value, reader: Value, index: int, label: str) -> View:
        assert reader.op is not None
        view = self._views[x]
        if view.strides == dense_strides(view.shape):
            return view
        if reader.op.reads_strided or (reader.op.elementwise and _has_rows(view, reader.shape)):
            return view
        if (
            reader.op.reads_pitched
            and index == 0
            and _gaps_of(view) == {1}
            and view.strides[-1] == 1
        ):
            return view
        return self._dense(x, label)

    def _place_for(self, value: Value) -> View:
        return self._destinations.get(value) or View.dense(value.shape)

    def _dense(self, value: Value, label: str) -> View:
        view = self._views[value]
        if view.is_dense:
            return view._replace(strides=dense_strides(view.shape))
        if value not in self._dense_copies:
            place = self._place_for(value)
            self._dense_copies[value] = place if place.is_dense else View.dense(value.shape)
            self._call(copied(value), self._dense_copies[value], [view], label)
        return self._dense_copies[value]

    def _call(self, value: Value, out: View, operands: list[View | None], label: str) -> None:
        if out.size:
            check_sizes(label, [x.buffer.size for x in (out, *operands) if x])
            self.calls.append(Call(value, out, operands, label))


def check_sizes(label: str, sizes: Iterable[int]) -> None:
    """Every kernel's operands pass here, whatever made them."""
    try:
        check_tensor([max(sizes)])
    except ShapeError as error:
        raise ShapeError(f"layer {label!r}: {error}" if label else str(error)) from None


def _already_joined(join: Value, destinations: dict[Value, View]) -> View | None:
    """Return where its parts lie in a row within a later, longer join, as in a DenseNet."""
    if (first := destinations.get(join.operands[0])) is None:
        return None
    whole = first._replace(shape=join.shape)
    return whole if whole.parts(join) == list(map(destinations.get, join.operands)) else None


def _can_write(op: Op, place: View) -> bool:
    if op is joined or place.is_dense:
        return True
    if op.elementwise and place.shape[-1] == 1:
        return False  # Its kernel writes in runs.
    return op.writes_pitched and _gaps_of(place) <= ({1, 2} if op.writes_lines else {1})


def _gaps_of(view: View) -> set[int]:
    """Return the axes, counted from the end, that are followed by a gap: 1 for each pixel."""
    return {
        len(view.shape) - axis
        for axis in range(1, len(view.shape))
        if view.strides[axis - 1] != view.shape[axis] * view.strides[axis]
    }


def _has_rows(view: View, shape: Shape) -> bool:
    """Whether an element-wise kernel can read it as it lies: in runs, or one value to a run."""
    steps = [
        step * (n > 1)
        for step, n, size in zip(view.strides, view.shape, shape, strict=True)
        if size > 1
    ]
    return 0 < len(steps) <= 4 and steps[-1] <= 1 and min(steps) >= 0


def _inherited_labels(order: list[Value]) -> dict[Value, str]:
    """A value that no layer gave as a top belongs to the layer that reads it."""
    labels: dict[Value, str] = {}
    for value in reversed(order):
        label = labels[value] = value.label or labels.get(value, "")
        for operand in value.operands:
            labels[operand] = label
    return labels
