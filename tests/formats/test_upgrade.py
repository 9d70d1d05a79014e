import pytest
from google.protobuf import text_format

from hybridnet.errors import ModelError
from hybridnet.formats import schema
from hybridnet.formats.upgrade import upgrade


def parse(text):
    return text_format.Parse(text, schema.NetParameter())


def upgraded(text):
    net = parse(text)
    upgrade(net)
    return net


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            """layers { name: "f" type: INNER_PRODUCT bottom: "x" top: "f" loss_weight: 2
                 param: "w" blob_share_mode: PERMISSIVE blobs_lr: [1, 2] weight_decay: [1, 0]
                 include { phase: TEST } inner_product_param { num_output: 3 } }""",
            """layer { name: "f" type: "InnerProduct" bottom: "x" top: "f" loss_weight: 2
                 param { name: "w" share_mode: PERMISSIVE lr_mult: 1 decay_mult: 1 }
                 param { lr_mult: 2 decay_mult: 0 }
                 include { phase: TEST } inner_product_param { num_output: 3 } }""",
        ),
        (
            'layers { type: DATA data_param { source: "db" scale: 0.5 crop_size: 9 } }',
            """layer { type: "Data" data_param { source: "db" }
                 transform_param { scale: 0.5 crop_size: 9 } }""",
        ),
        (
            'input: ["a", "b"] input_dim: [1, 2, 3, 4, 5, 6, 7, 8] layer { name: "next" }',
            """layer { name: "input" type: "Input" top: ["a", "b"]
                 input_param { shape { dim: [1, 2, 3, 4] } shape { dim: [5, 6, 7, 8] } } }
               layer { name: "next" }""",
        ),
        (
            'input: "a" input_shape { dim: [2, 3] }',
            'layer { name: "input" type: "Input" top: "a" input_param { shape { dim: [2, 3] } } }',
        ),
        (
            'layer { type: "BatchNorm" ' + "param { lr_mult: 1 } " * 3 + "}",
            'layer { type: "BatchNorm" ' + "param { lr_mult: 0 decay_mult: 0 } " * 3 + "}",
        ),
        ('layer { type: "Data" data_param { scale: 0.5 } }',) * 2,
    ],
    ids=["v1", "v1 transform", "input_dim", "input_shape", "batch norm", "current is kept"],
)
def test_old_forms_become_the_current_one(old, new):
    assert upgraded(old) == parse(new)


def test_every_v1_type_gets_its_current_name():
    old_names = sorted(set(schema.V1LayerParameter.LayerType.keys()) - {"NONE"})
    net = upgraded(" ".join(f"layers {{ type: {name} }}" for name in old_names))
    assert " ".join(layer.type for layer in net.layer) == (
        "AbsVal Accuracy ArgMax BNLL Concat ContrastiveLoss Convolution Data Deconvolution Dropout "
        "DummyData Eltwise EuclideanLoss Exp Flatten HDF5Data HDF5Output HingeLoss Im2col "
        "ImageData InfogainLoss InnerProduct LRN MemoryData MultinomialLogisticLoss MVN Pooling "
        "Power ReLU Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax SoftmaxWithLoss Split "
        "TanH Threshold WindowData"
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("layers { type: RELU } layer { }", "mixes"),
        ('input: "a"', "1 'input', 0 'input_shape' and 0 'input_dim'"),
        ('input: "a" input_dim: [1, 2, 3]', "3 'input_dim'"),
        ('input: ["a", "b"] input_shape { dim: 1 }', "2 'input', 1 'input_shape'"),
    ],
)
def test_what_cannot_be_upgraded_is_refused(text, cause):
    with pytest.raises(ModelError, match=cause):
        upgraded(text)
