"""Recording a backward stage as a graph of ops, on top of the traces of its forward passes."""

from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

from hybridnet.blob import Blob
from hybridnet.gradients import total
from hybridnet.graph import Value, in_order, leaf, rebuild
from hybridnet.layers import GraphLayer
from hybridnet.net.flow import BackwardStage, Flow
from hybridnet.net.structure import Structure
from hybridnet.net.trace import Recording, Trace
from hybridnet.plan.rewrite import final_permutations
from hybridnet.primitives.movement import permute, permuted, reshape, reshaped, unpermute
from hybridnet.storage import Storage
from hybridnet.tensor import Shape


class Origin(NamedTuple):
    """Where a layer last ran."""

    trace: Trace
    unread: frozenset[Hashable]  # The memories that no script has touched since.


class Saved(NamedTuple):
    """A value of a forward pass, which that pass keeps or can compute again."""

    trace: Trace
    value: Value


class BackwardTrace(Recording):
    """Its memories are diffs, blobs' data and `Saved` values.

    As in Caffe, a layer reads the blobs and weights as they are now. A blob that was never written,
    or that a later layer overwrote, comes from the forward pass instead, in that pass's own layout.
    """

    def __init__(
        self,
        structure: Structure,
        stage: BackwardStage,
        origins: Sequence[Origin],
        zeros: Sequence[bool],
    ) -> None:
        super().__init__()
        self._structure = structure
        self._zeros = {diff for diff, is_zero in zip(stage.diffs, zeros, strict=True) if is_zero}
        self.shapes: dict[str, Shape] = {}  # What the blobs must still have.
        self.cleared: set[Storage] = set()  # The diffs that it makes zeros.
        self._terms: dict[Storage, list[Value]] = {}  # Of each weight's diff.
        for (layer, flow), origin in zip(stage.flows.items(), origins, strict=True):
            with structure.blaming(layer.spec):
                self._add(layer, flow, origin)

        self.accumulated = set(self._terms)
        for diff, terms in self._terms.items():
            gradient = total([reshape(term, terms[0].shape) for term in terms])
            old = [] if diff in self._zeros else [self._held_by(diff, gradient.shape)]
            self.values[diff] = total([gradient, *old])
        self._choose_layouts()

    def _add(self, layer: GraphLayer, flow: Flow, origin: Origin) -> None:
        blobs, operands = self._structure.blobs, origin.trace.operands[layer]
        # On stand-ins, since two bottoms may be one value, and ops may look through a real one.
        bottoms = [leaf((layer, i), x.shape) for i, x in enumerate(operands)]
        tops = layer.record(bottoms)
        named = (
            [*zip(layer.bottom_names, bottoms, strict=False)],
            [*zip(layer.top_names, tops, strict=False)],
        )
        self.shapes.update((name, x.shape) for name, x in named[0] + named[1])
        if layer.shares_memory and layer.shares_diffs:
            return
        gradients = layer.backward(
            bottoms, tops, [self._diff(blobs[name], x) for name, x in named[1]]
        )
        to_bottoms = {
            name: None if i in layer.passive_bottoms else gradients.get(x)
            for i, (name, x) in enumerate(named[0])
            if flow.bottoms[i]
        }
        to_weights = [
            (blob, gradients[x])
            for blob, x, learns in zip(layer.blobs, layer.weights, flow.weights, strict=True)
            if learns and x in gradients
        ]

        wanted = [*filter(None, to_bottoms.values()), *(gradient for _, gradient in to_weights)]
        current = self._current_blobs(layer, origin, named)
        real = dict(
            zip(
                wanted,
                self._realised(wanted, bottoms, tops, operands, current, origin),
                strict=True,
            )
        )
        self._claim(list(real.values()), layer.name)
        for name, gradient in to_bottoms.items():
            self._write(blobs[name].gradient.storage, gradient and real[gradient])
        for blob, gradient in to_weights:
            self._terms.setdefault(blob.gradient.storage, []).append(real[gradient])

    def _diff(self, blob: Blob, top: Value) -> Value | None:
        diff = blob.gradient.storage
        if diff in self.cleared or (diff in self._zeros and diff not in self.values):
            return None
        value = self._held_by(diff, top.shape)
        self._claim([value], value.label)
        return value

    def _write(self, diff: Storage, gradient: Value | None) -> None:
        if gradient is None:
            self.values.pop(diff, None)
            self.cleared.add(diff)
        else:
            self.values[diff] = gradient
            self.cleared.discard(diff)

    def _current_blobs(
        self, layer: GraphLayer, origin: Origin, named: Sequence[Sequence[tuple[str, Value]]]
    ) -> dict[Value, Storage]:
        """Return the bottoms and tops that their blobs still hold."""
        structure, current = self._structure, {}
        for end, writers in zip(named, (layer.index, layer.index + 1), strict=True):
            for name, value in end:
                memory = structure.memory_of[name]
                if structure.last_writer[memory] < writers and memory not in origin.unread:
                    current[value] = structure.blobs[memory].storage
        return current

    def _realised(
        self,
        gradients: list[Value],
        bottoms: list[Value],
        tops: list[Value],
        operands: list[Value],
        current: dict[Value, Storage],
        origin: Origin,
    ) -> list[Value]:
        """Put what the forward pass computed in place of the stand-ins and all made from them.

        An element-wise step within the layer is cheaper to repeat than to keep.
        """
        actual = dict(zip(bottoms, operands, strict=True))

        def substitute(old: Value, value: Value) -> Value:
            return actual.setdefault(old, _simplified(value))

        rebuild(in_order(tops), tops, substitute)
        kept = {
            x
            for x in actual
            if not x.is_constant
            and (x.op is None or x in tops or not (x.op.view or x.op.elementwise))
        }

        def recall(old: Value, value: Value) -> Value:
            if old in kept and old in current:
                return self._held_by(current[old], old.shape)
            return _recalled(origin.trace, actual[old]) if old in kept else value

        order = in_order(gradients, lambda x: x not in kept and x not in self._seen)
        return rebuild(order, gradients, recall)

    def _choose_layouts(self) -> None:
        """Keep each saved value in the order in which its plan computes it."""
        outputs = list(self.values.values())
        order = in_order(outputs)
        leaves = [x for x in order if x.op is None and isinstance(x.source, Saved)]
        stored = {}
        for x, axes in zip(
            leaves, final_permutations([x.source.value for x in leaves]), strict=True
        ):
            saved = x.source._replace(value=unpermute(x.source.value, axes))
            stored[x] = permute(self._held_by(saved, saved.value.shape), axes)
        outputs = rebuild(order, outputs, lambda old, value: stored.get(old, value))
        self.values = dict(zip(self.values, outputs, strict=True))
        used: Container[Value] = set(in_order(outputs))
        self.inputs = {memory: x for memory, x in self.inputs.items() if x in used}


def _simplified(value: Value) -> Value:
    """What a layer would have recorded on the real operand."""
    if value.op is permuted:
        return permute(value.operands[0], value.attributes["order"])
    return reshape(value.operands[0], value.shape) if value.op is reshaped else value


def _recalled(trace: Trace, value: Value) -> Value:
    if value.is_constant:
        return value
    if value.op is not None and value.op.view:
        return value.replace(_recalled(trace, value.operands[0]))
    return leaf(Saved(trace, value), value.shape)
