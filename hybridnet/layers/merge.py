"""MyCaffe's Merge."""

import math
from collections.abc import Sequence

from hybridnet.graph import Value
from hybridnet.layers.base import TWO, GraphLayer
from hybridnet.layers.registry import register_layer
from hybridnet.primitives.declaring import require
from hybridnet.primitives.movement import reshape
from hybridnet.primitives.sequence import copy_sequence, window_in
from hybridnet.tensor import Shape


@register_layer("Merge")
class Merge(GraphLayer):
    """Splices a run of steps from each of two sequences into one.

    A blob's shape is (steps, batch, ...), but its memory is read as (batch, steps, values).
    """

    param_field = "merge_param"
    bottom_counts = TWO

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.param
        is_plain = (param.copy_axis, param.order_major_axis) == (0, 1)
        self.check(is_plain, "only copy_axis 0 with order_major_axis 1 is supported.")
        self.check(min(param.copy_dim1, param.copy_dim2) > 0, "copy_dim1 and 2 must be 1 or more.")

    def forward(self, bottom: Sequence[Value]) -> Value:
        param, (first, second) = self.param, (x.shape for x in bottom)
        fits = min(len(first), len(second)) >= 2 and first[1] == second[1]
        require(fits, f"its bottoms {first} and {second} do not have one batch size on axis 1.")
        batch, trailing = first[1], self._trailing_shape(first[2:], second[2:])
        require(
            0 < param.copy_count <= batch,
            f"copy_count {param.copy_count} is not from 1 to {batch}.",
        )
        steps = param.copy_dim1 + param.copy_dim2
        shape, top = (batch, steps, math.prod(trailing)), None
        for k, x in enumerate(bottom, 1):
            x = reshape(x, (batch, x.shape[0], math.prod(x.shape[2:])))
            width = param.spatialdim_copy_count if param.spatialdim_copy_count > 0 else x.shape[2]
            sizes = param.copy_count, getattr(param, f"copy_dim{k}"), width
            taken = window_in(x.shape, self._start("src", k), sizes)
            placed = window_in(shape, self._start("dst", k), sizes)
            top = copy_sequence(x, top, taken=taken, placed=placed, shape=shape)
        assert top is not None
        return reshape(top, (steps, batch, *trailing))

    def _trailing_shape(self, first: Shape, second: Shape) -> Shape:
        while len(first) != len(second):
            first, second = sorted((first, second), key=len)
            require(second[-1] == 1, "its bottoms differ in more than trailing axes of size 1.")
            second = second[:-1]
        if self.param.dst_spatialdim > 0:
            return (self.param.dst_spatialdim, *[1] * (len(first) - 1))
        if self.param.spatialdim_copy_count > 0:
            return (1,) * len(first)
        require(first == second, f"a step is {first} in one bottom and {second} in the other.")
        return first

    def _start(self, side: str, k: int) -> Shape:
        step = getattr(self.param, f"{side}_start_idx{k}")
        return 0, step, self._offset(side, k) if self.param.spatialdim_copy_count > 0 else 0

    def _offset(self, side: str, k: int) -> int:
        fields = f"{side}_spatialdim_start_idx{k}", f"{side}_spatialdim_idx{k}"
        given = {getattr(self.param, field) for field in fields if self.param.HasField(field)}
        self.check(len(given) < 2, f"{fields[0]} and {fields[1]} are one field, and they differ.")
        return int(given.pop()) if given else self._offset(side, 1) if k == 2 else 0
