"""Lining up the pixels of two tops of a NetSpec, so that one can be cropped to the other.

A map is ``(axis, scale, shift)``. It takes a position ``x`` along each axis after ``axis`` to
``scale * x + shift``. Its ``axis`` is None if it holds for any.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hybridnet.errors import ModelError
from hybridnet.layers.window import side_names
from hybridnet.pycaffe.net_spec import Function, Top

Map: TypeAlias = tuple[int | None, Any, Any]

# Scripts append their own types.
PASS_THROUGH_LAYERS = (  # noqa: SIM905 - a list of these takes a line for each.
    "AbsVal BatchNorm Bias BN BNLL Clip Dropout Eltwise ELU Exp Log LRN Mish MVN Normalize Power "
    "PReLU ReLU ReLU6 Scale Sigmoid Split Swish TanH Threshold"
).split()
_SLIDING_LAYERS = (
    "Convolution",
    "ConvolutionDepthwise",
    "DepthwiseConvolution",
    "Im2col",
    "Pooling",
)
_IDENTITY: Map = (None, 1, 0)


class UndefinedMapException(ModelError):  # noqa: N818 - pycaffe's name.
    """A layer's top has no pixels that correspond to those of its bottom."""


class AxisMismatchException(ModelError):  # noqa: N818 - pycaffe's name.
    """Two maps differ in which axes are spatial."""


class AlignmentError(ModelError, AssertionError, RuntimeError):
    """Two tops cannot be lined up. pycaffe raises one of the two built-in bases."""


def crop(top_from: Top, top_to: Top) -> Top:
    """Return the top of a Crop layer that cuts ``top_from`` down to line up with ``top_to``."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offsets = -np.atleast_1d(shift)
    if not np.allclose(scale, 1):
        raise AlignmentError(f"Cannot crop: the two tops differ in scale, by {scale}.")
    if not np.allclose(offsets, offsets.round()):
        raise AlignmentError(f"Cannot crop by a fraction of a pixel: the offset is {offsets}.")
    if (offsets.round() < 0).any():
        raise AlignmentError(f"Cannot crop by the negative offset {offsets}. Pad an earlier layer.")
    first_axis = 2 if axis is None else axis + 1
    settings = {"axis": first_axis, "offset": offsets.round().astype(int).tolist()}
    return Function("Crop", (top_from, top_to), {"crop_param": settings}).tops[0]


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """Return the map from positions in one top to those in another, through a common ancestor."""
    into_source = dict(_ancestors(top_from))
    for ancestor, into_target in _ancestors(top_to):
        if ancestor in into_source:
            return compose(into_target, inverse(into_source[ancestor]))
    raise AlignmentError("The two tops do not come from one blob through layers that keep pixels.")


def coord_map(fn: Function) -> Map:
    """Return the map from positions in a layer's bottom to those in its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        axis, offset = crop_params(fn)
        return axis - 1, 1, -offset
    is_windowed = fn.type_name in (*_SLIDING_LAYERS, "Deconvolution")
    if not is_windowed or _settings(fn).get("global_pooling"):
        raise UndefinedMapException(f"This {fn.type_name} layer does not map pixels to pixels.")
    axis, stride, kernel, pad = conv_params(fn)
    first_centre = (kernel - 1) / 2 - pad
    if fn.type_name == "Deconvolution":
        return axis, stride, first_centre
    return inverse((axis, stride, first_centre))


def compose(base_map: Map, next_map: Map) -> Map:
    """Return the map that applies ``next_map`` and then ``base_map``."""
    (axis, scale, shift), (inner_axis, inner_scale, inner_shift) = base_map, next_map
    if None not in (axis, inner_axis) and axis != inner_axis:
        raise AxisMismatchException(
            f"One layer's channels are axis {axis}, another's {inner_axis}."
        )
    return inner_axis if axis is None else axis, scale * inner_scale, scale * inner_shift + shift


def inverse(coord_map: Map) -> Map:
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def conv_params(fn: Function) -> tuple[int, NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return a layer's channel axis, strides, kernel sizes after dilation, and pads."""
    settings = _settings(fn)

    def sizes(name: str, default: int) -> NDArray[Any]:
        sides = side_names(name)
        if any(side in settings for side in sides):
            return np.array([settings.get(side, default) for side in sides])
        return np.atleast_1d(settings.get(name, default))

    kernel = sizes("dilation", 1) * (sizes("kernel_size", 1) - 1) + 1
    return settings.get("axis", 1), sizes("stride", 1), kernel, sizes("pad", 0)


def crop_params(fn: Function) -> tuple[int, NDArray[Any]]:
    """Return a Crop layer's first cropped axis and its offsets."""
    settings = _settings(fn)
    return settings.get("axis", 2), np.atleast_1d(settings.get("offset", 0))


def _settings(fn: Function) -> dict[str, Any]:
    nested = (fn.params.get(f"{stem}_param", {}) for stem in ("convolution", "pooling", "crop"))
    return fn.params | {name: value for fields in nested for name, value in fields.items()}


def _ancestors(top: Top) -> Iterator[tuple[Top, Map]]:
    """Yield ``top`` and the tops before it, nearest first, each with its map into ``top``."""
    maps, queue = {top: _IDENTITY}, [top]
    for current in queue:
        yield current, maps[current]
        try:
            step = coord_map(current.fn)
        except UndefinedMapException:
            continue
        # A Crop's second bottom gives only a size.
        for bottom in current.fn.inputs[: 1 if current.fn.type_name == "Crop" else None]:
            if bottom not in maps:
                maps[bottom] = compose(maps[current], step)
                queue.append(bottom)
