import numpy as np
import pytest
from google.protobuf import text_format

import hybridnet as hn
from hybridnet.formats import schema
from hybridnet.formats.prototxt import read_definition

INPUT = 'input: "x" input_dim: [1, 1, 2, 2]\n'
PADDING = 'layers { layer { name: "pad" type: "padding" pad: 1 } bottom: "x" top: "padded" }\n'
CONV = """layers { layer { name: "c" type: "conv" num_output: 1 kernelsize: 3 biasterm: false }
                   bottom: "padded" top: "c" }\n"""


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "old.prototxt").write_text(text)
        return tmp_path / "old.prototxt"

    return write


# The right-hand sides are what Caffe's upgrade_net_proto_text makes of the left-hand ones.
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            """type: "conv" num_output: 3 biasterm: false pad: 2 kernelsize: 5 group: 2 stride: 4
               weight_filler { value: 1 } blobs_lr: 2 weight_decay: 0 local_size: 3""",
            """type: "Convolution" param { lr_mult: 2 decay_mult: 0 }
               convolution_param { num_output: 3 bias_term: false pad: 2 kernel_size: 5 group: 2
                                   stride: 4 weight_filler { value: 1 } }""",
        ),
        (
            'type: "pool" pool: AVE kernelsize: 5 stride: 4 pad: 2',
            'type: "Pooling" pooling_param { pool: AVE kernel_size: 5 stride: 4 pad: 2 }',
        ),
        (
            'type: "images" source: "s" batchsize: 7 shuffle_images: true meanfile: "m" scale: 2',
            """type: "ImageData" transform_param { scale: 2 mean_file: "m" }
               image_data_param { source: "s" batch_size: 7 shuffle: true }""",
        ),
        (
            'type: "window_data" det_fg_threshold: 0.25 det_crop_mode: "square" cropsize: 9',
            """type: "WindowData" transform_param { crop_size: 9 }
               window_data_param { fg_threshold: 0.25 crop_mode: "square" }""",
        ),
        (
            'type: "hdf5_output" hdf5_output_param { file_name: "f" }',
            'type: "HDF5Output" hdf5_output_param { file_name: "f" }',
        ),
        ('type: "concat" concat_dim: 0', 'type: "Concat" concat_param { concat_dim: 0 }'),
        ('type: "softmax_loss" name: "loss"', 'type: "SoftmaxWithLoss" name: "loss"'),
    ],
)
def test_settings_go_where_caffe_puts_them(write, old, new):
    [layer] = read_definition(write(f"layers {{ layer {{ {old} }} }}")).net.layer
    assert layer == text_format.Parse(new, schema.LayerParameter())


def test_a_padded_net_runs_on_weights_of_its_own_age(write, tmp_path):
    kernel = {"num": 1, "channels": 1, "height": 3, "width": 3, "data": range(9)}
    trained = schema.NetParameter(layers=[{"layer": {"name": "c", "blobs": [kernel]}}])
    (tmp_path / "weights").write_bytes(trained.SerializeToString())
    net = hn.Net(write(INPUT + PADDING + CONV), tmp_path / "weights", hn.TEST)
    assert list(net.blobs) == ["x", "c"]
    assert net.forward(x=np.ones((1, 1, 2, 2)))["c"].ravel().tolist() == [24, 20, 12, 8]


def test_layers_keep_their_lines_when_padding_goes(write):
    definition = read_definition(write(INPUT + PADDING + CONV))
    assert definition.locate(definition.net.layer[1]).endswith("old.prototxt:3: layer 'c'")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"conv"', '"convv"', r":3: layer 'c': .* no type 'convv'\. Did you mean 'conv'"),
        ('"conv"', '"relu"', ":3: layer 'c': only a 'conv' or a 'pool'"),
        ('top: "padded"', "", ":2: layer 'pad': .* one bottom and one top"),
    ],
)
def test_what_cannot_be_rewritten_is_located(write, old, new, cause):
    with pytest.raises(hn.ModelError, match=r"old\.prototxt" + cause):
        read_definition(write((INPUT + PADDING + CONV).replace(old, new)))
