"""The initial values of weights, and where random values come from."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable
from contextvars import ContextVar

import numpy as np

from hybridnet.errors import ModelError, allocating, did_you_mean
from hybridnet.forks import Cached
from hybridnet.formats import schema
from hybridnet.host_memory import Array
from hybridnet.limits import check_tensor
from hybridnet.tensor import Shape


class _Seeds:
    """NumPy's generators load slowly, and a net with a weights file may never need one."""

    def __init__(self, entropy: int) -> None:
        self.entropy, self.fillers = entropy, itertools.count()

    @Cached
    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.entropy)


_seeds = [_Seeds(int.from_bytes(os.urandom(16)))]
# A replica's.
own_generator: ContextVar[np.random.Generator | None] = ContextVar("own_generator", default=None)


def set_random_seed(seed: int) -> None:
    """Make the nets built from now on, and the passes run from now on, the same in every run."""
    _seeds[0] = _Seeds(np.random.SeedSequence(seed).entropy)  # type: ignore[arg-type]


def pass_generator() -> np.random.Generator:
    """The source of all that is drawn afresh in each pass."""
    return own_generator.get() or _seeds[0].generator


class Filler:
    """The values of one blob. It has a seed of its own, so it gives the same ones at any time."""

    def __init__(self, spec: schema.Message | float, shape: Shape) -> None:
        self.spec = schema.FillerParameter(value=spec) if isinstance(spec, float) else spec
        self.shape = shape
        self._entropy, self._number = _seeds[0].entropy, next(_seeds[0].fillers)
        kind = self.spec.type
        if kind not in _KINDS:
            raise ModelError(f"there is no filler type {kind!r}.{did_you_mean(kind, _KINDS)}")
        if kind == "bilinear" and (len(shape) != 4 or shape[2] != shape[3]):
            raise ModelError(f"a bilinear filler needs square kernels, not the shape {shape}.")

    def __call__(self) -> Array:
        seed = np.random.SeedSequence(self._entropy, spawn_key=[self._number])
        return self.draw(np.random.default_rng(seed))

    def draw(self, random: np.random.Generator) -> Array:
        if not math.prod(self.shape):
            return np.zeros(self.shape, np.float32)
        check_tensor(self.shape)
        with allocating():
            values = _KINDS[self.spec.type](self.spec, self.shape, random)
            return np.broadcast_to(np.asarray(values, np.float32), self.shape)


def _constant(spec: schema.Message, shape: Shape, random: np.random.Generator) -> Array:
    return np.array(spec.value)


def _uniform(spec: schema.Message, shape: Shape, random: np.random.Generator) -> Array:
    return np.asarray(random.random(shape, np.float32) * (spec.max - spec.min) + spec.min)


def _gaussian(spec: schema.Message, shape: Shape, random: np.random.Generator) -> Array:
    values = np.asarray(random.standard_normal(shape, np.float32) * spec.std + spec.mean)
    if spec.sparse >= 0 and shape:  # That many of the outputs, on average, see each input.
        values *= random.random(shape, np.float32) < spec.sparse / shape[0]
    return values


def _positive_unitball(spec: schema.Message, shape: Shape, random: np.random.Generator) -> Array:
    values = random.random(shape, np.float32)
    return np.asarray(values / values.sum(tuple(range(1, len(shape))), keepdims=True))


def _xavier(spec: schema.Message, shape: Shape, random: np.random.Generator) -> Array:
    return np.asarray((random.random(shape, np.float32) * 2 - 1) * math.sqrt(3 / _fan(spec, shape)))


def _msra(spec: schema.Message, shape: Shape, random: np.random.Generator) -> Array:
    return np.asarray(random.standard_normal(shape, np.float32) * math.sqrt(2 / _fan(spec, shape)))


def _fan(spec: schema.Message, shape: Shape) -> float:
    fan_in, fan_out = math.prod(shape[1:]), math.prod(shape[:1] + shape[2:])
    if spec.variance_norm == spec.AVERAGE:
        return (fan_in + fan_out) / 2
    return fan_out if spec.variance_norm == spec.FAN_OUT else fan_in


def _bilinear(spec: schema.Message, shape: Shape, random: np.random.Generator) -> Array:
    side = shape[3]
    tent = 1 - np.abs(np.arange(side) - (side - 1) / 2) / math.ceil(side / 2)
    return np.outer(tent, tent)


_KINDS: dict[str, Callable[[schema.Message, Shape, np.random.Generator], Array]] = {
    "constant": _constant,
    "uniform": _uniform,
    "gaussian": _gaussian,
    "positive_unitball": _positive_unitball,
    "xavier": _xavier,
    "msra": _msra,
    "bilinear": _bilinear,
}
