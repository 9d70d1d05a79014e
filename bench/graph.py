"""A format-neutral classifier, and the builder that gives it shapes and seeded weights."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Shape = tuple[int, int, int]  # Channels, height, width.
Kind = Literal[
    "input",
    "conv",
    "dense",
    "max_pool",
    "global_pool",
    "lrn",
    "add",
    "concat",
    "dropout",
    "softmax",
]

INPUT, OUTPUT = "data", "prob"
NORM_EPSILON = 1e-5
LRN_SIZE, LRN_ALPHA, LRN_BETA = 5, 1e-4, 0.75


class Norm(NamedTuple):
    """Caffe's BatchNorm (mean, variance) and the Scale that follows it (gamma, beta)."""

    mean: Array
    variance: Array
    gamma: Array
    beta: Array


@dataclass(frozen=True, eq=False)
class Node:
    """One operation, then its normalisation and ReLU if it has them."""

    kind: Kind
    name: str
    inputs: tuple[str, ...]
    shape: Shape
    kernel: int = 1
    stride: int = 1
    pad: int = 0
    groups: int = 1
    params: tuple[Array, ...] = ()  # The weight, then the bias if there is one.
    norm: Norm | None = None
    relu: bool = False

    def folded_params(self) -> tuple[Array, Array]:
        """The weight and bias with the normalisation folded in, as a model converter would."""
        weight = self.params[0]
        bias = self.params[1] if len(self.params) > 1 else np.zeros(len(weight), np.float32)
        if self.norm is None:
            return weight, bias
        mean, variance, gamma, beta = self.norm
        scale = gamma / np.sqrt(variance + NORM_EPSILON)
        return weight * scale.reshape(-1, 1, 1, 1), (bias - mean) * scale + beta


class Graph:
    """A net under construction. Each method appends a node and returns it.

    Weights are drawn so that a layer keeps the size of its input, times ``gain``. Activations
    then never overflow or turn denormal, and each ReLU zeroes about half of them.
    """

    def __init__(self, name: str, size: int) -> None:
        self.name = name
        self.input = Node("input", INPUT, (), (3, size, size))
        self.nodes = [self.input]
        self._rng = np.random.default_rng(0)

    def conv(
        self,
        x: Node,
        channels: int,
        kernel: int,
        stride: int = 1,
        *,
        pad: int | None = None,
        groups: int = 1,
        norm: bool = False,
        bias: bool | None = None,
        relu: bool = True,
        gain: float = 1,
    ) -> Node:
        """By default, padded by half the kernel, and biased unless it is normalised."""
        pad = kernel // 2 if pad is None else pad
        bias = not norm if bias is None else bias
        height, width = ((n + 2 * pad - kernel) // stride + 1 for n in x.shape[1:])
        weight = self._weight((channels, x.shape[0] // groups, kernel, kernel), relu, gain)
        return self._append(
            "conv",
            [x],
            (channels, height, width),
            kernel=kernel,
            stride=stride,
            pad=pad,
            groups=groups,
            params=(weight, self._near(0, channels)) if bias else (weight,),
            norm=Norm(*(self._near(centre, channels) for centre in (0, 1, 1, 0))) if norm else None,
            relu=relu,
        )

    def dense(self, x: Node, channels: int, *, relu: bool = False, gain: float = 1) -> Node:
        params = self._weight((channels, math.prod(x.shape)), relu, gain), self._near(0, channels)
        return self._append("dense", [x], (channels, 1, 1), params=params, relu=relu)

    def max_pool(self, x: Node, kernel: int = 3, stride: int = 2, pad: int = 0) -> Node:
        # Caffe rounds a pooled size up, so the last window may hang over the edge.
        height, width = (math.ceil((n + 2 * pad - kernel) / stride) + 1 for n in x.shape[1:])
        shape = x.shape[0], height, width
        return self._append("max_pool", [x], shape, kernel=kernel, stride=stride, pad=pad)

    def global_pool(self, x: Node) -> Node:
        return self._append("global_pool", [x], (x.shape[0], 1, 1))

    def lrn(self, x: Node) -> Node:
        return self._append("lrn", [x], x.shape)

    def add(self, a: Node, b: Node, *, relu: bool = False) -> Node:
        return self._append("add", [a, b], a.shape, relu=relu)

    def concat(self, *parts: Node) -> Node:
        _, height, width = parts[0].shape
        return self._append("concat", [*parts], (sum(x.shape[0] for x in parts), height, width))

    def dropout(self, x: Node) -> Node:
        return self._append("dropout", [x], x.shape)

    def softmax(self, x: Node) -> Node:
        return self._append("softmax", [x], x.shape)

    def _append(self, kind: Kind, inputs: list[Node], shape: Shape, **fields: Any) -> Node:
        number = 1 + sum(node.kind == kind for node in self.nodes)
        name = OUTPUT if kind == "softmax" else f"{kind}{number}"
        self.nodes.append(Node(kind, name, tuple(x.name for x in inputs), shape, **fields))
        return self.nodes[-1]

    def _weight(self, shape: tuple[int, ...], relu: bool, gain: float) -> Array:
        """He's initialisation: a ReLU halves the energy, so the weights before one double it."""
        weight = self._rng.standard_normal(shape, np.float32)
        weight *= gain * math.sqrt((2 if relu else 1) / math.prod(shape[1:]))
        return weight

    def _near(self, centre: float, channels: int) -> Array:
        return self._rng.uniform(centre - 0.2, centre + 0.2, channels).astype(np.float32)
