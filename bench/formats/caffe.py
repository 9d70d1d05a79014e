"""Write a graph as prototxt and caffemodel, with BatchNorm, Scale and ReLU as layers."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format

from bench.graph import LRN_ALPHA, LRN_BETA, LRN_SIZE, NORM_EPSILON, Array, Graph, Node
from hybridnet.formats import caffemodel, schema


def write(graph: Graph, folder: Path, batch: int) -> tuple[Path, Path]:
    layers = [layer for node in graph.nodes for layer in _layers(node, batch)]
    net = schema.NetParameter(name=graph.name, layer=[layer for layer, _ in layers])
    prototxt, weights = folder / f"{graph.name}.prototxt", folder / f"{graph.name}.caffemodel"
    prototxt.write_text(text_format.MessageToString(net))
    caffemodel.write_weights(weights, graph.name, layers)
    return prototxt, weights


def _layers(node: Node, batch: int) -> Iterator[tuple[Any, Sequence[Array]]]:
    """The node's own layer and those that follow it in place, each with its blobs."""

    def in_place(kind: str, **fields: Any) -> Any:
        name, blob = f"{node.name}/{kind.lower()}", [node.name]
        return schema.LayerParameter(name=name, type=kind, bottom=blob, top=blob, **fields)

    kind, fields = _type_and_fields(node, batch)
    wiring = {"name": node.name, "bottom": node.inputs, "top": [node.name]}
    yield schema.LayerParameter(type=kind, **wiring, **fields), node.params
    if node.norm:
        mean, variance, gamma, beta = node.norm
        settings = {"use_global_stats": True, "eps": NORM_EPSILON}
        samples = np.ones(1, np.float32)  # Caffe stores sums, and divides them by this blob.
        yield in_place("BatchNorm", batch_norm_param=settings), (mean, variance, samples)
        yield in_place("Scale", scale_param={"bias_term": True}), (gamma, beta)
    if node.relu:
        yield in_place("ReLU"), ()


def _type_and_fields(node: Node, batch: int) -> tuple[str, dict[str, Any]]:
    match node.kind:
        case "input":
            return "Input", {"input_param": {"shape": [{"dim": [batch, *node.shape]}]}}
        case "conv":
            convolution = {
                "num_output": node.shape[0],
                "kernel_size": [node.kernel],
                "stride": [node.stride],
                "pad": [node.pad],
                "group": node.groups,
                "bias_term": len(node.params) > 1,
            }
            return "Convolution", {"convolution_param": convolution}
        case "dense":
            return "InnerProduct", {"inner_product_param": {"num_output": node.shape[0]}}
        case "max_pool":
            window = {"kernel_size": node.kernel, "stride": node.stride, "pad": node.pad}
            return "Pooling", {"pooling_param": {"pool": "MAX", **window}}
        case "global_pool":
            return "Pooling", {"pooling_param": {"pool": "AVE", "global_pooling": True}}
        case "lrn":
            lrn = {"local_size": LRN_SIZE, "alpha": LRN_ALPHA, "beta": LRN_BETA}
            return "LRN", {"lrn_param": lrn}
        case "add":
            return "Eltwise", {}
        case "concat" | "dropout" | "softmax":
            return node.kind.capitalize(), {}
