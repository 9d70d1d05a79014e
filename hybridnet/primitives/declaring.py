"""Declaring ops, and what their shape rules share."""

from collections.abc import Callable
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


def check_span(sides: Shape, kernel: Shape, stride: Shape, pad: Shape, dilation: Shape) -> None:
    """``pad`` has the start of each axis, and then the end of each."""
    for axis, side in enumerate(sides):
        span = side + sum(pad[axis :: len(sides)]) + kernel[axis] * dilation[axis] + stride[axis]
        if span > WINDOW_SPAN:
            raise ShapeError(
                f"its kernel {kernel}, stride {stride}, pad {pad} and dilation {dilation} span "
                f"more than the limit of {WINDOW_SPAN:,} pixels on sides of {sides}."
            )


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Put any number of axes in the place of one."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
