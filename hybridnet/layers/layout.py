"""Layers that rearrange values and change none."""

import itertools
import math
from collections.abc import Sequence

from hybridnet.errors import ModelError
from hybridnet.formats import schema
from hybridnet.graph import Value
from hybridnet.layers.base import NONE, SOME, TWO, GraphLayer, axis_of
from hybridnet.layers.registry import register_layer
from hybridnet.primitives.declaring import require
from hybridnet.primitives.movement import concat, permute, reshape, take, tile
from hybridnet.tensor import Shape


@register_layer("Split")
class Split(GraphLayer):
    """Gives a blob to several readers."""

    top_counts = SOME
    shares_memory, shares_diffs = True, False
    ignores_sizes = True

    def forward(self, bottom: Sequence[Value]) -> list[Value]:
        return [bottom[0]] * len(self.top_names)


@register_layer("Silence")
class Silence(GraphLayer):
    """Keeps its bottoms from being outputs of the net."""

    bottom_counts, top_counts = SOME, NONE

    def forward(self, bottom: Sequence[Value]) -> list[Value]:
        return []


@register_layer("Flatten")
class Flatten(GraphLayer):
    """Merges the axes from ``axis`` to ``end_axis``."""

    param_field = "flatten_param"
    shares_memory = True

    def forward(self, bottom: Sequence[Value]) -> Value:
        shape = bottom[0].shape
        start, stop = axis_of(shape, self.param.axis), axis_of(shape, self.param.end_axis) + 1
        require(start < stop, "its end_axis comes before its axis.")
        return reshape(bottom[0], (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


@register_layer("Reshape")
class Reshape(GraphLayer):
    """Replaces a run of axes. A size of 0 keeps the old one, and -1 takes what is left."""

    param_field = "reshape_param"
    shares_memory = True

    def forward(self, bottom: Sequence[Value]) -> Value:
        old, param, dims = bottom[0].shape, self.param, list(self.param.shape.dim)
        self.check(dims.count(-1) <= 1, f"only one size of {dims} may be -1.")
        start = param.axis if param.axis >= 0 else len(old) + param.axis + 1
        stop = len(old) if param.num_axes == -1 else start + param.num_axes
        fits = 0 <= start <= stop <= len(old) and all(dims[len(old) - start :])
        require(fits, f"its axes do not fit a bottom of shape {old}.")
        new = [*old[:start], *(n or old[start + i] for i, n in enumerate(dims)), *old[stop:]]
        if -1 in new and (known := -math.prod(new)) and math.prod(old) % known == 0:
            new[new.index(-1)] = math.prod(old) // known
        return reshape(bottom[0], new)


def _axis_or_dim(param: schema.Message, old_name: str, shape: Shape) -> int:
    if param.HasField(old_name) and param.HasField("axis"):
        raise ModelError(f"give axis or {old_name}, not both.")
    return axis_of(shape, getattr(param, old_name) if param.HasField(old_name) else param.axis)


@register_layer("Concat")
class Concat(GraphLayer):
    """Joins blobs along an axis."""

    param_field = "concat_param"
    ignores_sizes = True
    bottom_counts = SOME

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.shares_memory = len(bottom) == 1

    def forward(self, bottom: Sequence[Value]) -> Value:
        return concat(bottom, _axis_or_dim(self.param, "concat_dim", bottom[0].shape))


@register_layer("Slice")
class Slice(GraphLayer):
    """Cuts a blob along an axis, at each ``slice_point`` or else evenly."""

    param_field = "slice_param"
    top_counts = SOME

    def setup(self, bottom: Sequence[Shape]) -> None:
        points, tops = len(self.param.slice_point), len(self.top_names)
        self.check(points in (0, tops - 1), f"it has {points} slice_point for {tops} tops.")
        self.shares_memory = tops == 1

    def forward(self, bottom: Sequence[Value]) -> list[Value]:
        (x,), points, tops = bottom, list(self.param.slice_point), len(self.top_names)
        axis = _axis_or_dim(self.param, "slice_dim", x.shape)
        size = x.shape[axis]
        if points:
            rising = all(a < b for a, b in itertools.pairwise([0, *points, size + 1]))
            require(rising, f"the slice points {points} must rise, and lie within {size}.")
        else:
            require(size % tops == 0, f"axis {axis} of {x.shape} does not split into {tops}.")
            points = [size // tops * index for index in range(1, tops)]
        return [take(x, {axis: range(*ends)}) for ends in itertools.pairwise([0, *points, size])]


@register_layer("Crop")
class Crop(GraphLayer):
    """Cuts the first bottom to the size of the second, on the axes from ``axis`` on."""

    param_field = "crop_param"
    bottom_counts = TWO

    def forward(self, bottom: Sequence[Value]) -> Value:
        x, size = bottom[0], bottom[1].shape
        axes = range(axis_of(x.shape, self.param.axis), len(x.shape))
        offsets = list(self.param.offset) or [0]
        offsets *= len(axes) if len(offsets) == 1 else 1
        self.check(
            len(offsets) == len(axes), f"it has {len(offsets)} offsets for {len(axes)} axes."
        )
        starts = dict(zip(axes, offsets, strict=True))
        fits = len(size) == len(x.shape) and all(starts[i] + size[i] <= x.shape[i] for i in axes)
        require(fits, f"cannot crop {size} from {x.shape} at the offsets {offsets}.")
        return take(x, {i: range(starts[i], starts[i] + size[i]) for i in axes})


@register_layer("Permute")
class Permute(GraphLayer):
    """Reorders the axes. Those that ``order`` leaves out follow it."""

    param_field = "permute_param"

    def forward(self, bottom: Sequence[Value]) -> Value:
        order = list(self.param.order)
        order += [axis for axis in range(len(bottom[0].shape)) if axis not in order]
        return permute(bottom[0], order)


@register_layer("Tile")
class Tile(GraphLayer):
    """Joins ``tiles`` copies of a blob along an axis."""

    param_field = "tile_param"

    def forward(self, bottom: Sequence[Value]) -> Value:
        (x,), tiles = bottom, self.param.tiles
        self.check(tiles > 0, "tiles must be set, and above 0.")
        return tile(x, axis_of(x.shape, self.param.axis), tiles)


@register_layer("ShuffleChannel")
class ShuffleChannel(GraphLayer):
    """Deals the channels of ``group`` groups out in turn."""

    param_field = "shuffle_channel_param"

    def forward(self, bottom: Sequence[Value]) -> Value:
        (x,), groups = bottom, self.param.group
        channels = x.shape[axis_of(x.shape, 1)]
        require(
            groups and channels % groups == 0, f"group {groups} must divide {channels} channels."
        )
        grouped = reshape(x, (x.shape[0], groups, channels // groups, math.prod(x.shape[2:])))
        return reshape(permute(grouped, (0, 2, 1, 3)), x.shape)
