"""Small Caffe nets to mutate: the recorded cases, and one for each thing that those lack."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf import text_format
from PIL import Image

import hybridnet as hn
from hybridnet.formats import schema
from tests.conformance.check import section
from tests.data import data_sets

RECORDED = Path(__file__).parents[1] / "conformance" / "layers"
IMAGES = (2, 4, 5, 6)


class Seed(NamedTuple):
    model: object  # A NetParameter or a ModelProto.
    phase: int = hn.TRAIN
    inputs: dict = {}  # noqa: RUF012


def _net(*layers, **shapes):
    """Each layer is its type, its bottoms, its tops and its parameters."""
    text = ["force_backward: true"]
    text += (f'input: "{x}" input_shape {{ dim: {list(shape)} }}' for x, shape in shapes.items())
    for index, (kind, bottoms, tops, param) in enumerate(layers):
        ends = f"bottom: {bottoms.split()} top: {tops.split()}"
        text.append(f'layer {{ name: "n{index}" type: "{kind}" {ends} {param} }}')
    return "\n".join(text)


def _conv(bottom, top, settings, kind="Convolution"):
    param = f'convolution_param {{ {settings} weight_filler {{ type: "msra" }} }}'
    return kind, bottom, top, param


def _rectified(blob):
    return "ReLU", blob, blob, ""


_TRANSFORM = 'crop_size: 4 mirror: true scale: 0.5 mean_file: "mean.binaryproto"'
_FEEDS = [
    data_sets.source("Data", transform=_TRANSFORM),
    data_sets.source("ImageData", "shuffle: true new_height: 5 new_width: 7", "mean_value: 9"),
    data_sets.source("HDF5Data", "shuffle: true"),
]
_WRITTEN = [
    *(feed.replace('root_folder: "in/"', "") + data_sets.CLASSIFIER for feed in _FEEDS),
    _net(("MemoryData", "", "x y", "memory_data_param {batch_size:2 channels:1 height:3 width:4}")),
    _net(("HDF5Output", "x y", "", 'hdf5_output_param { file_name: "out.h5" }'), x=IMAGES, y=[2]),
    _net(
        ("Python", "x", "y", 'python_param { module: "tests.fuzz.python_layer" layer: "Copy" }'),
        x=IMAGES,
    ),
    _net(("BN", "x", "y", "bn_param { momentum: 0.5 }"), ("Mish", "y", "z", ""), x=IMAGES),
    _net(("BN", "x", "y", "bn_param { bn_mode: LEARN }"), ("Dropout", "y", "y", ""), x=IMAGES),
    _net(
        ("Merge", "a b", "y", "merge_param { copy_count: 1 copy_dim1: 2 copy_dim2: 2 }"),
        a=(3, 2, 4),
        b=(2, 2, 4),
    ),
    _net(("SmoothL1Loss", "a b c c", "y", ""), a=(4, 3), b=(4, 3), c=(4, 3)),
    _net(("Upsample", "x", "y", "upsample_param { scale: 3 }"), x=IMAGES),
    _net(
        ("Pooling", "x", "y mask", "pooling_param { kernel_size: 2 stride: 2 }"),
        ("Upsample", "y mask", "z", "upsample_param { scale: 2 }"),
        x=(2, 3, 4, 6),
    ),
    _net(("Pooling", "x", "y", "pooling_param { pool: STOCHASTIC kernel_size: 3 }"), x=IMAGES),
    _net(
        _conv("x", "y", "num_output: 8 kernel_size: 3 group: 4", "DepthwiseConvolution"), x=IMAGES
    ),
    _net(_conv("x", "y", "num_output: 2 kernel_size: 2", "Deconvolution"), x=(1, 2, 3, 3, 4)),
    # Wide enough for Winograd, the skipping of zeros, phases, and the depthwise kernels.
    *(
        _net(
            _conv("x", "y", f"num_output: 40 {first}"),
            _rectified("y"),
            _conv("y", "z", *second),
            x=(1, channels, side, side + 1),
        )
        for channels, side, first, *second in (
            (33, 13, "kernel_size: 3 pad: 1", "num_output: 19 kernel_size: 1"),
            (17, 12, "kernel_size: 5 pad: 2", "num_output: 40 group: 40 kernel_size: 3 pad: 1"),
            (
                3,
                23,
                "kernel_size: 7 stride: 2",
                "num_output: 40 group: 40 kernel_size: 5 stride: 2",
            ),
            (5, 4, "kernel_size: 1", "num_output: 17 kernel_size: 4 stride: 2", "Deconvolution"),
            (2, 3, "kernel_h: 3 kernel_w: 4", "num_output: 70 kernel_size: 1"),
        )
    ),
    """input: "x" input_dim: [2, 3, 6, 7]
    layers { layer { name: "pad" type: "padding" pad: 1 } bottom: "x" top: "padded" }
    layers { layer { name: "conv" type: "conv" num_output: 4 kernelsize: 3 blobs_lr: [1, 2] }
             bottom: "padded" top: "conv" }
    layers { layer { name: "pool" type: "pool" kernelsize: 2 } bottom: "conv" top: "pool" }
    layers { layer { name: "fc" type: "innerproduct" num_output: 3 } bottom: "pool" top: "fc" }""",
    """input: "x" input_dim: [2, 3, 6, 7]
    layers { name: "conv" type: CONVOLUTION bottom: "x" top: "conv" blobs_lr: [1, 2] param: "w"
             convolution_param { num_output: 4 kernel_size: 3 } }
    layers { name: "norm" type: LRN bottom: "conv" top: "norm" }""",
    _net(
        ("Bias", "x", "y", "blobs { shape { dim: 3 } data: [1, 2, 3] } param { name: 'b' }"),
        ("Bias", "y", "z", "param { name: 'b' } include { phase: TRAIN }"),
        x=(2, 3),
    ),
]


def write_data():
    """Put what the data layers read in the working folder."""
    data_sets.write_all()
    for index, pixels in enumerate(data_sets.PIXELS):
        Image.fromarray(pixels.transpose(1, 2, 0)).save(f"photo {index}.png")
    mean = hn.io.array_to_blobproto(data_sets.PIXELS.mean(0, keepdims=True))
    Path("mean.binaryproto").write_bytes(mean.SerializeToString())


def caffe_seeds():
    def parsed(text):
        return text_format.Parse(text.replace("/", "_"), schema.NetParameter())

    seeds = [Seed(parsed(text), phase) for text in _WRITTEN for phase in (hn.TRAIN, hn.TEST)]
    for path in sorted(RECORDED.glob("*.npz")):
        with np.load(path) as case:
            inputs = section({name: case[name] for name in case if name.startswith("in/")}, "in")
            seeds.append(
                Seed(parsed(str(case["prototxt"])), getattr(hn, str(case["phase"])), inputs)
            )
    return seeds
