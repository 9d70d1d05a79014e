"""How large and how deep a model will be once its functions are spelt out.

A few lines of functions that call each other can stand for billions of nodes, or have no end.
"""

from collections.abc import Iterable
from typing import NamedTuple

import onnx

from hybridnet.errors import ModelError
from hybridnet.limits import LAYERS, MODEL_BYTES, NESTING, check_count

_GRAPH_LEVELS = 3  # Messages from a graph to one within it: a node, an attribute and that graph.


class _Extent(NamedTuple):
    nodes: int
    size: int  # In bytes, of the copies of functions.
    depth: int


def check_extent(model: onnx.ModelProto) -> None:
    functions = {(x.domain, x.name, x.overload): x for x in model.functions}
    measured: dict[tuple[str, str, str], _Extent] = {}

    def measure(nodes: Iterable[onnx.NodeProto], level: int) -> _Extent:
        _check_depth(level)
        count = size = depth = 0
        for node in nodes:
            graphs = [g for x in node.attribute for g in (*x.graphs, *[x.g] * x.HasField("g"))]
            parts = [measure(graph.node, level + _GRAPH_LEVELS) for graph in graphs]
            if function := functions.get(key := (node.domain, node.op_type, node.overload)):
                if graphs or any(x.HasField("g") for x in function.attribute_proto):
                    raise ModelError(f"its function {node.op_type!r} takes a graph as a setting.")
                if key not in measured:
                    body = measure(function.node, level + _GRAPH_LEVELS)
                    measured[key] = body._replace(size=body.size + function.ByteSize())
                parts.append(measured[key])
            count += 1 + sum(part.nodes for part in parts)
            size += sum(part.size for part in parts)
            depth = max([depth, *(part.depth + _GRAPH_LEVELS for part in parts)])
        return _Extent(count, size, depth)

    check_count(len(model.graph.node), LAYERS, "nodes")
    whole = measure(model.graph.node, 0)
    _check_depth(whole.depth)
    check_count(whole.nodes, LAYERS, "nodes")
    check_count(whole.size, MODEL_BYTES, "bytes in its calls of functions")


def _check_depth(level: int) -> None:
    if level > NESTING:
        raise ModelError(f"its graphs and functions nest deeper than the limit of {NESTING}.")
