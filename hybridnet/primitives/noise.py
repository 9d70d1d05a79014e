"""Random values as a pure function of a seed and of their place.

So a pass can be replayed exactly, and a plan can draw in any order.
"""

from __future__ import annotations

import math

import numpy as np

from hybridnet.graph import Value, leaf
from hybridnet.host_memory import Array
from hybridnet.primitives.elementwise import scrambled
from hybridnet.primitives.movement import constant, literal, reshape, take
from hybridnet.tensor import Shape

SEED = leaf(object(), (2,))  # An input of each pass that is random.


def draw_seed(random: np.random.Generator) -> Array:
    return random.random(SEED.shape, np.float32)


def uniform(shape: Shape, stream: int) -> Value:
    """Values strictly between 0 and 1. Those of different streams are unrelated."""
    ones, split = (1,) * len(shape), min(len(shape) // 2, 2)
    rows, columns = _distinct(shape[:split] + ones[split:]), _distinct(ones[:split] + shape[split:])
    first, second = (reshape(take(SEED, {0: range(i, i + 1)}), ones) for i in (0, 1))
    key = scrambled(first, constant(stream, len(shape)), rows)
    return scrambled(key, scrambled(second, key, rows), columns)


def _distinct(shape: Shape) -> Value:
    """Consecutive floats from 1 up, since only 2**24 whole numbers are floats."""
    one = int(np.float32(1).view(np.uint32))
    return literal(content=range(one, one + math.prod(shape)), shape=shape)
