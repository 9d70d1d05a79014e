"""The layer that records an operator, and the form that its constants have in a definition."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hybridnet.formats import schema
from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.layers.base import NONE, SOME, GraphLayer
from hybridnet.layers.operators.declaring import OPERATORS, Operand, dtype_named, refusing_nonsense
from hybridnet.layers.operators.formulas import compute
from hybridnet.limits import UNROLLED_STEPS, check_count, check_table
from hybridnet.tensor import Shape

PREFIX = "onnx."
ABSENT = -1


class OperatorLayer(GraphLayer):
    """Its steps are evaluated anew for each shape of the bottoms, and cost a pass nothing."""

    param_field = "operator_param"
    bottom_counts = range(NONE.start, SOME.stop)
    top_counts = SOME

    def setup(self, bottom: Sequence[Shape]) -> None:
        for shape in self.param.blob_shape:
            self.add_weight(tuple(shape.dim))
        self._constants = list(map(_decoded, self.param.constant))
        self._attributes = [decoded_attributes(x.attribute) for x in (*self.param.step, self.param)]

    def forward(self, bottom: Sequence[Value]) -> list[Value]:
        slots: list[Operand] = [*bottom, *self.weights, *self._constants]

        def inputs(step: schema.Message) -> list[Operand | None]:
            fit = all(ABSENT <= index < len(slots) for index in step.input)
            self.check(fit, f"it has {len(slots)} values for the inputs {step.input}.")
            return [None if index == ABSENT else slots[index] for index in step.input]

        opset = self.param.opset
        for step, attributes in zip(self.param.step, self._attributes, strict=False):
            check_count(step.outputs, UNROLLED_STEPS, "outputs of one step")
            slots += compute(step.type, inputs(step), attributes, opset=opset, outputs=step.outputs)
        return OPERATORS[self.type.removeprefix(PREFIX)].record(
            inputs(self.param), self._attributes[-1], opset=opset, outputs=len(self.top_names)
        )


def encoded(value: Any, name: str | None = None) -> dict[str, Any]:
    """Return the fields of a Literal, for an array, a number, a list of those, or text."""
    if isinstance(value, str):
        return {"name": name, "text": value}
    array = np.asarray(value)
    check_table(array.size, "settings")
    field, dtype = ("real", float) if array.dtype.kind == "f" else ("whole", np.int64)
    values = array.astype(dtype).ravel().tolist()
    return {"name": name, "dtype": array.dtype.name, "dim": array.shape, field: values}


def _decoded(literal: schema.Message) -> Array:
    with refusing_nonsense():
        dtype = dtype_named(literal.dtype)
        return np.array(literal.real or literal.whole).astype(dtype).reshape(literal.dim)


def decoded_attributes(literals: Iterable[schema.Message]) -> dict[str, Any]:
    return {x.name: _decoded(x).tolist() if x.dtype else x.text for x in literals}
