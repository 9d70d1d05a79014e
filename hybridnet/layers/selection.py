"""Layers that pick values or samples out."""

import math
from collections.abc import Sequence

import numpy as np

from hybridnet.blob import Blob
from hybridnet.dispatch import dispatch
from hybridnet.graph import Value
from hybridnet.layers.base import SOME, TWO, GraphLayer, HostLayer, axis_of
from hybridnet.layers.registry import register_layer
from hybridnet.primitives.declaring import require
from hybridnet.primitives.indexing import gathered, scattered
from hybridnet.primitives.movement import along, concat, reshape
from hybridnet.primitives.reduction import top_k
from hybridnet.tensor import Shape, Tensor


@register_layer("ArgMax")
class ArgMax(GraphLayer):
    """The indices of the ``top_k`` values of each sample or along an axis, or those values."""

    param_field = "argmax_param"

    def forward(self, bottom: Sequence[Value]) -> Value:
        (x,), param = bottom, self.param
        if param.HasField("axis"):
            axis = axis_of(x.shape, param.axis)
            indices = top_k(x, axis=axis, count=param.top_k)
            return gathered(x, indices, axis=axis) if param.out_max_val else indices
        samples = reshape(x, (x.shape[axis_of(x.shape, 0)], 1, math.prod(x.shape[1:])))
        y = top_k(samples, axis=2, count=param.top_k)
        if param.out_max_val:
            y = concat([y, gathered(samples, y, axis=2)], 1)
        return reshape(y, (*y.shape, *[1] * (len(x.shape) - 3)))


def _take_samples(x: Value, indices: Value) -> Value:
    return gathered(x, reshape(indices, (indices.size, *[1] * len(x.shape[1:]))), axis=0)


def _put_samples(batch: int, dy: Value, indices: Value) -> Value:
    return scattered(dy, along(indices, dy, 0), axis=0, size=batch, adds=False)


@register_layer("BatchReindex")
class BatchReindex(GraphLayer):
    """The samples of the first bottom that the second names."""

    bottom_counts = TWO
    passive_bottoms = (1,)

    def forward(self, bottom: Sequence[Value]) -> Value:
        x, indices = bottom
        require(x.shape and len(indices.shape) == 1, f"cannot index {x.shape} by {indices.shape}.")
        return _take_samples(x, indices)


@register_layer("Filter")
class Filter(HostLayer):
    """The samples of each bottom for which the last bottom is not zero."""

    bottom_counts, top_counts = SOME[1:], SOME

    def top_shapes(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        *filtered, selector = bottom
        self.check(len(filtered) == len(self.top_names), "it needs one bottom more than tops.")
        fits = all(shape[:1] == (math.prod(selector),) for shape in bottom)
        require(
            fits, f"its last bottom, {selector}, needs one value for each sample of {filtered}."
        )
        return filtered

    def reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        super().reshape(bottom, top)
        count = _nonzero(bottom[-1]).size
        for x, y in zip(bottom, top, strict=False):
            y.resize((count, *x.shape[1:]))

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        kept = _nonzero(bottom[-1])
        for x, y in zip(bottom, top, strict=False):
            source = Tensor(x.get()) if x is y else x
            y.resize((kept.size, *x.shape[1:]))
            dispatch(_take_samples, [source, kept], y)

    def backward(
        self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]
    ) -> None:
        kept = _nonzero(bottom[-1])
        for x, y, is_wanted in zip(bottom, top, propagate_down, strict=False):
            if is_wanted:
                dispatch(_put_samples, [y.gradient, kept], x.gradient, x.shape[:1])


def _nonzero(selector: Blob) -> Tensor:
    (indices,) = selector.read().ravel().nonzero()
    return Tensor.owning(indices.astype(np.float32), selector.device)
