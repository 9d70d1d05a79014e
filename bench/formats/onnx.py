"""Write a graph as ONNX, with a fixed batch size and normalisation folded into the weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from bench.graph import INPUT, LRN_ALPHA, LRN_BETA, LRN_SIZE, OUTPUT, Graph, Node


def write(graph: Graph, folder: Path, batch: int) -> tuple[Path]:
    operators = [operator for node in graph.nodes[1:] for operator in _operators(node)]
    constants = [
        numpy_helper.from_array(array, name)
        for node in graph.nodes
        if node.params
        for array, name in zip(node.folded_params(), _param_names(node), strict=True)
    ]
    source = helper.make_tensor_value_info(
        INPUT, onnx.TensorProto.FLOAT, [batch, *graph.input.shape]
    )
    result = helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, None)
    body = helper.make_graph(operators, graph.name, [source], [result], constants)
    path = folder / f"{graph.name}.onnx"
    onnx.save(
        helper.make_model_gen_version(body, opset_imports=[helper.make_opsetid("", 17)]), path
    )
    return (path,)


def _param_names(node: Node) -> list[str]:
    return [f"{node.name}/weight", f"{node.name}/bias"] if node.params else []


def _operators(node: Node) -> Iterator[onnx.NodeProto]:
    inputs = list(node.inputs)
    if node.kind == "dense":
        flat = f"{node.name}/flat"
        yield helper.make_node("Flatten", inputs, [flat])
        inputs = [flat]
    output = f"{node.name}/linear" if node.relu else node.name
    kind, attributes = _type_and_attributes(node)
    yield helper.make_node(kind, inputs + _param_names(node), [output], **attributes)
    if node.relu:
        yield helper.make_node("Relu", [output], [node.name])


def _type_and_attributes(node: Node) -> tuple[str, dict[str, Any]]:
    window = {
        "kernel_shape": [node.kernel] * 2,
        "strides": [node.stride] * 2,
        "pads": [node.pad] * 4,
    }
    operators: dict[str, tuple[str, dict[str, Any]]] = {
        "conv": ("Conv", {"group": node.groups, **window}),
        "dense": ("Gemm", {"transB": 1}),
        "max_pool": ("MaxPool", {"ceil_mode": 1, **window}),
        "global_pool": ("GlobalAveragePool", {}),
        "lrn": ("LRN", {"size": LRN_SIZE, "alpha": LRN_ALPHA, "beta": LRN_BETA}),
        "add": ("Add", {}),
        "concat": ("Concat", {"axis": 1}),
        "dropout": ("Identity", {}),
        "softmax": ("Softmax", {"axis": 1}),
    }
    return operators[node.kind]
