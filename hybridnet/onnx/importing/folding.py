"""Evaluating the nodes whose inputs are constants, or follow from constants and shapes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.checker import ValidationError
from onnx.defs import SchemaError
from onnx.numpy_helper import from_array
from onnx.shape_inference import InferenceError, infer_node_outputs

from hybridnet.errors import ModelError
from hybridnet.graph import leaf
from hybridnet.host_memory import Array
from hybridnet.layers.operators.formulas import READS_ONLY_SHAPE, compute, is_computable
from hybridnet.limits import AXES, check_tensor
from hybridnet.onnx.importing.model import Node
from hybridnet.onnx.importing.support import can_fold
from hybridnet.onnx.importing.tensors import Data, Inputs, Known, Step, is_constant

_LONGEST_SHAPE = 8  # A learned array of more values than this is no part of one.


class Folder:
    def __init__(self, opset: int) -> None:
        self._opset, self._steps = opset, itertools.count()

    def evaluated(self, node: Node, inputs: Inputs) -> list[Known] | None:
        """Return its outputs, unless it takes a layer to compute them."""
        known = [x for x in inputs if isinstance(x, Known)]
        if node.type not in READS_ONLY_SHAPE and any(isinstance(x, Data) for x in inputs):
            return None
        if all(is_constant(x) for x in inputs if x) and can_fold(node):
            # What is made of weights is a weight.
            is_learned = any(x.learned_as for x in known)
            pairs = zip(node.outputs, self._folded(node, inputs), strict=False)
            return [Known(values, name * is_learned) for name, values in pairs]
        has_weights = any(x.learned_as and x.values.size > _LONGEST_SHAPE for x in known)
        if is_computable(node.type) and (node.type in READS_ONLY_SHAPE or not has_weights):
            return self.formula(node.type, inputs, node.attributes, len(node.outputs))
        return None

    def formula(
        self, kind: str, inputs: Inputs, attributes: dict[str, Any], outputs: int = 1
    ) -> list[Known]:
        step = Step(kind, inputs, attributes, outputs, next(self._steps))
        arrays = compute(kind, operands(inputs), attributes, opset=self._opset, outputs=outputs)
        return [Known(x, step=step, output=index) for index, x in enumerate(arrays)]

    def _folded(self, node: Node, inputs: Inputs) -> list[Array]:
        if is_computable(node.type):
            results = self.formula(node.type, inputs, node.attributes, len(node.outputs))
            return [x.values for x in results]
        from onnx.reference import ReferenceEvaluator  # It is slow to import, and seldom needed.

        feeds = dict(zip(node.inputs, operands(inputs), strict=True))
        check_tensor([_largest_result(node, feeds, self._opset)])
        try:
            arrays = ReferenceEvaluator(node.proto, opsets={"": self._opset}).run(None, feeds)
        except Exception as error:  # It has no errors of its own.
            raise ModelError(f"it cannot be evaluated on its constant inputs ({error}).") from None
        return list(map(np.asarray, arrays))


def _largest_result(node: Node, feeds: dict[str, Array], opset: int) -> int:
    """As far as ONNX can tell without computing it. Only small inputs can be sizes."""
    arrays = {name: x for name, x in feeds.items() if name}
    types = {
        name: onnx.helper.make_tensor_type_proto(
            onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for name, x in arrays.items()
    }
    sizes = {name: from_array(x) for name, x in arrays.items() if x.size <= 2 * AXES}
    try:
        schema = onnx.defs.get_schema(node.type, opset)
        imports = [onnx.helper.make_opsetid("", opset)]
        results = infer_node_outputs(schema, node.proto, types, sizes, opset_imports=imports)
    except (InferenceError, SchemaError, ValidationError) as error:
        raise ModelError(f"it does not suit its constant inputs ({error}).") from None
    shapes = ([axis.dim_value for axis in y.tensor_type.shape.dim] for y in results.values())
    return max(map(math.prod, shapes), default=0)


def operands(inputs: Inputs, weights: Sequence[Known] = ()) -> list[Any]:
    """Return what a layer with those weights would give its operator."""
    blobs = set(weights)
    return [
        x and (x.values if isinstance(x, Known) and x not in blobs else leaf(x, x.shape))
        for x in inputs
    ]
