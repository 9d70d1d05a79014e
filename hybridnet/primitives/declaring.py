"""Declaring ops."""

from collections.abc import Callable, Sequence
from typing import Any

from hybridnet.errors import ShapeError
from hybridnet.graph import Op
from hybridnet.host_memory import Array
from hybridnet.limits import WINDOW_SPAN
from hybridnet.tensor import Shape

EXACT_UP_TO = 2**24  # Whole numbers in float32, which is what blobs hold.

registry: dict[str, Op] = {}


def op(shape: Callable[..., Shape], **traits: Any) -> Callable[[Callable[..., Array]], Op]:
    """Make an op of a NumPy function, which is its definition."""

    def declare(definition: Callable[..., Array]) -> Op:
        declared = registry[definition.__name__] = Op(
            definition.__name__, definition, shape, **traits
        )
        return declared

    return declare


def require(condition: object, message: str) -> None:
    if not condition:
        raise ShapeError(message)


def check_countable(count: int) -> None:
    require(count <= EXACT_UP_TO, f"a float cannot number {count} places.")


def check_span(sides: Shape, reach: Sequence[int], stride: Shape, pad: Shape) -> None:
    """For a window on two axes. ``pad`` is top, left, bottom, right."""
    if any(sides[i] + reach[i] + stride[i] + sum(pad[i::2]) > WINDOW_SPAN for i in (0, 1)):
        raise ShapeError(
            f"its sides {sides}, window {tuple(reach)}, stride {stride} and pad {pad} together "
            f"span more than the limit of {WINDOW_SPAN:,} pixels."
        )
