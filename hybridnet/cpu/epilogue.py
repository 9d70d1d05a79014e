"""What the CPU's convolutions do to their outputs while those are in cache: ``epilogue.pxi``."""

from typing import Any

from hybridnet.cpu.narrow import NONE
from hybridnet.cpu.steps import core
from hybridnet.graph import IsPrivate, Value
from hybridnet.plan.views import Call
from hybridnet.primitives.convolution import conv, linear


def absorb_activation(value: Value, is_private: IsPrivate) -> Value:
    """Let a convolution apply the function of one variable that follows it, such as GELU."""
    assert value.op is not None
    if not value.op.elementwise or len(value.operands) > 1 or value.attributes:
        return value
    (x,) = value.operands
    is_open = x.op in (conv, linear) and "formula" not in x.attributes and x.shape[-1] > 1
    return x.replace(formula=value.op.name) if is_open and is_private(x) else value


def ending_of(call: Call) -> dict[str, Any]:
    attributes = call.value.attributes
    return {
        "low": attributes["low"],
        "high": attributes["high"],
        "formula": core().FORMULAS.index(attributes["formula"]) if "formula" in attributes else -1,
        "narrowing": attributes.get("narrowing", NONE)._asdict(),
    }
