"""Naming the tensors of a graph, and writing it as a file."""

import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from hybridnet.formats.atomic import atomic_write
from hybridnet.formats.wire import as_field
from hybridnet.host_memory import Array
from hybridnet.onnx.exporting.wires import OPSET, SECOND, Wire, upstream
from hybridnet.rounding import round_up

Declared = Sequence[int | str]  # A shape, with a name for each free size.

MOST_INLINE_BYTES = 2**31 - 2**26  # A protobuf holds 2 GB, and that includes the graph.
_SMALL = 1024  # Bytes. Shape inference must be able to read such constants.
_PAGE = 2**16  # External data is aligned, so that runtimes can map it.


class Names:
    """Hands out each name once."""

    def __init__(self, reserved: Sequence[str] = ()) -> None:
        self._counts = dict.fromkeys(["", *reserved], 1)

    def new(self, wish: str) -> str:
        name = wish
        while name in self._counts:
            self._counts[wish] += 1
            name = f"{wish}_{self._counts[wish]}"
        self._counts[name] = 1
        return name


class Model:
    """A graph whose weights are still arrays. ``named`` has the wires whose names are settled."""

    def __init__(self, named: Mapping[Wire, str], names: Names, outputs: Sequence[Wire]) -> None:
        self._named, self._names = dict(named), names
        self._constants: dict[Hashable, str] = {}
        self._arrays: dict[str, Array] = {}
        self._nodes: dict[Wire, onnx.NodeProto] = {}
        node_names = Names()
        for x in upstream(outputs):
            if not x.operator:
                continue
            if x not in self._named:
                self._named[x] = names.new(f"{x.layer}/{x.operator.replace(' ', '_')}")
            if x.operator == SECOND:
                self._nodes[x.operands[0]].output.append(self._named[x])  # type: ignore[index]
                continue
            inputs = [self._name_of(x, index) for index in range(len(x.operands))]
            name = node_names.new(x.layer if x in named else self._named[x])
            self._nodes[x] = helper.make_node(
                x.operator, inputs, [self._named[x]], name, **x.attributes
            )

    def _name_of(self, reader: Wire, index: int) -> str:
        x = reader.operands[index]
        if x is None or x.array is None:
            return self._named[x] if x else ""
        array = x.array
        is_small = (array.nbytes < _SMALL and array.dtype != np.float32) or array.size == 1
        content = array.tobytes() if is_small else (array.ctypes.data, array.strides)
        key = array.dtype, array.shape, content, self._named.get(x, is_small and reader.layer)
        if key not in self._constants:
            roles = onnx.defs.get_schema(reader.operator, OPSET).inputs
            role = roles[min(index, len(roles) - 1)].name
            self._constants[key] = self._named.get(x) or self._names.new(f"{reader.layer}/{role}")
            self._arrays[self._constants[key]] = array
        return self._constants[key]

    def write(
        self,
        path: str | os.PathLike[str],
        name: str,
        inputs: Mapping[str, Declared],
        outputs: Mapping[str, Declared],
    ) -> list[Path]:
        """Return the files, the model last."""
        ends: Any = (
            [helper.make_tensor_value_info(x, TensorProto.FLOAT, shape) for x, shape in end.items()]
            for end in (inputs, outputs)
        )
        graph = [_encoded(helper.make_graph(list(self._nodes.values()), name, *ends))]
        is_large = sum(array.nbytes for array in self._arrays.values()) > MOST_INLINE_BYTES
        data, offset, outside = Path(f"{os.fspath(path)}.data"), 0, {}
        for constant, array in self._arrays.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = TensorProto(name=constant, data_type=kind, dims=array.shape)
            if is_large and array.nbytes >= _SMALL:
                tensor.data_location, outside[offset], raw = TensorProto.EXTERNAL, array, []
                place = {"location": data.name, "offset": offset, "length": array.nbytes}
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
                offset += round_up(array.nbytes, _PAGE)
            else:
                raw = as_field(TensorProto.RAW_DATA_FIELD_NUMBER, [_bytes_of(array)])
            graph += as_field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [_encoded(tensor), *raw])

        with atomic_write(path) as file:
            file.writelines(_as_model(graph))
            file.flush()  # A full disk must show before the old model's data is replaced.
            if is_large:
                with atomic_write(data) as weights:
                    for offset, array in outside.items():
                        weights.seek(offset)
                        weights.write(_bytes_of(array))
        return [data] * is_large + [Path(path)]


def _as_model(graph: list[memoryview]) -> list[memoryview]:
    opsets = [helper.make_opsetid("", OPSET)]
    version = helper.find_min_ir_version_for(opsets)
    model = onnx.ModelProto(ir_version=version, producer_name="hybridnet", opset_import=opsets)
    return [_encoded(model), *as_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)]


def _encoded(message: Any) -> memoryview:
    return memoryview(message.SerializeToString())


def _bytes_of(array: Array) -> memoryview:
    return array.ravel().view(np.uint8).data
