"""Reading the kernel, stride and pad of a sliding window, in any of Caffe's spellings."""

from hybridnet.errors import ModelError
from hybridnet.formats import schema
from hybridnet.primitives.volumes import Sliding


def side_names(field: str) -> list[str]:
    return [f"{field.removesuffix('_size')}_{side}" for side in "hw"]


def given_sizes(param: schema.Message, field: str) -> list[int]:
    """Return the values of ``field``, or else of its _h and _w."""
    given = {descriptor.name: value for descriptor, value in param.ListFields()}
    if given.keys() & side_names(field):
        return [getattr(param, side) for side in side_names(field)]
    sizes = given.get(field, [])
    return [sizes] if isinstance(sizes, int) else list(sizes)


def window_sizes(
    param: schema.Message, field: str, axes: int, default: int | None
) -> tuple[int, ...]:
    """Return ``field`` for each axis, from one value, one for each axis, or its _h and _w."""
    sizes, (height, width) = given_sizes(param, field), side_names(field)
    given = {descriptor.name for descriptor, _ in param.ListFields()}
    if (height in given or width in given) and (field in given or axes != 2):
        raise ModelError(f"{height} and {width} replace {field}, and only for 2-d images.")
    if not sizes:
        if default is None:
            raise ModelError(f"{field} must be set.")
        sizes = [default]
    if len(sizes) not in (1, axes):
        raise ModelError(f"{field} has {len(sizes)} values for {axes} spatial axes.")
    if default != 0 and 0 in sizes:
        raise ModelError(f"{field} must be 1 or more on each axis, not {sizes}.")
    return tuple(sizes * axes if len(sizes) == 1 else sizes)


def sliding_of(param: schema.Message, axes: int) -> Sliding:
    defaults = {"kernel_size": None, "stride": 1, "pad": 0, "dilation": 1}
    return Sliding(*(window_sizes(param, field, axes, x) for field, x in defaults.items()))
