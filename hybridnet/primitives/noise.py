"""Random values as a pure function of a seed, so that a pass can be replayed exactly."""

import numpy as np

from hybridnet.graph import leaf
from hybridnet.host_memory import Array
from hybridnet.primitives.declaring import op
from hybridnet.tensor import Shape

SEED = leaf(object(), (2,))  # An input of each pass that is random.
MULTIPLIERS = (0x85EBCA6B, 0xC2B2AE35)  # Those of MurmurHash3's finaliser.


def draw_seed(random: np.random.Generator) -> Array:
    return random.integers(2**24, size=SEED.shape).astype(np.float32)


def _scrambled(bits: Array) -> Array:
    bits = (bits ^ bits >> 16) * np.uint32(MULTIPLIERS[0])
    bits = (bits ^ bits >> 13) * np.uint32(MULTIPLIERS[1])
    return np.asarray(bits ^ bits >> 16)


@op(lambda seed, *, salt, shape: shape)
def uniform(seed: Array, *, salt: int, shape: Shape) -> Array:
    """Strictly between 0 and 1. The salt, below 2**31, sets one layer's values apart."""
    bits = np.arange(np.prod(shape, dtype=int), dtype=np.uint32)
    for key in (salt, *seed):
        bits = _scrambled(bits + np.uint32(key))
    return np.asarray(((bits >> 9) + 0.5) / 2**23, seed.dtype).reshape(shape)
