"""Small ONNX models to mutate. Between them they have every operator that can be imported."""

from pathlib import Path

import numpy as np

from tests.fuzz.caffe_seeds import IMAGES, Seed
from tests.onnx.import_models import model, node, noise, onnx

LINES, VOLUMES = (2, 4, 7), (1, 2, 4, 3, 5)
_UNARY = """Abs Celu Dropout Elu Erf Exp Flatten Gelu GlobalAveragePool GlobalLpPool GlobalMaxPool
HardSigmoid HardSwish Identity LeakyRelu Log LogSoftmax Mish Neg NonZero Reciprocal Relu Selu
Sigmoid Softmax Softplus Softsign Sqrt Swish Tanh Transpose ArgMax ArgMin"""
_BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul PRelu Sub Sum"
_REDUCTIONS = "L1 L2 LogSumExp Max Mean Min Sum SumSquare"
_OF_CHANNELS = {name: 1 + noise(4) ** 2 for name in "abcd"}


def _seed(*nodes, shape=IMAGES, opset=24, **options):
    return model(nodes, shape, opset=opset, **options)


def _branch(kind):
    result = onnx.helper.make_empty_tensor_value_info(kind)
    return onnx.helper.make_graph([node(kind, "x", kind)], kind, [], [result])


def _windows():
    for shape in (LINES, IMAGES, VOLUMES):
        axes, channels = len(shape) - 2, shape[1]
        window = {"kernel_shape": [3] * axes, "strides": [2] * axes, "pads": [1] * 2 * axes}
        for kind in ("AveragePool", "MaxPool", "LpPool"):
            yield _seed(node(kind, "x", **window, ceil_mode=1), shape=shape)
        for kind in ("Conv", "ConvTranspose"):
            weights = {"w": noise(channels, channels // 2, *[3] * axes), "b": noise(channels)}
            yield _seed(node(kind, "x w b", **window, group=2), shape=shape, **weights)
    same = {"kernel_shape": [2, 2], "auto_pad": "SAME_UPPER", "dilations": [1, 2]}
    yield _seed(node("MaxPool", "x", "y places", **same), outputs="y places")
    yield _seed(node("AveragePool", "x", **same, count_include_pad=1))
    yield _seed(node("Conv", "x w", **same), w=noise(3, 4, 2, 2))
    yield _seed(
        node("ConvTranspose", "x w", output_shape=[9, 11], strides=[2, 2]), w=noise(4, 3, 2, 2)
    )
    for mode in ("nearest", "linear", "cubic"):
        yield _seed(node("Resize", "x - s", mode=mode), s=[1, 1, 2, 2.0])
        yield _seed(node("Resize", "x - - s", mode=mode, antialias=1, axes=[2, 3]), s=[3, 4])
    cropping = node("Resize", "x r - s", coordinate_transformation_mode="tf_crop_and_resize")
    yield _seed(cropping, r=[0, 0, 0.2, 0.1, 1, 1, 1.2, 0.8], s=[2, 4, 3, 3])
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield _seed(node("Pad", "x p v", mode=mode), p=[0, 0, 1, 2, 0, -1, 2, 1], v=0.5)


def _selections():
    yield _seed(node("Gather", "x i", axis=2), i=[[0, -1], [3, 1]])
    yield _seed(node("Gather", "w x"), shape=(2, 3), dtype=np.int64, w=noise(5, 4))
    yield _seed(node("GatherElements", "w x"), shape=(2, 4), dtype=np.int64, w=noise(5, 4))
    yield _seed(node("GatherND", "w x"), shape=(3, 2), dtype=np.int64, w=noise(5, 4, 2))
    yield _seed(node("GatherND", "x i", batch_dims=1), i=[[1, 2], [3, 0]])
    yield _seed(node("ScatterND", "x i u"), i=[[0, 1], [1, 3]], u=noise(2, 5, 6))
    yield _seed(node("ScatterElements", "x i u", axis=1), shape=(2, 3), i=[[2], [0]], u=noise(2, 1))
    yield _seed(
        node("TopK", "x k", "best places"),
        node("Mod", "places k", "column"),
        node("Div", "places k", "row"),
        node("Add", "row column", "sum"),
        node("GatherElements", "x sum", axis=3),
        k=[3],
    )
    yield _seed(
        node("NonMaxSuppression", "x scores most overlap"),
        shape=(1, 5, 4),
        scores=noise(1, 2, 5),
        most=[3],
        overlap=[0.5],
    )


def _graphs():
    yield _seed(
        node("Conv", "x w a", "conv", pads=[0, 0, 1, 1], strides=[2, 2]),
        node("BatchNormalization", "conv a b c d", "norm"),
        node("Sigmoid", "norm", "gate"),
        node("Mul", "norm gate", "silu"),
        node("Conv", "silu depthwise", "mixed", pads=[1] * 4, group=4),
        node("Add", "mixed silu", "sum"),
        node("GlobalAveragePool", "sum", "pooled"),
        node("Reshape", "pooled flat", "features"),
        node("Gemm", "features head", "scores", transB=1),
        node("Softmax", "scores"),
        shape=(1, 3, 8, 8),
        w=noise(4, 3, 3, 3),
        depthwise=noise(4, 1, 3, 3),
        head=noise(5, 4),
        flat=[1, -1],
        **_OF_CHANNELS,
    )
    yield _seed(
        node("Shape", "x", "shape"),
        node("Gather", "shape last", "width"),
        node("Constant", "", "zero", value_int=0),
        node("Range", "zero width step", "places"),
        node("CastLike", "places x", "ramp"),
        node("Cos", "ramp", "wave"),
        node("ConstantOfShape", "shape", "zeros"),
        node("Add", "zeros wave", "waves"),
        node("Mul", "x waves"),
        shape=("batch", 4, 5, 6),
        last=3,
        step=1,
    )
    yield _seed(
        node("Size", "x", "size"),
        node("Greater", "size few", "many"),
        node("If", "many", then_branch=_branch("Relu"), else_branch=_branch("Tanh")),
        few=3,
    )
    yield _seed(
        node("Greater", "x w", "above"),
        node("Not", "above", "below"),
        node("And", "above below", "both"),
        node("Or", "above both", "either"),
        node("Xor", "either below", "one"),
        node("Where", "one x w", "y"),
        node("Cast", "one", "z", to=onnx.TensorProto.FLOAT),
        outputs="y z",
        w=noise(6),
    )
    yield _seed(
        node("Cast", "half", "w", to=onnx.TensorProto.FLOAT),
        node("Tile", "w times", "tiled"),
        node("Sigmoid", "tiled", "folded"),
        node("MatMul", "x folded"),
        half=noise(3, 2).astype(np.float16),
        times=[2, 1],
    )
    calling = _seed(node("Twice", "x", domain="own"))
    body = [node("Relu", "a", "b"), node("Add", "b b", "c")]
    calling.functions.append(
        onnx.helper.make_function("own", "Twice", ["a"], ["c"], body, calling.opset_import)
    )
    calling.opset_import.add(domain="own", version=1)
    yield calling
    external = _seed(node("MatMul", "x w"), w=noise(6, 3))
    (weights,) = external.graph.initializer
    Path("weights.bin").write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "weights.bin", 0, len(weights.raw_data))
    weights.ClearField("raw_data")
    yield external


def onnx_seeds():
    """One of them keeps its weights in the working folder."""
    models = [
        *(_seed(node(kind, "x")) for kind in _UNARY.split()),
        *(_seed(node(kind, "x w"), w=noise(4, 1, 6)) for kind in _BINARY.split()),
        *(_seed(node(f"Reduce{kind}", "x a"), a=[1, 3]) for kind in _REDUCTIONS.split()),
        *_windows(),
        *_selections(),
        *_graphs(),
        _seed(node("Pow", "x e"), e=1.5),
        _seed(node("Clip", "x low high"), low=0.0, high=0.5),
        _seed(node("Gemm", "x w b", transA=1, alpha=0.5), shape=(5, 3), w=noise(5, 4), b=noise(4)),
        _seed(node("MatMul", "x w"), w=noise(4, 6, 3)),
        _seed(node("LRN", "x", size=3)),
        _seed(node("LRN", "x", size=2), shape=LINES),
        _seed(node("InstanceNormalization", "x a b"), **_OF_CHANNELS),
        _seed(node("GroupNormalization", "x a b", num_groups=2), **_OF_CHANNELS),
        _seed(node("LayerNormalization", "x a b"), shape=(2, 3, 4), **_OF_CHANNELS),
        _seed(node("Concat", "x w x", axis=1), w=noise(2, 1, 5, 6)),
        _seed(node("Split", "x s", "y z", axis=3), outputs="y z", s=[2, 4]),
        _seed(node("Slice", "x s e a d"), s=[1, -1], e=[4, 0], a=[2, 3], d=[2, -2]),
        _seed(node("Unsqueeze", "x a", "z"), node("Squeeze", "z a"), a=[0, 3]),
        _seed(node("Reshape", "x s"), s=[0, -1, 3]),
        _seed(node("Expand", "x s"), shape=(3, 1), s=[2, 3, 4]),
        _seed(node("Tile", "x r"), r=[1, 2, 1, 3]),
        _seed(node("DepthToSpace", "x", "z", blocksize=2), node("SpaceToDepth", "z", blocksize=2)),
        _seed(node("Slice", "x", starts=[1], ends=[3], axes=[2]), opset=9),
        _seed(node("Pad", "x", "z", pads=[0, 0, 1, 1] * 2), node("Softmax", "z"), opset=9),
    ]
    return list(map(Seed, models))
