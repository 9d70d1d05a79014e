"""Which operators can be imported, and one error for all those that cannot."""

from collections import Counter
from collections.abc import Iterator

import onnx

from hybridnet.errors import ModelError
from hybridnet.layers.operators import ON_HOST, OPERATORS, OWN
from hybridnet.layers.operators.formulas import READS_ONLY_SHAPE, is_computable
from hybridnet.onnx.importing.caffe_layers import ACTIVATIONS
from hybridnet.onnx.importing.model import Graph, Model, Node

_REWRITTEN = ("CastLike", "Constant", "If", "Mod")
SUPPORTED = frozenset({*OPERATORS, *ON_HOST, *ACTIVATIONS, *READS_ONLY_SHAPE, *_REWRITTEN} - OWN)
_FIRST_OPSETS = {"Resize": 11}
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
# The reference takes minutes over these, in Python. A plan also computes them only once.
_SLIDING = ("AveragePool", "Conv", "ConvTranspose", "LRN", "LpPool", "MaxPool", "Resize")


def can_fold(node: Node) -> bool:
    """Whether ONNX's reference implementation may stand in for it, if its inputs are constants."""
    is_excluded = node.subgraphs or node.type.startswith(_RANDOM) or node.type in _SLIDING
    return onnx.defs.has(node.type) and not is_excluded


def check_operators(model: Model) -> None:
    if missing := Counter(_missing(model.graph, model.opset, {""}, {""})):
        listed = ", ".join(
            f"{name} ({count} node{'s' * (count > 1)})" for name, count in sorted(missing.items())
        )
        raise ModelError(f"{model.path}: it needs operators that hybridnet lacks: {listed}.")


def _missing(graph: Graph, opset: int, constants: set[str], known: set[str]) -> Iterator[str]:
    """What is ``known`` follows from the constants and from shapes."""
    for names in (constants, known):
        names.update(graph.initialisers)
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            yield from _missing(subgraph, opset, constants, known)
        kind, inputs = (
            ("Cast", node.inputs[:1]) if node.type == "CastLike" else (node.type, node.inputs)
        )
        if constants.issuperset(inputs) and can_fold(node):
            for names in (constants, known):
                names.update(node.outputs)
        elif kind in READS_ONLY_SHAPE or (known.issuperset(inputs) and is_computable(kind)):
            known.update(node.outputs)
        elif kind == "If" and not known.issuperset(inputs):
            yield "If on data"
        elif kind == "If" and all(known.issuperset(x.outputs) for x in node.subgraphs):
            known.update(node.outputs)
        elif kind not in SUPPORTED:
            yield f"{kind} on data" if is_computable(kind) else kind
        elif opset < _FIRST_OPSETS.get(kind, 0):
            yield f"{kind} before opset {_FIRST_OPSETS[kind]}"
