"""Reading an ONNX file, and refusing one that is damaged."""

import math
from collections import ChainMap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx.checker import ValidationError

from hybridnet.errors import HybridnetError, ModelError, allocating
from hybridnet.formats import lookalikes
from hybridnet.formats.model_file import read_model_file
from hybridnet.host_memory import Array
from hybridnet.limits import AXES, NESTING, TENSOR_VALUES
from hybridnet.onnx.importing.extent import check_extent
from hybridnet.onnx.importing.model import Graph, Input, Model, Node

OLDEST_OPSET = 7  # Before it, operators broadcast in a way of their own.
_Names = ChainMap[str, None]  # Of the tensors so far, in a graph and in those around it.
_STANDARD_DOMAINS = ("", "ai.onnx")


def read_model(path: Path) -> Model:
    content = read_model_file(path)
    try:
        with allocating():
            check_extent(model := _parse(content))
            model = onnx.inliner.inline_local_functions(model) if model.functions else model
            reader = _Reader(path, _opset(model))
            graph = reader.graph(model.graph, ChainMap())
        inputs = [_input(x) for x in model.graph.input if x.name not in graph.initialisers]
        return Model(path, [*reader.files], reader.opset, inputs, graph)
    except HybridnetError as error:
        raise ModelError(f"{path}: {error}") from None
    except (ValidationError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: the model is damaged: {' '.join(str(error).split())}") from None


def dtype_of(code: int) -> np.dtype[Any]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def _parse(content: memoryview) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(content)  # type: ignore[arg-type]  # Any buffer does.
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise ModelError(f"its messages nest deeper than the limit of {NESTING}.") from None
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import):
        raise ModelError(
            lookalikes.complaint_about(bytes(content[: lookalikes.HEAD_SIZE]))
            or "this is not an ONNX model, or it is cut short. Download or export it again."
        )
    return model


def _opset(model: onnx.ModelProto) -> int:
    newest = onnx.defs.onnx_opset_version()
    opset = max((x.version for x in model.opset_import if x.domain in _STANDARD_DOMAINS), default=0)
    if opset and not OLDEST_OPSET <= opset <= newest:
        raise ModelError(
            f"it uses opset {opset}. hybridnet reads those from {OLDEST_OPSET} to the newest that "
            f"the installed package onnx knows, {newest}."
        )
    return opset


def _input(info: onnx.ValueInfoProto) -> Input:
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        raise ModelError(f"its input {info.name!r} must be a tensor with a known number of axes.")
    sizes = [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else str(x.dim_param)
        for x in tensor.shape.dim
    ]
    return Input(info.name, dtype_of(tensor.elem_type), sizes)


class _Reader:
    def __init__(self, path: Path, opset: int) -> None:
        self.opset, self.files, self._folder = opset, dict.fromkeys([path]), path.parent.resolve()

    def graph(self, graph: onnx.GraphProto, outer_names: _Names) -> Graph:
        if graph.sparse_initializer:
            raise ModelError("hybridnet does not support sparse initialisers.")
        stored = {x.name: self._array(x) for x in graph.initializer}
        own = dict.fromkeys([*stored, *(x.name for x in graph.input)])
        made, nodes = outer_names.new_child(own), []
        for proto in graph.node:
            nodes.append(node := self._node(proto, made))
            if unknown := [x for x in node.inputs if x and x not in made]:
                raise ModelError(
                    f"node {node.name!r} reads {min(unknown)!r}, which nothing before it makes."
                )
            for name in filter(None, node.outputs):
                if name in made:
                    raise ModelError(f"node {node.name!r} makes {name!r}, which is already made.")
                own[name] = None
        outputs = [x.name for x in graph.output]
        if unknown := [x for x in outputs if x not in made]:
            raise ModelError(f"nothing makes its output {min(unknown)!r}.")
        if not all(isinstance(name, str) for name in (*own, *(node.name for node in nodes))):
            raise ModelError("the model is damaged: a name is not UTF-8.")
        return Graph(stored, _needed(nodes, outputs), outputs)

    def _node(self, proto: onnx.NodeProto, made: _Names) -> Node:
        if proto.domain in _STANDARD_DOMAINS:
            proto.domain = ""
        kind = ".".join(filter(None, (proto.domain, proto.op_type)))
        inputs, outputs = _without_last_blanks(proto.input), _without_last_blanks(proto.output)
        attributes = {x.name: self._attribute(x, made) for x in proto.attribute}
        node = Node(kind, proto.name or "".join(outputs[:1]), inputs, outputs, attributes, proto)
        # The checker cannot see a subgraph's outer names, nor the folder of external data.
        if not (node.subgraphs or any(x.t.external_data for x in proto.attribute)):
            _check_against_schema(node, self.opset)
        return node

    def _attribute(self, attribute: onnx.AttributeProto, made: _Names) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            return self.graph(value, made)
        if isinstance(value, onnx.TensorProto):
            return self._array(value)
        return value.decode() if isinstance(value, bytes) else value

    def _array(self, tensor: onnx.TensorProto) -> Array:
        name = tensor.name
        shape = tensor.dims[: AXES + 1]
        if min(shape, default=0) < 0 or len(shape) > AXES or math.prod(shape) > TENSOR_VALUES:
            raise ModelError(
                f"the tensor {name!r} has the shape {shape}. A tensor has at most {AXES} axes, no "
                "negative size, and fewer than 2**31 values."
            )
        if tensor.data_location == tensor.EXTERNAL:
            content = self._external_bytes(tensor)
            tensor = onnx.TensorProto(
                dims=tensor.dims, data_type=tensor.data_type, raw_data=content
            )
        try:
            return onnx.numpy_helper.to_array(tensor)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"the tensor {name!r} is cut short or damaged ({error}).") from None

    def _external_bytes(self, tensor: onnx.TensorProto) -> bytes:
        entries = {x.key: x.value for x in tensor.external_data}
        file, start = (self._folder / entries["location"]).resolve(), int(entries.get("offset", 0))
        kept = f"the tensor {tensor.name!r} is kept in {entries['location']!r}, which"
        if not file.is_relative_to(self._folder):
            raise ModelError(f"{kept} leads out of the model's folder. Copy the file into it.")
        if not file.is_file():
            raise ModelError(f"{kept} is missing. It belongs beside the model.")
        length = int(entries.get("length", file.stat().st_size - start))
        if not 0 <= start <= start + length <= file.stat().st_size:
            raise ModelError(f"{kept} is cut short. Download or export it again.")
        if length > math.prod(tensor.dims) * dtype_of(tensor.data_type).itemsize:
            raise ModelError(f"{kept} gives it {length:,} bytes: too many for {tensor.dims}.")
        self.files[file] = None
        with file.open("rb") as data:
            data.seek(start)
            return data.read(length)


def _without_last_blanks(names: Iterable[str]) -> list[str]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _check_against_schema(node: Node, opset: int) -> None:
    """An operator that has none, or that was withdrawn, is left to be listed as missing."""
    if not onnx.defs.has(node.type) or onnx.defs.get_schema(node.type).deprecated:
        return
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    try:
        onnx.checker.check_node(node.proto, context)
    except ValidationError as error:
        # ONNX withdrew this version for its meaning, which is known.
        if "GroupNormalization is deprecated" not in (cause := str(error).splitlines()[0]):
            raise ModelError(f"node {node.name!r} is not a valid {node.type}: {cause}") from None


def _needed(nodes: Sequence[Node], outputs: Sequence[str]) -> list[Node]:
    names, needed = set(outputs), []
    for node in reversed(nodes):
        if names.intersection(node.outputs):
            needed.append(node)
            names |= node.reads
    return needed[::-1]
