"""From nodes to layers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from hybridnet.errors import HybridnetError, ModelError, ShapeError
from hybridnet.layers.operators import ON_HOST, OPERATORS, PREFIX
from hybridnet.layers.operators.conditions import ANY_SIZE
from hybridnet.layers.operators.declaring import Kind, refusing_nonsense
from hybridnet.onnx.importing import caffe_layers, dtypes
from hybridnet.onnx.importing.draft import Draft
from hybridnet.onnx.importing.fixed_sizes import FixedSizes
from hybridnet.onnx.importing.folding import Folder, operands
from hybridnet.onnx.importing.inputs import SIDES, default_shapes
from hybridnet.onnx.importing.model import Graph, Model, Node
from hybridnet.onnx.importing.reading import dtype_of
from hybridnet.onnx.importing.tensors import (
    Data,
    Inputs,
    Known,
    Tensor,
    is_constant,
    operator_fields,
)
from hybridnet.tensor import Shape, check_shape

_WITH_WEIGHTS = ("Conv", "Gemm", "MatMul", "PRelu", "Normalization")  # Even of one value.


def translate(model: Model) -> Draft:
    attempts = {tuple(default_shapes(model.inputs, side).items()): None for side in SIDES}
    misfits = []
    for shapes in attempts:
        try:
            return _Translator(model).run(dict(shapes))
        except ShapeError as error:
            misfits.append(error)
        except HybridnetError as error:
            raise ModelError(f"{model.path}: {error}") from None
    raise ModelError(f"{model.path}: {misfits[0]}")


class _Translator:
    def __init__(self, model: Model) -> None:
        self._model, nodes = model, list(model.graph.every_node())
        names = [*(name for x in nodes for name in x.outputs), *(x.name for x in model.inputs)]
        self._draft = Draft(model.path.stem, [*names, *model.graph.outputs])
        self._folder, self._sizes = Folder(model.opset), FixedSizes(model.inputs)
        self._tensors: dict[str, Tensor] = {}
        # A net's outputs are the blobs that nothing reads, so these are made last, as copies.
        self._late = {name for node in nodes for name in node.reads} & {*model.graph.outputs}
        self._final = _only_moved_to_outputs(model.graph)

    def run(self, shapes: dict[str, Shape]) -> Draft:
        model, draft = self._model, self._draft
        for name, dtype, _ in model.inputs:
            dtypes.check_storable(f"its input {name!r}", dtype)
            if name in self._late:
                raise ModelError(f"its input {name!r} is also an output, and a node reads it.")
            shape = check_shape(shapes[name])
            self._tensors[name] = Data(name, dtype, shape, dtypes.is_wide(dtype))
            draft.add(name, {name: shape}, type="Input", input_param={"shape": [{"dim": shape}]})
        self._add_graph(model.graph)
        self._late.clear()
        for name in model.graph.outputs:
            if name not in draft.shapes:
                with _blaming(node := _copying(name)):
                    self._layer(node, [self._tensors[name]])
        draft.silence_all_but(model.graph.outputs)
        checks, outputs = {}, set(model.graph.outputs)
        for given in model.inputs:
            required = self._sizes.required_of(given)
            if set(required) - {ANY_SIZE} and given.name not in outputs:
                fields = operator_fields(
                    [self._tensors[given.name]], [], {"shape": required}, model.opset
                )
                checks[given.name] = {"type": f"{PREFIX}FixedShape", **fields}
        if checks:
            draft.add_after(checks)
        return draft

    def _add_graph(self, graph: Graph) -> None:
        for name, values in graph.initialisers.items():
            self._tensors[name] = Known(values, name * (values.dtype.kind == "f"))
        for node in graph.nodes:
            inputs = [self._tensors[x] if x else None for x in node.inputs]
            with _blaming(node):
                results = (
                    self._branch(node, inputs) if node.type == "If" else self._add(node, inputs)
                )
                self._tensors.update(zip(node.outputs, results, strict=True))

    def _branch(self, node: Node, inputs: Inputs) -> Sequence[Tensor]:
        """Take the default shapes' branch. A layer refuses shapes that would take the other."""
        (condition,) = inputs
        if not isinstance(condition, Known):
            raise ModelError("its condition depends on the values of the model's inputs.")
        taken = bool(condition.values.item())
        self._add_graph(graph := node.attributes["then_branch" if taken else "else_branch"])
        results = []
        for name, inner in zip(node.outputs, graph.outputs, strict=True):
            check = Node("Branch", node.name, [inner, *node.inputs], [name], {"taken": taken})
            results += self._add(check, [self._tensors[inner], condition])
        return results

    def _add(self, node: Node, inputs: Inputs) -> list[Tensor]:
        if node.type == "Constant" and "value" in node.attributes:
            return [Known(node.attributes["value"])]
        node, inputs = _in_plain_terms(node, inputs)
        if known := self._folder.evaluated(node, inputs):
            return [*known]
        freed = list(inputs)
        if (index := self._sizes.batch_to_free(node, inputs)) is not None:
            batch = self._folder.formula("Shape", inputs[:1], {"end": 1})
            after_first = {"starts": [1], "ends": [len(operands(inputs)[index])]}
            rest = self._folder.formula("Slice", [inputs[index]], after_first)
            (freed[index],) = self._folder.formula("Concat", [*batch, *rest], {"axis": 0})
        results = self._layer(dtypes.for_whole_numbers(node, inputs), freed)
        self._sizes.note(node, inputs, results)
        return [*results]

    def _layer(self, node: Node, inputs: Inputs) -> list[Data]:
        types, weights = dtypes.output_types(node, inputs), _weights_among(node, inputs)
        if node.type in OPERATORS:
            shapes = self._recorded_shapes(node, inputs, weights)
            fields = self._as_caffe_layer(node, inputs, weights) or self._own_layer(
                node, inputs, weights
            )
        elif node.type in ON_HOST:
            layer = ON_HOST[node.type]
            blobs = self._as_blobs(node, inputs[: layer.bottom_counts.start])
            given = zip(layer.settings, inputs[len(blobs) :], strict=False)
            settings = {name: _one_constant(name, x) for name, x in given if x}
            shapes = [layer.first_shape([x.shape for x in blobs])]
            fields = self._own_layer(
                node._replace(attributes=node.attributes | settings), [*blobs], []
            )
        else:
            (x,) = self._as_blobs(node, inputs)
            shapes = [x.shape]
            fields = caffe_layers.ACTIVATIONS[node.type](**node.attributes) | {"bottom": [x.blob]}
        if node.type == "BatchNormalization":  # Training leaves its statistics alone.
            weights = [replace(w, learned_as="") if w in inputs[3:] else w for w in weights]
        tops = list(map(self._blob_for, node.outputs))
        self._draft.add(node.name, dict(zip(tops, shapes, strict=True)), weights, **fields)
        return list(map(Data, tops, types, shapes))

    def _as_blobs(self, node: Node, inputs: Inputs) -> list[Data]:
        return [
            x if isinstance(x, Data) else self._layer(_copying(self._draft.new_blob(name)), [x])[0]
            for name, x in zip(node.inputs, inputs, strict=False)
        ]

    def _recorded_shapes(self, node: Node, inputs: Inputs, weights: list[Known]) -> list[Shape]:
        """Recording it also checks it."""
        count, opset = len(node.outputs), self._model.opset
        given = operands(inputs, weights)
        results = OPERATORS[node.type].record(given, node.attributes, opset=opset, outputs=count)
        if len(results) < count:
            raise ModelError(f"hybridnet does not support its output {node.outputs[-1]!r}.")
        return [y.shape for y in results[:count]]

    def _own_layer(self, node: Node, inputs: Inputs, weights: list[Known]) -> dict[str, Any]:
        fields = operator_fields(inputs, weights, node.attributes, self._model.opset)
        return {"type": PREFIX + node.type, **fields}

    def _as_caffe_layer(
        self, node: Node, inputs: Inputs, weights: list[Known]
    ) -> dict[str, Any] | None:
        if not isinstance(x := inputs[0], Data) or list(inputs[1:]) != weights:
            return None
        # `classify` takes a net's last Softmax for its result, so one within the net is not that.
        if node.type == "Softmax" and node.outputs[0] in self._final:
            fields = caffe_layers.softmax_layer(node, x.shape, self._model.opset)
        else:
            fields = caffe_layers.weighted_layer(node, [w.values for w in weights])
        return fields and fields | {"bottom": [x.blob]}

    def _blob_for(self, name: str) -> str:
        is_free = name and name not in self._late and name not in self._draft.shapes
        return name if is_free else self._draft.new_blob(name or "unnamed")


@contextmanager
def _blaming(node: Node) -> Iterator[None]:
    try:
        with refusing_nonsense():
            yield
    except HybridnetError as error:
        raise type(error)(f"node {node.name!r} ({node.type}): {error}") from None


def _copying(name: str) -> Node:
    return Node("Identity", name, [name], [name], {})


def _in_plain_terms(node: Node, inputs: Inputs) -> tuple[Node, Inputs]:
    """Give layers NumPy's names for types, and tensors as inputs alone."""
    if node.type == "ConstantOfShape":
        value = Known(node.attributes.get("value", np.zeros(1, np.float32)))
        return node._replace(attributes={}), [*inputs, value]
    if node.type in ("Cast", "CastLike"):
        to = inputs[1].dtype if inputs[1:] and inputs[1] else dtype_of(node.attributes["to"])
        if to.isbuiltin != 1 or to.kind not in "biuf":
            raise ModelError(f"hybridnet cannot cast to {to}.")
        # Its other attributes apply only to those types.
        plain = node._replace(type="Cast", inputs=node.inputs[:1], attributes={"to": to.name})
        return plain, inputs[:1]
    return node, inputs


def _weights_among(node: Node, inputs: Inputs) -> list[Known]:
    """Return the constants that become blobs. Single numbers stay in the definition."""
    least = 1 if any(word in node.type for word in _WITH_WEIGHTS) else 2
    operator = OPERATORS.get(node.type)
    values = (x for i, x in enumerate(inputs) if operator and operator.takes_value(i))
    constants = dict.fromkeys(filter(is_constant, values))
    return [x for x in constants if x.dtype == np.float32 and x.values.size >= least]


def _one_constant(name: str, x: Tensor) -> Any:
    if not is_constant(x):
        raise ModelError(f"its input {name!r} must be a constant.")
    return x.values.item()


def _only_moved_to_outputs(graph: Graph) -> set[str]:
    names = set(graph.outputs)
    for node in reversed(graph.nodes):
        moves = node.type in OPERATORS and OPERATORS[node.type].kind is Kind.MOVES
        if moves and names.intersection(node.outputs):
            names.update(node.inputs)
    return names
