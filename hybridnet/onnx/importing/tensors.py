"""The three things that an ONNX tensor can be, and how a layer's definition refers to each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from hybridnet.host_memory import Array
from hybridnet.layers.operators.layer import ABSENT, encoded
from hybridnet.limits import UNROLLED_STEPS, check_count


@dataclass(frozen=True, eq=False)
class Data:
    """It depends on the values of the inputs, so it is a blob."""

    blob: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # For the inputs' default shapes.
    may_be_rounded: bool = False  # It holds whole numbers of any size, which a caller gave.


@dataclass(frozen=True, eq=False)
class Known:
    """A constant; or, with a step, what that gives for the inputs' default shapes."""

    values: Array
    learned_as: str = ""  # The name of a weight, which training may change.
    step: "Step | None" = None
    output: int = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


Tensor = Data | Known
Inputs = Sequence[Tensor | None]


def is_constant(x: Tensor | None) -> TypeGuard[Known]:
    return isinstance(x, Known) and not x.step


@dataclass(frozen=True, eq=False)
class Step:
    type: str
    inputs: Inputs
    attributes: dict[str, Any]
    outputs: int
    order: int  # Higher than that of any step that it reads.


def operator_fields(
    inputs: Inputs,
    weights: Sequence[Known],
    attributes: dict[str, Any],
    opset: int,
) -> dict[str, Any]:
    """Return the bottoms and the OperatorParameter of a layer whose blobs are those weights."""
    steps = _steps_behind(inputs)
    read = dict.fromkeys([*inputs, *(x for step in steps for x in step.inputs)])
    bottoms = [x for x in read if isinstance(x, Data)]
    in_steps = {x for step in steps for x in step.inputs}
    fixed = [x for x in read if is_constant(x)]
    blob_slots: dict[Tensor | None, int] = {x: i for i, x in enumerate(weights, len(bottoms))}
    constants = [x for x in fixed if x not in blob_slots or x in in_steps]
    results = [(step, output) for step in steps for output in range(step.outputs)]
    slots = [*bottoms, *weights, *constants, *results]
    last_slots = {x: index for index, x in enumerate(slots)}

    def slot(x: Tensor | None) -> int:
        if x is None:
            return ABSENT
        return last_slots[(x.step, x.output) if isinstance(x, Known) and x.step else x]

    param = {
        "opset": opset,
        "input": [blob_slots.get(x, slot(x)) for x in inputs],
        "attribute": _literals(attributes),
        "blob_shape": [{"dim": x.shape} for x in weights],
        "constant": [encoded(x.values) for x in constants],
        "step": [
            {
                "type": step.type,
                "input": list(map(slot, step.inputs)),
                "attribute": _literals(step.attributes),
                "outputs": None if step.outputs == 1 else step.outputs,
            }
            for step in steps
        ],
    }
    return {"bottom": [x.blob for x in bottoms], "operator_param": param}


def _literals(attributes: dict[str, Any]) -> list[dict[str, Any]]:
    return [encoded(value, name) for name, value in attributes.items()]


def _steps_behind(tensors: Iterable[Tensor | None]) -> list[Step]:
    steps: set[Step] = set()
    pending = list(tensors)
    while pending:
        if isinstance(x := pending.pop(), Known) and x.step and x.step not in steps:
            steps.add(x.step)
            pending += x.step.inputs
    check_count(len(steps), UNROLLED_STEPS, "steps of arithmetic on shapes")
    return sorted(steps, key=lambda step: step.order)
