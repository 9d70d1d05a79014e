"""Choosing a net's recipe: the model's own, with the caller's changes."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from hybridnet.errors import HybridnetError, ModelError
from hybridnet.formats.image_list import locate
from hybridnet.formats.mean import read_mean
from hybridnet.formats.schema import LayerParameter
from hybridnet.net import Net
from hybridnet.preprocess.recipe import MAX_RESIZED_PIXELS, Recipe, Resize, Size, holds, image_size
from hybridnet.tensor import as_numbers

Values = float | Sequence[float] | NDArray[Any]


class Preprocessing(TypedDict, total=False):
    """The parts of a model's recipe that a caller can replace."""

    resize: Resize
    crop: int | Size
    interpolation: str
    channels: str
    mean: Values | str | os.PathLike[str]
    scale: Values


def recipe_for(net: Net, feed: str, **changes: Unpack[Preprocessing]) -> Recipe:
    """The model's own recipe for the input blob ``feed``, with ``changes`` made to it."""
    if unknown := changes.keys() - Preprocessing.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    mean = changes.get("mean")
    if isinstance(mean, str | os.PathLike):
        mean = read_mean(Path(mean))
    new_mean = None if mean is None else _as_values("mean", mean)
    base: Recipe = net.recipe or _caffe_recipe(net, feed, new_mean)
    if net.recipe and {changes.get("channels"), base.channels} == {"rgb", "bgr"}:
        base = replace(base, mean=base.mean[::-1], scale=base.scale[::-1])

    crop = _as_size("crop", changes.get("crop", base.crop))
    # The model's resize stands unless a new crop makes nonsense of it.
    stands = crop == base.crop or (base.resize != base.crop and holds(base.resize, crop))
    recipe = replace(
        base,
        resize=_as_resize(changes.get("resize", base.resize if stands else "auto")),
        crop=crop,
        interpolation=changes.get("interpolation", base.interpolation),
        channels=changes.get("channels", base.channels),
        mean=base.mean if new_mean is None else new_mean,
        scale=_as_values("scale", changes.get("scale", base.scale)),
    )
    if recipe.shape[0] != base.shape[0]:
        raise HybridnetError(f"the model takes {base.shape[0]} channel(s), not {recipe.channels!r}")
    return recipe


def source_layer(net: Net, feed: str) -> LayerParameter:
    """The definition of the layer that makes the input blob ``feed``."""
    return next(spec for spec in net.layer_specs if feed in spec.top)


def _caffe_recipe(net: Net, feed: str, mean: NDArray[np.float32] | None) -> Recipe:
    spec = source_layer(net, feed)
    transform = spec.transform_param
    _, channels, height, width = net.blobs[feed].shape
    if mean is None and transform.mean_file:
        try:
            mean = read_mean(locate(transform.mean_file, net.model_path))
        except FileNotFoundError:
            raise ModelError(
                f"the mean file {transform.mean_file!r} of layer {spec.name!r} is missing: "
                "restore it, or give a mean (--mean)"
            ) from None
    if mean is None:
        mean = _as_values("mean", list(transform.mean_value) or 0)

    resize: Resize = (height, width)
    if spec.image_data_param.new_height:
        resize = spec.image_data_param.new_height, spec.image_data_param.new_width
    elif (stored := image_size(mean)) and holds(stored, (height, width)):
        resize = stored  # A mean image has the size of the images that it was computed from.
    elif transform.crop_size:
        # ImageData crops photos as they are. A database's were resized, to a size now unknown.
        resize = "none" if spec.type == "ImageData" else "auto"
    order = "gray" if channels == 1 else "bgr"
    scale = _as_values("scale", transform.scale)
    return Recipe(resize, (height, width), "caffe", order, mean, scale)


def _as_values(name: str, values: Values) -> NDArray[np.float32]:
    array = as_numbers(values).copy()
    if array.size == 0 or array.ndim not in (0, 1, 3):
        raise HybridnetError(f"the {name} must be numbers or (C, H, W), not of shape {array.shape}")
    return array if array.ndim == 3 else array.reshape(-1, 1, 1)


def _as_resize(resize: Resize) -> Resize:
    if isinstance(resize, str) and resize in ("auto", "none"):
        return resize
    size = _as_size("resize", resize)
    return size if np.ndim(resize) else size[0]


def _as_size(name: str, size: int | Size) -> Size:
    sides = np.asarray(size)
    if sides.dtype.kind not in "iu" or sides.shape not in ((), (2,)) or sides.min() < 1:
        raise HybridnetError(f"{name} must be one or two positive whole numbers, not {size!r}")
    height, width = np.broadcast_to(sides, 2).tolist()
    if height * width > MAX_RESIZED_PIXELS:
        raise HybridnetError(f"a {name} of {size!r} is over {MAX_RESIZED_PIXELS:,} pixels")
    return height, width
