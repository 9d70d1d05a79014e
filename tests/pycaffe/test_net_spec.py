import copy

import numpy as np
import pytest
from google.protobuf import text_format

import caffe
from caffe import layers as L  # noqa: N812 - as every script does.
from caffe import params as P  # noqa: N812
from caffe.coord_map import UndefinedMapException, coord_map_from_to, crop
from caffe.proto import caffe_pb2


def parse(text):
    return text_format.Parse(text, caffe_pb2.NetParameter())


def test_names_and_settings_go_where_pycaffe_puts_them():
    n = caffe.NetSpec()
    n.data, label = L.Data(
        batch_size=2, transform_param={"scale": 0.5}, ntop=2, include={"phase": 1}
    )
    conv = L.Convolution(n.data, kernel_size=3, param=[{"lr_mult": 2}, {}], engine=1)
    n["relu"] = L.ReLU(conv, in_place=True)
    n.pool = L.Pooling(n.relu, pool=P.Pooling.AVE, name="mean")
    n.quiet = L.Silence(n.pool, label, ntop=0)
    assert n.to_proto() == parse("""
        layer { name: "data" type: "Data" top: ["data", "Data1"] include { phase: TEST }
                transform_param { scale: 0.5 } data_param { batch_size: 2 } }
        layer { name: "Convolution1" type: "Convolution" bottom: "data" top: "Convolution1"
                param { lr_mult: 2 } param { } convolution_param { kernel_size: 3 engine: CAFFE } }
        layer { name: "relu" type: "ReLU" bottom: "Convolution1" top: "Convolution1" }
        layer { name: "mean" type: "Pooling" bottom: "Convolution1" top: "pool"
                pooling_param { pool: AVE } }
        layer { name: "quiet" type: "Silence" bottom: ["pool", "Data1"] }""")


def test_numpy_values_tuples_and_whole_floats_are_taken():
    top = L.Deconvolution(num_output=16 / 4, kernel_size=np.array([1, 3]), pad=(np.int8(0), True))
    expected = caffe_pb2.ConvolutionParameter(num_output=4, kernel_size=[1, 3], pad=[0, 1])
    assert top.to_proto().layer[0].convolution_param == expected


def test_a_net_deeper_than_pythons_stack_is_written():
    top = L.Input()
    for _ in range(3000):
        top = L.Eltwise(top, top)
    assert caffe.to_proto(top).layer[-1].name == "Eltwise3000"


def test_a_spec_is_also_a_mapping():
    n = caffe.NetSpec()
    n.a, n.b = L.Input(ntop=2)
    twin = copy.deepcopy(n)
    del n["a"]
    assert (n.keys(), twin.keys(), hasattr(n, "a"), "b" in n) == (["b"], ["a", "b"], False, True)
    with pytest.raises(KeyError, match="no top 'a'"):
        n["a"]


@pytest.mark.parametrize(
    ("write", "caught", "cause"),
    [
        (lambda: L.Pooling(kernel_sise=2), AttributeError, "'Pooling1'.*mean 'kernel_size'"),
        (lambda: L.Pooling(kernel_size=1.5), TypeError, "kernel_size cannot be 1.5"),
        (lambda: L.Pooling(kernel_size=-1), ValueError, "kernel_size cannot be -1"),
        (lambda: L.Bias(filler="xavier"), TypeError, "give a dict"),
        (lambda: L.MultiBoxLoss(multibox_loss_param={}), AttributeError, "SSD's fork"),
        (lambda: L.ReLU(L.Slice(ntop=2)), TypeError, "Bottom 0 of ReLU is a tuple"),
        (lambda: L.Slice(ntop=2), TypeError, "is not a top"),
        (lambda: P.Poling, AttributeError, "Did you mean 'Pooling'"),
    ],
)
def test_mistakes_are_named_and_raise_what_scripts_catch(write, caught, cause):
    with pytest.raises(caught, match=cause) as raised:
        caffe.to_proto(write())
    assert isinstance(raised.value, caffe.HybridnetError)


def down_and_up(data, pad, kernel=3, up=2):
    weights = {"num_output": 1, "weight_filler": {"value": 1}}
    conv = L.Convolution(data, kernel_size=kernel, pad=pad, **weights)
    pool = L.Pooling(L.ReLU(conv), pooling_param={"kernel_size": 2, "stride": 2, "pool": "AVE"})
    return L.Deconvolution(pool, convolution_param={"kernel_size": 4, "stride": up, **weights})


def test_a_cropped_top_lines_up_with_the_input():
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [1, 1, 20, 20]})
    n.out = crop(down_and_up(n.data, pad=[5, 8], kernel=[3, 5]), n.data)
    assert coord_map_from_to(n.out, n.data)[2].tolist() == [0, 0]
    image = np.zeros((1, 1, 20, 20))
    image[..., 8:10, 10:12] = 1
    spread = caffe.Net(n.to_proto(), caffe.TEST).run(image)["out"][0, 0]
    centre = [np.average(range(20), weights=spread.sum(axis)) for axis in (1, 0)]
    assert centre == pytest.approx([8.5, 10.5])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda data: down_and_up(data, pad=5, up=4), "differ in scale"),
        (lambda data: down_and_up(data, pad=5, kernel=2), "fraction of a pixel"),
        (lambda data: down_and_up(data, pad=0, kernel=9), "negative offset"),
        (lambda data: L.Pooling(data, global_pooling=True), "do not come from one blob"),
    ],
)
def test_what_cannot_line_up_is_refused(make, cause):
    data = L.Input()
    with pytest.raises(AssertionError, match=cause):
        crop(make(data), data)


def test_a_dense_layer_has_no_map():
    with pytest.raises(UndefinedMapException, match="InnerProduct"):
        caffe.coord_map.coord_map(L.InnerProduct().fn)
