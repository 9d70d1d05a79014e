"""The ops that layers are written in: each one's shape rule and its definition in NumPy."""

from hybridnet.primitives import convolution, elementwise, movement, patches, pooling, reduction
from hybridnet.primitives.declaring import registry

__all__ = ["convolution", "elementwise", "movement", "patches", "pooling", "reduction", "registry"]
