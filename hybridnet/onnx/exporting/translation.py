"""From the recordings of a net's layers to ONNX operators."""

from collections.abc import Sequence

import numpy as np

from hybridnet.blob import Blob
from hybridnet.graph import Value, in_order
from hybridnet.layers import HostLayer, Layer
from hybridnet.net.structure import Structure
from hybridnet.onnx.exporting import (  # noqa: F401 (they register)
    arithmetic,
    detection,
    movement,
    resizing,
    windows,
)
from hybridnet.onnx.exporting.formulas import Formulas
from hybridnet.onnx.exporting.recording import Bottom, Recorder, Recording, Walk
from hybridnet.onnx.exporting.rules import CHANNELS_FIRST, LAYER_RULES, REFUSALS, RULES, Axes
from hybridnet.onnx.exporting.terms import Term, overlay, varies
from hybridnet.onnx.exporting.wires import InexactError, Wire, node, upstream, wire
from hybridnet.primitives.movement import padded
from hybridnet.primitives.noise import SEED

_IDIOMS = (arithmetic.find_mean, resizing.find_repetition, resizing.find_interpolation)


class Translation:
    """One graph that is right for all the walks, unless there are ``refusals``."""

    def __init__(self, structure: Structure, recorder: Recorder, walks: Sequence[Walk]) -> None:
        self.walks = [walk for walk in walks if not walk.obstacle]
        self.inputs = {name: Wire() for name in recorder.given}
        self.blobs = dict(self.inputs)  # What each one holds now.
        self.refusals: dict[Layer, str] = {}
        self._memory_of = structure.memory_of
        self._written = {top for spec in structure.definition.net.layer for top in spec.top}
        present = recorder.walk(recorder.given).recordings
        for layer in recorder.route.layers:
            found = (walk.recordings[layer] for walk in walks if layer in walk.recordings)
            recordings = list({id(x): x for x in found}.values())
            bottoms = [self.blobs[name] for name in layer.bottom_names]
            try:
                if walks[0].obstacle and walks[0].obstacle[0] is layer:
                    raise InexactError("it does not take every number of rows that it may be given")
                recordings = recordings or [present[layer]]
                _check_sizes(layer, recordings, present[layer])
                tops = _translate(layer, recordings, bottoms)
            except InexactError as error:
                self.refusals[layer] = str(error)
                tops = [Wire() for _ in layer.top_names]
            for name, top in zip(layer.top_names, tops, strict=True):
                self._store(layer, name, top)

    @property
    def named(self) -> dict[str, Wire]:
        """The blobs, without those of the Split layers that the net added."""
        return {name: x for name, x in self.blobs.items() if name in self._written}

    def _store(self, layer: Layer, name: str, top: Wire) -> None:
        old = self.blobs.get(name)
        if top is not old and name in self._written and (top.layer or top in self.inputs.values()):
            top = top if top.array is not None else node("Identity", top)  # It bears the name.
        self.blobs[name] = top
        for new in upstream([top], lambda x: not x.layer):
            new.layer = new.layer or layer.name or name
        if old and top is not old and not layer.shares_memory:
            # Working in place also changes the blobs that are views of the same memory.
            for other, held in self.blobs.items():
                if other != name and self._memory_of[other] == self._memory_of[name]:
                    view = top if held is old else node("Reshape", top, node("Shape", held))
                    self.blobs[other] = view


def _check_sizes(layer: Layer, recordings: Sequence[Recording], present: Recording) -> None:
    def paddings(recording: Recording) -> int:
        pads = (x for x in in_order(recording.tops) if x.op is padded and not x.is_constant)
        return sum(int(np.count_nonzero(x.attributes["margins"])) for x in pads)

    if paddings(present) > max(map(paddings, recordings[:4])):
        raise InexactError("its kernel is larger than its input")
    for index, top in enumerate(present.tops):
        sizes = zip(*(x.tops[index].shape for x in recordings), strict=True)
        if any(min(each) == max(each) != n for each, n in zip(sizes, top.shape, strict=True)):
            raise InexactError("its top stops growing at some size")
    if layer.shares_memory and min(len(x.shape) for x in present.bottoms + present.tops) > 1:
        before, after = (np.array([x[side][0].shape[0] for x in recordings]) for side in (0, 1))
        if varies(before) and not varies(after):  # It would run, but mix the samples up.
            raise InexactError(f"it sets the first axis to {after[0]}")


def _translate(layer: Layer, recordings: Sequence[Recording], given: Sequence[Wire]) -> list[Wire]:
    terms = overlay([[*x.bottoms, *x.tops] for x in recordings])
    bottoms, tops = terms[: len(given)], terms[len(given) :]
    for bottom, held in zip(bottoms, given, strict=True):
        bottom.wire = held
    formulas, write = Formulas(bottoms), LAYER_RULES.get(type(layer))
    if write and (wires := write(layer, bottoms, formulas)) is not None:
        return list(wires)
    if isinstance(layer, HostLayer):
        raise InexactError("it runs Python code")

    for term in _upstream(tops):
        for find in _IDIOMS:
            find(term)
    order = _upstream(tops)
    for term in reversed(order):
        _ask_for_axes(term)
    for term in order:
        _write(term, formulas)
    return [top.read() for top in tops]


def _upstream(tops: Sequence[Term]) -> list[Term]:
    return in_order(tops)  # type: ignore[arg-type, return-value]


def _ask_for_axes(term: Term) -> None:
    """Settle its order of axes, which its readers have asked for, and ask its operands in turn."""
    axes = RULES[term.kind].axes if term.kind in RULES else Axes.RECORDED
    if axes is Axes.RECORDED or (axes is Axes.IMAGE and term.rank != 4):
        term.order = tuple(range(term.rank))
    elif term.kind == "permuted":
        term.operands[0].order = tuple(term["order"][axis] for axis in term.order)
    elif axes is Axes.IMAGE:
        term.order = term.operands[0].order = CHANNELS_FIRST
    else:
        for operand in filter(None, term.operands):
            operand.order = term.order


def _write(term: Term, formulas: Formulas) -> None:
    value = term.values[0]
    if value.op is None:
        term.wire = term.wire if isinstance(value.source, Bottom) else _weight(value)
        return
    is_constant = all(x.wire.array is not None for x in term.operands if x)
    if is_constant and term.kind == value.op.name and term.is_uniform:
        with np.errstate(all="ignore"):
            array = value.op.definition(*(x and x.array for x in term.operands), **value.attributes)
        term.wire, term.order = wire(np.asarray(array, np.float32)), tuple(range(term.rank))
    elif term.kind in RULES:
        term.wire = RULES[term.kind].write(term, formulas)
    else:
        raise InexactError(REFUSALS.get(term.kind, f"the op {term.kind} has no rule"))


def _weight(value: Value) -> Wire:
    if value is SEED:
        raise InexactError(REFUSALS["scrambled"])
    if not isinstance(value.source, Blob):
        raise InexactError("it keeps state from one pass to the next; set expose_hidden")
    return wire(value.source.read())
