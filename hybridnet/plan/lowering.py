"""What every backend does on the way from an op to a kernel's parameters."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hybridnet.graph import Op, Strides, Value
from hybridnet.plan.backend import backend_op
from hybridnet.plan.schedule import Call, View
from hybridnet.primitives.convolution import RESIDUAL, conv
from hybridnet.primitives.movement import constant, reshape, stretched_strides
from hybridnet.tensor import Shape


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def convolution_op(name: str) -> Op:
    """Its operands are those of ``conv``, with the weights laid out for the kernel."""
    return backend_op(
        name, flops=lambda x: x.attributes["flops"], writes_pitched=True, overwrites=RESIDUAL
    )


def computed_by(op: Op, original: Value, x: Value, weights: Value, **attributes: Any) -> Value:
    """Replace a ``conv`` by a `convolution_op` with the same epilogue."""
    assert conv.flops is not None
    sizes = {"kernel": original.operands[1].shape[2:], "shape": original.shape}
    attributes = {**original.attributes, **sizes, "flops": conv.flops(original), **attributes}
    chosen = op(x, weights, *original.operands[2:], **attributes)
    chosen.label = original.label
    return chosen


def linear_as_conv(value: Value, select: Callable[[Value], Value]) -> Value:
    """A matrix product is a 1x1 convolution of an image of one row."""
    x, weights, bias, residual, slope = value.operands
    image = (1, 1, math.prod(value.shape[:-1]))
    if 0 in image:
        return constant(np.zeros(value.shape))
    pointwise = conv(
        reshape(x, (*image, x.shape[-1])),
        reshape(weights, (*weights.shape, 1, 1)),
        bias,
        residual and reshape(residual, (*image, value.shape[-1])),
        slope,
        **{"stride": (1, 1), "pad": (0, 0, 0, 0), "dilation": (1, 1), "groups": 1},
        **value.attributes,
    )
    pointwise.label = value.label
    return reshape(select(pointwise), value.shape)


def padding_copies(call: Call) -> Iterator[tuple[View, View | None]]:
    """Split a ``padded`` call into (target, source) copies. An absent source is zeros."""
    inner = call.out
    for axis, (before, after) in enumerate(call.value.attributes["margins"]):
        end = inner.shape[axis] - after
        yield inner.narrowed(axis, 0, before), None
        yield inner.narrowed(axis, end, after), None
        inner = inner.narrowed(axis, before, end - before)
    yield inner, call.operands[0]


def merged_axes(out: View, operands: Sequence[View | None]) -> list[tuple[int, Strides]]:
    """Return the fewest axes that walk these views together: (size, strides), innermost first."""
    absent = (0,) * len(out.shape)
    strides = [absent if x is None else stretched_strides(x.shape, x.strides) for x in operands]
    axes: list[tuple[int, Strides]] = []
    for size, *steps in reversed(list(zip(out.shape, out.strides, *strides, strict=True))):
        if axes and all(s == axes[-1][0] * t for s, t in zip(steps, axes[-1][1], strict=True)):
            axes[-1] = (axes[-1][0] * size, axes[-1][1])
        elif size > 1:
            axes.append((size, tuple(steps)))
    return axes


def window_of(call: Call) -> dict[str, Any]:
    """Return the sizes of a window that slides over channels-last images."""
    sizes = _window(call.value.operands[0].shape, call.out.shape, call.value.attributes)
    return sizes | {"out_pitch": call.out.strides[2]}


def window_of_columns(call: Call) -> dict[str, Any]:
    """The same for ``from_columns``, whose output is the image that the window slid over."""
    (batch, channels, height, width), window = call.out.shape, call.value.attributes["window"]
    columns = (batch, *window.positions(call.out.shape), channels)
    attributes = window._asdict() | {"pad": 2 * window.pad}
    return _window((batch, height, width, channels), columns, attributes)


def _window(x: Shape, out: Shape, attributes: Any) -> dict[str, Any]:
    names = ("batch", "height", "width", "channels", "out_height", "out_width", "out_channels")
    return {
        **dict(zip(names, x + out[1:], strict=True)),
        "out_pitch": out[3],
        **{name: attributes.get(name, (1, 1)) for name in ("kernel", "stride", "dilation")},
        "pad": attributes.get("pad", (0, 0, 0, 0)),
    }
