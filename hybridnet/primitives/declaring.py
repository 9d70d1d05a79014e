"""Declaring ops."""

from collections.abc import Callable
from typing import Any

from hybridnet.errors import ShapeError
from hybridnet.graph import Op
from hybridnet.host_memory import Array
from hybridnet.tensor import Shape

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
