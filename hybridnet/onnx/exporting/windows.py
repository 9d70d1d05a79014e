"""Rules for convolutions, pooling and whatever else slides a window."""

from collections.abc import Sequence

import numpy as np

from hybridnet.layers.convolution import Convolution, ConvolutionDepthwise, Deconvolution
from hybridnet.layers.window import sliding_of
from hybridnet.onnx.exporting.arithmetic import with_epilogue
from hybridnet.onnx.exporting.formulas import Formulas
from hybridnet.onnx.exporting.rules import CHANNELS_FIRST, Axes, layer_rule, rule
from hybridnet.onnx.exporting.terms import Term, same
from hybridnet.onnx.exporting.wires import (
    InexactError,
    Wire,
    as_float,
    node,
    second_output,
    transpose,
    wire,
)
from hybridnet.primitives import convolution, patches, pooling, reduction, regions


@rule(convolution.conv, Axes.IMAGE)
def _conv(term: Term, _: Formulas) -> Wire:
    x, weights, bias = term.operands[:3]
    y = node(
        "Conv",
        x.read(CHANNELS_FIRST),
        weights.read(),
        bias and bias.read(),
        kernel_shape=weights.shape[2:],
        strides=term["stride"],
        pads=term["pad"],
        dilations=term["dilation"],
        group=term["groups"],
    )
    return with_epilogue(y, term)


@layer_rule(Convolution, ConvolutionDepthwise, Deconvolution)
def _convolution(layer: Convolution, bottoms: Sequence[Term], _: Formulas) -> list[Wire] | None:
    """Transposed and N-d convolutions are recorded as many plain ones, but ONNX has them whole."""
    rank, is_transposed = bottoms[0].rank, isinstance(layer, Deconvolution)
    if layer.param.axis % rank != 1 or rank < 3 or (rank == 4 and not is_transposed):
        return None
    window, tops = sliding_of(layer.param, rank - 2), []
    weights = [wire(blob.read()) for blob in layer.blobs]
    for x in bottoms:
        ends = np.array(window.pad)
        if not is_transposed:  # The first window may overhang.
            reach = (np.array(window.kernel) - 1) * window.dilation + 1
            ends = same(np.maximum(ends, reach - ends - x.sizes[2:].T), "padding")
        tops.append(
            node(
                "ConvTranspose" if is_transposed else "Conv",
                x.read(),
                *weights,
                kernel_shape=window.kernel,
                strides=window.stride,
                pads=[*window.pad, *ends.tolist()],
                dilations=window.dilation,
                group=layer.group_count(int(x.sizes[1][0])),
            )
        )
    return tops


def _end_pads(term: Term) -> list[int]:
    """Return the padding below and to the right with which just the recorded windows fit.

    Rounding up is the same as more padding, whereas runtimes and opsets differ over ``ceil_mode``.
    """
    ends = []
    for i, (kernel, stride) in enumerate(zip(term["kernel"], term["stride"], strict=True)):
        last_start = (term.sizes[1 + i] - 1) * stride - term["pad"][i]
        overhangs = last_start + kernel - term.operands[0].sizes[1 + i]
        least, most = max(int(overhangs.max()), 0), int(overhangs.min()) + stride - 1
        if least > most:
            raise InexactError("its windows do not fill the image")
        ends.append(min(max(term["pad"][2 + i], least), most))
    return ends


def _pad(x: Wire, before: Sequence[int], after: Sequence[int], value: float | None = None) -> Wire:
    return node("Pad", x, [0, 0, *before, 0, 0, *after], value) if any([*before, *after]) else x


def _slide(operator: str, x: Wire, term: Term, pads: Sequence[int], **more: int) -> Wire:
    return node(operator, x, kernel_shape=term["kernel"], strides=term["stride"], pads=pads, **more)


def _has_empty_windows(term: Term, pads: Sequence[int]) -> bool:
    return any(margin >= side for margin, side in zip(pads, 2 * term["kernel"], strict=True))


@rule(pooling.pool, Axes.IMAGE)
def _pool(term: Term, _: Formulas) -> Wire:
    (x,), given = term.inputs(), term["pad"]
    if not any(given) and np.array_equal(term.each("kernel"), term.operands[0].sizes[1:3].T):
        return node("GlobalAveragePool" if term["average"] else "GlobalMaxPool", x)
    before, after = given[:2], _end_pads(term)
    pads = [*before, *after]
    if _has_empty_windows(term, pads):  # Runtimes refuse so much padding.
        if not term["average"]:
            return _slide("MaxPool", _pad(x, before, after, float(pooling.LOWEST)), term, [0] * 4)
        return _slide("AveragePool", _pad(x, before, after), term, [0] * 4) * _divisor_fix(term)
    if not term["average"]:
        return _slide("MaxPool", x, term, pads)
    # A mean counts the layer's own padding, but not what the last window overhangs beyond that.
    own = list(map(min, given[2:], after))
    if own == after:
        return _slide("AveragePool", x, term, pads, count_include_pad=1)
    overhang = [0, 0, *(a - b for a, b in zip(after, own, strict=True))]
    return _slide("AveragePool", _pad(x, before, own), term, overhang, count_include_pad=0)


def _divisor_fix(term: Term) -> Wire:
    """Return the factors that turn means over whole kernels into Caffe's, which may be NaN."""
    factors = []
    for i, (kernel, stride) in enumerate(zip(term["kernel"], term["stride"], strict=True)):
        starts = np.arange(same(term.sizes[1 + i], "divisor")) * stride - term["pad"][i]
        end: int = same(term.operands[0].sizes[1 + i], "divisor") + term["pad"][2 + i]
        with np.errstate(divide="ignore"):
            factors.append(kernel / np.minimum(kernel, end - starts))
    return wire(np.outer(*factors))


@rule(pooling.pool_positions, Axes.IMAGE)
def _pool_positions(term: Term, formulas: Formulas) -> Wire:
    pads, x = [*term["pad"][:2], *_end_pads(term)], term.operands[0]
    if _has_empty_windows(term, pads):
        raise InexactError("its mask has a window that lies wholly outside the image")
    in_batch = second_output(_slide("MaxPool", x.read(CHANNELS_FIRST), term, pads))
    return as_float(node("Mod", in_batch, formulas.size(x.sizes[1] * x.sizes[2], x)))


@rule(reduction.lrn, Axes.IMAGE)
def _lrn(term: Term, _: Formulas) -> Wire:
    (x,), window = term.inputs(), term["window"]
    if term.rank != 4:
        raise InexactError("ONNX's LRN takes only images")
    alpha, beta, k = (float(n) for n in (term["alpha"] * window, term["beta"], term["k"]))
    if min(alpha, beta) > 0:  # ONNX Runtime insists.
        return node("LRN", x, size=window, alpha=alpha, beta=beta, bias=k)
    means = node(
        "AveragePool",
        node("Unsqueeze", x * x, [1]),
        kernel_shape=[window, 1, 1],
        pads=[window // 2, 0, 0] * 2,
        count_include_pad=1,
    )
    return node("Mul", x, node("Pow", node("Squeeze", means, [1]) * alpha + k, -beta))


@rule(regions.roi_pool, Axes.IMAGE)
def _roi_pool(term: Term, _: Formulas) -> Wire:
    if term["position_sensitive"]:
        raise InexactError("ONNX has no position-sensitive pooling")
    x, boxes = term.operands
    grid = {"pooled_shape": term["size"], "spatial_scale": float(term["scale"])}
    return node("MaxRoiPool", x.read(CHANNELS_FIRST), boxes.read(), **grid)


@rule(patches.windows)
def _windows(term: Term, _: Formulas) -> Wire:
    y, window = term.operands[0].read(), term["window"]
    for i in (1, 0):
        starts = np.arange(same(term.sizes[4 + i], "table of windows")) * window.stride[i]
        taps = np.arange(window.kernel[i]) * window.dilation[i]
        y = node("Gather", y, taps[:, None] + starts, axis=2 + i)
    return transpose(y, (0, 1, 2, 4, 3, 5))
