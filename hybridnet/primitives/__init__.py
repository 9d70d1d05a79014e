"""The ops that layers are written in: each one's shape rule and its definition in NumPy."""

from hybridnet.primitives import (  # noqa: F401 (they register)
    convolution,
    descent,
    elementwise,
    indexing,
    movement,
    patches,
    pooling,
    reduction,
    regions,
    sequence,
)
from hybridnet.primitives.declaring import registry

__all__ = ["registry"]
