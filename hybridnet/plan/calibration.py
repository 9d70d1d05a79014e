"""How large the inputs of a graph's products get, which is what int8 needs to know."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hybridnet.errors import ModelError
from hybridnet.graph import Graph, Value
from hybridnet.primitives.convolution import conv, linear


class Reach(NamedTuple):
    peak: float  # The largest size.
    is_signed: bool


Reaches = Mapping[str, tuple[float, bool] | None]  # A `Reach` by layer; None for float32.


def products_in(outputs: Sequence[Value]) -> list[Value]:
    """Return the products with weights. Each is labelled with its layer."""
    return [x for x in Graph(outputs).order if _is_product(x)]


def with_reaches(outputs: Sequence[Value], reaches: Reaches) -> list[Value]:
    """Give the attribute ``reach`` to each product that is to be in int8."""

    def mark(value: Value, _: object) -> Value:
        if not _is_product(value):
            return value
        if value.label not in reaches:
            raise ModelError(
                f"int8 needs a calibration that covers the layer {value.label!r}. Call calibrate, "
                "or give --calibration a file from `hybridnet calibrate`."
            )
        return value.replace(reach=reach) if (reach := reaches[value.label]) else value

    return Graph(outputs).rewritten(mark).outputs


def _is_product(value: Value) -> bool:
    return value.op in (conv, linear) and value.operands[1].is_constant and not value.is_constant
