"""What every backend does on the way from an op to a kernel's parameters."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hybridnet.graph import Op, Strides, Value
from hybridnet.plan.backend import backend_op
from hybridnet.plan.views import Call, View
from hybridnet.primitives.convolution import RESIDUAL, conv
from hybridnet.primitives.indexing import scattered
from hybridnet.primitives.movement import (
    Ranges,
    broadcast,
    constant,
    pad,
    reshape,
    stretched_strides,
)
from hybridnet.primitives.reduction import reduce_sum
from hybridnet.tensor import Shape

_SIZE_NAMES = "batch height width channels out_height out_width out_channels out_pitch".split()  # noqa: SIM905
_PLAIN_WINDOW = {"kernel": (1, 1), "stride": (1, 1), "dilation": (1, 1), "pad": (0, 0, 0, 0)}


def convolution_op(name: str, **traits: bool) -> Op:
    """Its operands are those of ``conv``, with the weights laid out for the kernel."""
    traits |= {"writes_pitched": True}
    return backend_op(name, flops=lambda x: x.attributes["flops"], overwrites=RESIDUAL, **traits)


def computed_by(op: Op, original: Value, x: Value, weights: Value, **attributes: Any) -> Value:
    """Replace a ``conv`` by a `convolution_op` with the same epilogue."""
    assert conv.flops is not None
    sizes = {"kernel": original.operands[1].shape[2:], "shape": original.shape}
    attributes = {**original.attributes, **sizes, "flops": conv.flops(original), **attributes}
    chosen = op(x, weights, *original.operands[2:], **attributes)
    chosen.label = original.label
    return chosen


def padded_for(convolution: Value, x: Value) -> Value:
    top, left, bottom, right = margins = convolution.attributes["pad"]
    return pad(x, {1: (top, bottom), 2: (left, right)}) if any(margins) else x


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


def as_line_sums(value: Value, longest: Callable[[int, int], int], first: Op = reduce_sum) -> Value:
    """Replace a ``reduce_sum`` by sums along the middle axis of (outer, length, inner).

    A line of more than ``longest(outer, inner)`` is summed in pieces first, to share the work out.
    If ``first``, the op that begins, gives k sums of each line, the result is (outer, k, inner).
    """
    (x, y, *centres), axes = value.operands, value.attributes["axes"]
    spanning = [(size, axis in axes) for axis, size in enumerate(x.shape) if size != 1]
    runs = [
        (math.prod(size for size, _ in run), is_summed)
        for is_summed, run in itertools.groupby(spanning, lambda pair: pair[1])
    ]
    inner = 1
    while runs:
        length, is_summed = runs.pop()
        outer = [size for size, _ in runs]
        while is_summed and length != 1:
            most = longest(math.prod(outer), inner)
            pieces = range(most, most // 8, -1) if length > 2 * most else ()
            piece = next((n for n in pieces if length % n == 0), length)
            length = length // piece if piece else 1
            lines, kept = math.prod(outer) * length, [1 if summed else n for n, summed in runs]
            centres = [
                c and broadcast(reshape(c, (*kept, 1, inner)), (*outer, length, inner))
                for c in centres
            ]
            x = first(
                *(term and reshape(term, (lines, piece, inner)) for term in (x, y)),
                *(centre and reshape(centre, (lines, 1, inner)) for centre in centres),
                axes=(1,),
            )
            inner *= x.shape[1]
            y, centres, first = None, [None, None], reduce_sum
        inner *= length
    if x.size == value.size:
        return reshape(x, value.shape)
    after = math.prod(value.shape[max(axes) :])
    return reshape(x, (value.size // after, x.size // value.size, after))


tabled_resampling = backend_op("resampled")  # Its operands are x and the table of taps.


def with_table(value: Value) -> Value:
    axis, taps = value.attributes["axis"], value.attributes["taps"]
    return tabled_resampling(*value.operands, taps.table(), axis=axis, shape=value.shape)


def lines_of(shape: Shape, axis: int) -> tuple[int, int, int]:
    """Return (outer, length, inner)."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def indexing_of(call: Call) -> dict[str, int]:
    """Return the sizes of a gather, a scatter or a resampling. Indices name one of ``length``."""
    (x, indices), attributes = call.value.operands, call.value.attributes
    indexed, listed = (call.value, x) if call.value.op is scattered else (x, call.value)
    outer, length, inner = lines_of(indexed.shape, attributes["axis"])
    return {
        "outer": outer,
        "length": length,
        "inner": inner,
        "count": listed.shape[attributes["axis"]],
        "shares_indices": indices.shape != listed.shape,
        "adds": attributes.get("adds", False),
        "taps": indices.shape[1] if call.value.op is tabled_resampling else 0,
    }


def frame_of(view: View, window: Ranges) -> list[View]:
    """Split a view into the blocks round a window, and last the window itself."""
    blocks = []
    for axis, inside in enumerate(window):
        blocks.append(view.narrowed(axis, 0, inside.start))
        blocks.append(view.narrowed(axis, inside.stop, view.shape[axis] - inside.stop))
        view = view.narrowed(axis, inside.start, len(inside))
    return [*blocks, view]


def padding_copies(call: Call) -> Iterator[tuple[View, View | None]]:
    """Split a ``padded`` call into (target, source) copies. An absent source is zeros."""
    sides = zip(call.value.attributes["margins"], call.out.shape, strict=True)
    window = tuple(range(before, size - after) for (before, after), size in sides)
    *margins, inside = frame_of(call.out, window)
    yield from ((margin, None) for margin in margins)
    yield inside, call.operands[0]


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


def window_between(images: View | None, windows: View | None, call: Call) -> dict[str, Any]:
    """The same, for the call of a gradient, whose output is not the window's."""
    assert images is not None and windows is not None
    return _window(images.shape, windows.shape, call.value.attributes)


def window_of_columns(call: Call) -> dict[str, Any]:
    """The same for ``from_columns``, whose output is the image that the window slid over."""
    (batch, channels, height, width), window = call.out.shape, call.value.attributes["window"]
    columns = (batch, *window.positions(call.out.shape), channels)
    attributes = window._asdict() | {"pad": 2 * window.pad}
    return _window((batch, height, width, channels), columns, attributes)


def _window(x: Shape, out: Shape, attributes: Any) -> dict[str, Any]:
    window = dict(zip(_SIZE_NAMES, (*x, *out[1:], out[3]), strict=True))
    for name, default in _PLAIN_WINDOW.items():
        window[name] = attributes.get(name, default)
    return window
