"""Each layer's benchmark: its definition, its bottoms, and PyTorch's way to do the same."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as fn

import hybridnet as hn

RANDOM = np.random.default_rng(0)


class Size(NamedTuple):
    batch: int
    side: int  # Of images of 64 channels.
    rows: int  # Of 1,000 scores; also the number of regions.
    steps: int


SIZES = {"small": Size(1, 28, 32, 8), "large": Size(16, 56, 2048, 64)}


class Row(NamedTuple):
    kind: str
    # A shape gets random values and a gradient. An array is used as it is, and gets none.
    bottoms: Sequence[tuple[int, ...] | np.ndarray]
    peer: Callable[..., Any] | None = None  # Of the bottoms and then the weights.
    text: str = ""
    variant: str = ""
    tops: int = 1
    phase: int = hn.TRAIN
    has_backward: bool = True
    is_comparable: bool = True  # Whether both engines must give the same values.
    is_on_images: bool = True  # If not, its 4-d blobs are never channels-last.
    lowest: float = -2  # Of the random values.

    @property
    def name(self) -> str:
        return f"{self.kind} {self.variant}".strip()


def rows(size: Size) -> Iterator[Row]:
    for family in (_activations, _products, _windows, _layouts, _normalisers, _losses, _others):
        yield from family(size, (size.batch, 64, size.side, size.side))


def _by_channel(x: Any) -> Any:
    return x.view(1, -1, 1, 1)


def _activations(_: Size, x: tuple[int, ...]) -> Iterator[Row]:
    plain = {
        "ReLU": fn.relu,
        "ReLU6": fn.relu6,
        "PReLU": fn.prelu,
        "ELU": fn.elu,
        "Sigmoid": torch.sigmoid,
        "TanH": torch.tanh,
        "Swish": fn.silu,
        "Mish": fn.mish,
        "BNLL": fn.softplus,
        "AbsVal": torch.abs,
        "Exp": torch.exp,
        "Bias": lambda x, b: x + _by_channel(b),
    }
    yield from (Row(kind, [x], peer) for kind, peer in plain.items())
    yield Row("Clip", [x], lambda x: x.clamp(-1, 1), "clip_param { min: -1 max: 1 }")
    yield Row("Log", [x], torch.log, lowest=0.1)
    yield Row("Power", [x], lambda x: x**2, "power_param { power: 2 }")
    yield Row("Threshold", [x], lambda x: (x > 0).float(), has_backward=False)
    yield Row("Dropout", [x], fn.dropout, is_comparable=False)
    scaled = lambda x, a, b: torch.addcmul(_by_channel(b), x, _by_channel(a))
    yield Row("Scale", [x], scaled, "scale_param { bias_term: true }")
    for operation, peer in {"SUM": torch.add, "PROD": torch.mul, "MAX": torch.maximum}.items():
        yield Row("Eltwise", [x, x], peer, f"eltwise_param {{ operation: {operation} }}", operation)
    yield Row("Axpy", [(*x[:2], 1, 1), x, x], lambda a, x, y: torch.addcmul(y, a, x))
    yield Row("Reduction", [x], lambda x: x.sum((1, 2, 3)), "reduction_param { axis: 1 }")


def _products(size: Size, x: tuple[int, ...]) -> Iterator[Row]:
    def conv(variant: str, bottom: tuple[int, ...], kernel: int, stride: int, groups: int) -> Row:
        kind = "Deconvolution" if variant == "4x4/2" else "Convolution"
        window = {"stride": stride, "padding": (kernel - 1) // 2, "groups": groups}
        peer = getattr(fn, f"conv{'_transpose' * (kind[0] == 'D')}{len(bottom) - 2}d")
        text = f"kernel_size: {kernel} stride: {stride} pad: {window['padding']} group: {groups}"
        text = f"convolution_param {{ num_output: 64 {text} }}"
        return Row(kind, [bottom], lambda *tensors: peer(*tensors, **window), text, variant)

    batch, side = size.batch, size.side
    yield conv("1x1", x, 1, 1, 1)
    yield conv("3x3", x, 3, 1, 1)
    yield conv("3x3/2", x, 3, 2, 1)
    yield conv("7x7/2 of a photo", (batch, 3, 4 * side, 4 * side), 7, 2, 1)
    yield conv("16 groups", x, 3, 1, 16)
    yield conv("depthwise", x, 3, 1, 64)
    yield conv("depthwise/2", x, 3, 2, 64)
    yield conv("1-d", (batch, 64, side**2), 3, 1, 1)
    yield conv("3-d", (batch, 32, 8, side // 2, side // 2), 3, 1, 1)
    yield conv("4x4/2", (batch, 64, side // 2, side // 2), 4, 2, 1)
    yield Row(
        "InnerProduct",
        [(size.rows // 8, 2048)],
        fn.linear,
        "inner_product_param { num_output: 1000 }",
    )
    words = RANDOM.integers(10_000, size=4 * size.rows)
    text = "embed_param { input_dim: 10000 num_output: 256 bias_term: false }"
    yield Row("Embed", [words], lambda words, table: fn.embedding(words, table), text)

    continues = np.ones((size.steps, 2 * batch)) * (np.arange(size.steps) > 0)[:, None]
    sequence = [(size.steps, 2 * batch, 256), continues]
    text = "recurrent_param { num_output: 256 }"
    yield Row("LSTM", sequence, _lstm, text)
    yield Row("RNN", sequence, _rnn, text)
    unit = [(1, size.rows, 256), (1, size.rows, 1024), np.ones((1, size.rows))]
    yield Row("LSTMUnit", unit, _lstm_unit, tops=2)


def _lstm(x: Any, _: Any, weights: Any, bias: Any, recurrent: Any) -> Any:
    state = (torch.zeros(1, *x.shape[1:]),) * 2
    parameters = [weights, recurrent, bias, torch.zeros_like(bias)]
    return torch.lstm(x, state, parameters, True, 1, 0, x.requires_grad, False, False)[0]


def _rnn(x: Any, _: Any, weights: Any, bias: Any, recurrent: Any, *output: Any) -> Any:
    state, parameters = (
        torch.zeros(1, *x.shape[1:]),
        [weights, recurrent, bias, torch.zeros_like(bias)],
    )
    hidden = torch.rnn_tanh(x, state, parameters, True, 1, 0, True, False, False)[0]
    return fn.linear(hidden, *output).tanh()


def _lstm_unit(cell: Any, gates: Any, continues: Any) -> Any:
    i, f, o, g = gates.chunk(4, 2)
    cell = f.sigmoid() * continues[..., None] * cell + i.sigmoid() * g.tanh()
    return cell, o.sigmoid() * cell.tanh()


def _windows(size: Size, x: tuple[int, ...]) -> Iterator[Row]:
    def pool(variant: str, peer: Callable[..., Any] | None, text: str, **more: Any) -> Row:
        return Row("Pooling", [x], peer, f"pooling_param {{ {text} }}", variant, **more)

    window, small = "kernel_size: 3 stride: 2", (*x[:2], x[2] // 2, x[3] // 2)
    yield pool("MAX", lambda x: fn.max_pool2d(x, 3, 2, ceil_mode=True), window)
    yield pool("AVE", lambda x: fn.avg_pool2d(x, 3, 2, ceil_mode=True), f"pool: AVE {window}")
    yield pool("global", lambda x: fn.adaptive_avg_pool2d(x, 1), "pool: AVE global_pooling: true")
    yield pool("STOCHASTIC", None, f"pool: STOCHASTIC {window}", lowest=0)
    pyramid = lambda x: torch.cat([fn.adaptive_max_pool2d(x, n).flatten(1) for n in (1, 2, 4)], 1)
    yield Row("SPP", [x], pyramid, "spp_param { pyramid_height: 3 }")
    unfolded = lambda x: fn.unfold(x, 3, padding=1)
    yield Row("Im2col", [small], unfolded, "convolution_param { kernel_size: 3 pad: 1 }")
    doubled = lambda x: fn.interpolate(x, scale_factor=2)
    yield Row("Upsample", [small], doubled, "upsample_param { scale: 2 }", "Darknet")
    mask = fn.max_pool2d(torch.randn(x), 2, return_indices=True)[1].numpy()
    yield Row("Upsample", [small, mask], lambda x, mask: fn.max_unpool2d(x, mask, 2), "", "SegNet")
    resized = lambda y: fn.interpolate(y, x[2:], mode="bilinear", align_corners=True)
    yield Row("Interp", [small], resized, f"interp_param {{ height: {x[2]} width: {x[3]} }}")

    corners = np.sort(RANDOM.uniform(0, 16 * x[2], (size.rows // 4, 2, 2)), 1).reshape(-1, 4)
    regions = np.insert(corners, 0, 0, 1)
    text = "roi_pooling_param { pooled_h: 7 pooled_w: 7 spatial_scale: 0.0625 }"
    yield Row("ROIPooling", [(1, 256, *x[2:]), regions], None, text)
    text = "psroi_pooling_param { output_dim: 21 group_size: 7 spatial_scale: 0.0625 }"
    yield Row("PSROIPooling", [(1, 1029, *x[2:]), regions], None, text)


def _layouts(size: Size, x: tuple[int, ...]) -> Iterator[Row]:
    """Where PyTorch would give a view, it is asked for the copy that a blob is."""
    side = x[2] - 4
    yield Row("Concat", [x, x], lambda *xs: torch.cat(xs, 1))
    yield Row("Slice", [x], lambda x: [half.clone() for half in x.chunk(2, 1)], tops=2)
    yield Row("Split", [x], lambda x: [x.view_as(x), x.view_as(x)], tops=2, is_on_images=False)
    yield Row("Flatten", [x], is_on_images=False)
    yield Row("Reshape", [x], None, "reshape_param { shape { dim: -1 } }", is_on_images=False)
    cropped = lambda x, _: x[:, :, 2:-2, 2:-2].contiguous()
    yield Row("Crop", [x, np.zeros((1, 1, side, side))], cropped, "crop_param { offset: 2 }")
    permuted = lambda x: x.permute(0, 2, 3, 1).contiguous()
    yield Row("Permute", [x], permuted, "permute_param { order: [0, 2, 3] }", is_on_images=False)
    yield Row("Tile", [x], lambda x: x.repeat(1, 2, 1, 1), "tile_param { tiles: 2 }")
    shuffled = lambda x: fn.channel_shuffle(x, 4)
    yield Row("ShuffleChannel", [x], shuffled, "shuffle_channel_param { group: 4 }")
    scores = (size.rows, 1000)
    yield Row(
        "BatchReindex", [scores, RANDOM.permutation(size.rows)], lambda x, i: x.index_select(0, i)
    )
    yield Row("Filter", [scores, np.arange(size.rows) % 2.0], lambda x, keep: x[keep != 0])
    steps, batch = size.steps, 4 * size.batch
    text = f"copy_count: {batch} copy_dim1: {steps} copy_dim2: {steps} dst_start_idx2: {steps}"
    merged = lambda *xs: torch.cat([x.view(batch, steps, -1) for x in xs], 1)
    yield Row("Merge", [(steps, batch, 512)] * 2, merged, f"merge_param {{ {text} }}")


def _normalisers(size: Size, x: tuple[int, ...]) -> Iterator[Row]:
    def stored(x: Any, mean: Any, variance: Any, count: Any) -> Any:
        return fn.batch_norm(x, mean.detach() / count.item(), variance.detach() / count.item())

    def from_batch(x: Any, *weights: Any) -> Any:
        affine = [w.view(-1) for w in weights[:2]] if len(weights) == 4 else []
        return fn.batch_norm(x, torch.zeros(64), torch.ones(64), *affine, training=True)

    yield Row("BatchNorm", [x], stored, variant="TEST", phase=hn.TEST)
    yield Row("BatchNorm", [x], from_batch, variant="TRAIN")
    yield Row("BN", [x], from_batch)
    yield Row("MVN", [x], lambda x: fn.group_norm(x, 64, eps=1e-9))
    yield Row("LRN", [x], lambda x: fn.local_response_norm(x, 5, 1))
    text = "norm_param { across_spatial: false channel_shared: false }"
    yield Row("Normalize", [x], lambda x, scale: fn.normalize(x) * _by_channel(scale), text)
    yield Row("Softmax", [(size.rows, 1000)], lambda x: x.softmax(1), variant="of rows")
    yield Row("Softmax", [x], lambda x: x.softmax(1), variant="of pixels")


def _losses(size: Size, x: tuple[int, ...]) -> Iterator[Row]:
    count, scores = size.rows, (size.rows, 1000)
    labels, pixel_labels = (
        RANDOM.integers(1000, size=count),
        RANDOM.integers(64, size=(x[0], *x[2:])),
    )
    yield Row("SoftmaxWithLoss", [scores, labels], fn.cross_entropy, variant="of rows")
    yield Row("SoftmaxWithLoss", [x, pixel_labels], fn.cross_entropy, variant="of pixels")
    gained = lambda x, labels, gains: fn.cross_entropy(x, gains[labels])
    yield Row("InfogainLoss", [scores, labels, RANDOM.random((1000, 1000))], gained)
    logged = lambda x, labels: -x.gather(1, labels[:, None]).log().mean()
    yield Row("MultinomialLogisticLoss", [scores, labels], logged, lowest=0.1)
    hinge = lambda x, y: (
        (1 + x * torch.ones_like(x).scatter_(1, y[:, None], -1)).relu().sum() / count
    )
    yield Row("HingeLoss", [scores, labels], hinge)
    for kind, peer, targets in [
        ("SigmoidCrossEntropyLoss", fn.binary_cross_entropy_with_logits, RANDOM.random(scores)),
        ("EuclideanLoss", lambda *xs, reduction: fn.mse_loss(*xs, reduction=reduction) / 2, scores),
        ("SmoothL1Loss", fn.smooth_l1_loss, scores),
    ]:
        yield Row(
            kind, [scores, targets], lambda *xs, peer=peer: peer(*xs, reduction="sum") / count
        )

    def contrastive(a: Any, b: Any, is_alike: Any) -> Any:
        distance = (a - b).norm(dim=1)
        return torch.where(is_alike != 0, distance, (1 - distance).relu()).square().mean() / 2

    yield Row("ContrastiveLoss", [scores, scores, labels % 2.0], contrastive)
    hits = lambda x, labels: (x.argmax(1) == labels).float().mean()
    yield Row("Accuracy", [scores, labels], hits, has_backward=False)
    best = lambda x: x.topk(5)[1]
    yield Row("ArgMax", [scores], best, "argmax_param { top_k: 5 }", "top 5", has_backward=False)
    yield Row(
        "ArgMax",
        [x],
        lambda x: x.max(1)[1],
        "argmax_param { axis: 1 }",
        "of pixels",
        has_backward=False,
    )


def _others(size: Size, x: tuple[int, ...]) -> Iterator[Row]:
    forward_only, side = {"has_backward": False}, x[2]
    offsets, info = (
        RANDOM.normal(0, 0.2, (1, 36, side, side)),
        np.array([[16 * side, 16 * side, 1]]),
    )
    yield Row("Proposal", [(1, 18, side, side), offsets, info], **forward_only)
    text = "prior_box_param { min_size: 30 aspect_ratio: 2 }"
    yield Row("PriorBox", [x, x], None, text, **forward_only)
    corners = np.sort(RANDOM.random((side**2, 2, 2)), 1).ravel()
    bottoms = [
        (1, corners.size),
        RANDOM.random((1, 21 * side**2)) ** 9,
        np.stack([corners, corners / 9])[None],
    ]
    text = "num_classes: 21 confidence_threshold: 0.3 keep_top_k: 200 nms_param { top_k: 400 }"
    yield Row(
        "DetectionOutput", bottoms, None, f"detection_output_param {{ {text} }}", **forward_only
    )
    shape = f"shape {{ dim: {list(x)} }}"
    yield Row("Parameter", [], None, f"parameter_param {{ {shape} }}")
    text = f"dummy_data_param {{ {shape} data_filler {{ type: 'uniform' }} }}"
    yield Row("DummyData", [], lambda: torch.rand(x), text, is_comparable=False, **forward_only)
