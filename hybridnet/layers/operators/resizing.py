"""The operator Resize, as a table of taps for each axis.

Places are worked out in float32, as ONNX Runtime does: that decides which pixel is the nearest.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hybridnet.errors import ModelError
from hybridnet.graph import Value
from hybridnet.host_memory import Array
from hybridnet.layers.operators.arithmetic import where
from hybridnet.layers.operators.declaring import (
    axes_of,
    choice,
    integers,
    operator,
)
from hybridnet.layers.operators.indexing import as_line, picked
from hybridnet.layers.operators.sliding import Sizes
from hybridnet.layers.resizing import repeat_pixels
from hybridnet.limits import check_table
from hybridnet.primitives.declaring import EXACT_UP_TO, require
from hybridnet.primitives.indexing import Taps, resampled
from hybridnet.primitives.movement import constant


class _Axis(NamedTuple):
    old: int
    new: int
    scale: np.float32
    start: np.float32  # Of the region, as a share of the axis.
    end: np.float32

    @property
    def is_unchanged(self) -> bool:
        return bool(self.new == self.old and self.scale == self.end == 1 and self.start == 0)


def _half_pixel(i: Array, axis: _Axis) -> Any:
    return (i + 0.5) / axis.scale - 0.5


def _in_region(i: Array, axis: _Axis) -> Any:
    span, last = axis.end - axis.start, axis.old - 1
    return axis.start * last + (
        i * span * last / (axis.new - 1) if axis.new > 1 else i + span * last / 2
    )


# Where in the input each output lies.
_PLACES: dict[str, Callable[[Array, _Axis], Any]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda i, a: _half_pixel(i, a) + (a.old - a.new / a.scale) / 2,
    "pytorch_half_pixel": lambda i, a: _half_pixel(i, a) if a.new > 1 else i,
    "align_corners": lambda i, a: i * (a.old - 1) / max(a.new - 1, 1),
    "asymmetric": lambda i, a: i / a.scale,
    "tf_half_pixel_for_nn": lambda i, a: (i + 0.5) / a.scale,
    "tf_crop_and_resize": _in_region,
}
_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _axes(
    lengths: list[int], roi: Array | None, scales: Array | None, sizes: Array | None, policy: str
) -> list[_Axis]:
    choice("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    old = np.array(lengths, np.float32)
    if sizes is not None and sizes.size:
        require(scales is None or not scales.size, "it has both scales and sizes.")
        new, scales = sizes, sizes.astype(np.float32) / old
        if policy != "stretch":
            scales = np.full_like(old, scales.min() if policy == "not_larger" else scales.max())
            new = np.floor(scales * old + 0.5)
    elif scales is not None and scales.size:
        new = np.floor(scales * old)
    else:
        raise ModelError("it needs scales or sizes.")
    require(
        min(lengths) > 0 and 0 < new.min() <= new.max() <= EXACT_UP_TO,
        f"cannot resize {lengths} to {new}.",
    )
    region = np.repeat([0, 1], len(old)) if roi is None else roi
    ends = region.astype(np.float32).reshape(2, -1)
    return [_Axis(*x) for x in zip(lengths, map(int, new), np.asarray(scales), *ends, strict=True)]


def _taps(places: Array, axis: _Axis, cubic: float | None, antialias: int, exclude: int) -> Taps:
    """Linear taps, or those of Keys' cubic with that coefficient."""
    squeeze = min(float(axis.scale), 1) if antialias else 1
    radius = math.ceil((1 if cubic is None else 2) / squeeze)
    check_table(2 * radius * axis.new, "taps")
    sources = np.floor(places)[:, None] + np.arange(1 - radius, radius + 1)
    far = np.abs(sources - places[:, None]) * squeeze
    if cubic is None:
        weights = np.maximum(1 - far, 0)
    else:
        near = ((cubic + 2) * far - cubic - 3) * far**2 + 1
        weights = np.where(far <= 1, near, cubic * (far - 1) * np.minimum(far - 2, 0) ** 2)
    inside = np.clip(sources, 0, axis.old - 1)
    weights = weights * (inside == sources) if exclude else weights
    return Taps(axis.old, inside, np.nan_to_num(weights / weights.sum(1, keepdims=True)))


def _repeats(sources: Array, length: int) -> int:
    """Return how many times each pixel is repeated, or 0 if that is not what happens."""
    times = len(sources) // length
    return times and times * np.array_equal(sources, np.arange(length).repeat(times))


@operator("Resize")
def resize(
    x: Value,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sizes = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    choice("mode", mode, "nearest", "linear", "cubic")
    choice("nearest_mode", nearest_mode, *_ROUNDINGS)
    choice("coordinate_transformation_mode", coordinate_transformation_mode, *_PLACES)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    chosen = axes_of(x.shape, integers(axes, range(len(x.shape))))
    lengths = [x.shape[i] for i in chosen]
    every = _axes(lengths, roi if crops else None, scales, sizes, keep_aspect_ratio_policy)
    changed = {i: a for i, a in zip(chosen, every, strict=True) if not a.is_unchanged}
    place = _PLACES[coordinate_transformation_mode]
    places = {i: place(np.arange(a.new, dtype=np.float32), a) for i, a in changed.items()}

    if mode == "nearest":
        rounded = _ROUNDINGS[nearest_mode]
        nearest = {i: np.clip(rounded(at), 0, x.shape[i] - 1) for i, at in places.items()}
        times = {i: _repeats(sources, x.shape[i]) for i, sources in nearest.items()}
        if len(x.shape) == 4 and times.keys() == {2, 3} and all(times.values()):
            x, nearest = repeat_pixels(x, times[2], times[3]), {}
        for i, sources in nearest.items():
            x = picked(x, i, sources)
    else:
        cubic = cubic_coeff_a if mode == "cubic" else None
        # Later axes, whose runs are shorter, get the smaller image.
        for i in sorted(
            changed, key=lambda i: -i if changed[i].scale > 1 else i - 2 * len(x.shape)
        ):
            x = resampled(
                x, axis=i, taps=_taps(places[i], changed[i], cubic, antialias, exclude_outside)
            )
    for i, at in places.items() if crops else ():
        inside = (at >= 0) & (at <= changed[i].old - 1)
        x = where(constant(as_line(inside, x, i)), x, constant(extrapolation_value))
    return x
