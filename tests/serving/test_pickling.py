import copy
import multiprocessing
import pickle

import numpy as np
import pytest

import caffe
import hybridnet as hn
from hybridnet.cpu import precisions
from tests.data import data_sets
from tests.jobs import tiny_models
from tests.layers.single import single
from tests.layers.test_user_layers import python
from tests.net.definitions import classifier, definition
from tests.serving.scripts import image, small_net


@pytest.fixture(params=["pickle", "deepcopy"])
def copied(request):
    return copy.deepcopy if request.param == "deepcopy" else lambda x: pickle.loads(pickle.dumps(x))


def assert_same(net, twin, x):
    np.testing.assert_equal(twin.run(x), net.run(x))


def test_a_copy_has_the_edits_and_is_apart(copied):
    net, x = small_net(threads=3), image(0, 20)
    net.forward(data=x)
    net.params["a"][1].data[...] = 5
    net.mine, net.me = {"threshold": 0.5}, net
    twin = copied(net)
    assert (twin.mine, twin.threads, twin.phase) == (net.mine, 3, hn.TEST) and twin.me is twin
    assert twin.blobs["out"].shape == (1, 4, 18, 18)
    np.testing.assert_equal(twin.forward(), net.forward())
    before = net.run(x)
    twin.params["a"][0].data[...] = 0
    np.testing.assert_equal(net.run(x), before)
    assert np.ptp(copied(twin).run(x)["out"][0, 0]) == 0


def test_weights_stay_shared_within_a_net_and_between_nets_copied_together(copied):
    dense = 'type: "InnerProduct" param { name: "w" } inner_product_param { num_output: 2 }'
    text = f"""input: "x" input_shape {{ dim: 1 dim: 2 }}
    layer {{ name: "a" bottom: "x" top: "a" {dense} }}
    layer {{ name: "b" bottom: "a" top: "b" {dense} }}"""
    first, second = hn.Net(definition(text), hn.TRAIN), hn.Net(definition(text), hn.TEST)
    second.share_with(first)
    first, second = copied((first, second))
    first.params["a"][0].data[...] = 3 * np.eye(2)
    assert second.run(np.ones((1, 2)))["b"].tolist() == [[9, 9]] and first.phase == hn.TRAIN


def test_a_shallow_copy_has_the_same_weights_and_its_own_blobs():
    twin = copy.copy(net := small_net())
    net.params["a"][1].data[...] = 5
    assert_same(net, twin, image())
    twin.forward(data=image())
    assert not net.blobs["data"].data.any()


def test_stages_and_the_state_of_recurrent_layers(copied):
    text = """input: "x" input_shape { dim: 2 dim: 1 dim: 3 }
    input: "go" input_shape { dim: 2 dim: 1 }
    layer { name: "y" type: "LSTM" bottom: "x" bottom: "go" top: "y" include { stage: "on" }
            recurrent_param { num_output: 2 weight_filler { type: "xavier" } } }"""
    net = hn.Net(definition(text), hn.TEST, stages=["on"])
    first = net.forward(x=np.ones((2, 1, 3)), go=np.ones((2, 1)))["y"].copy()
    second = copied(net).forward()["y"]
    assert np.array_equal(second, net.forward()["y"]) and not np.array_equal(second, first)


@pytest.mark.parametrize("precision", precisions("cpu"))
def test_precision_and_calibration(copied, precision):
    net = small_net(precision=precision)
    net.calibrate([image()])
    twin = copied(net)
    assert twin.precision == precision and twin.calibration == net.calibration
    assert_same(net, twin, image())


def test_a_layer_without_weights_is_still_refused(copied, tmp_path):
    hn.Net(definition(classifier()), hn.TEST).save(tmp_path / "weights")
    net = hn.Net(definition(classifier(last="new")), hn.TEST, weights=tmp_path / "weights")
    with pytest.raises(hn.ModelError, match="no weights to layer 'new'"):
        copied(net).forward()
    net.params["new"][0].data[...] = 1
    copied(net).forward()


def test_a_classifier_needs_its_files_no_more(copied, tmp_path):
    files = tiny_models.write_model(tmp_path)
    net = caffe.Classifier(*files, mean=np.arange(3), raw_scale=255, channel_swap=(2, 1, 0))
    net.class_names = ["a", "b", "c"]
    for file in files:
        file.unlink()
    twin, photos = copied(net), [x / 255 for x in tiny_models.pictures(2)]
    np.testing.assert_array_equal(twin.predict(photos), net.predict(photos))
    assert twin.class_names == net.class_names


def test_an_onnx_net(copied, tmp_path):
    from tests.onnx.import_models import node, noise, saved

    nodes = [node("Conv", "x w", "c"), node("Erf", "c", "e"), node("Mul", "e k")]
    path = saved(tmp_path, nodes, ["n", 3, "h", "w"], w=noise(4, 3, 3, 3), k=noise(4, 1, 1))
    net = hn.load(path)
    path.unlink()
    assert_same(net, twin := copied(net), image())
    np.testing.assert_equal(vars(twin.recipe), vars(net.recipe))


def test_data_layers_read_on(copied, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data_sets.write_all()
    net = data_sets.net_of(data_sets.source("ImageData", "shuffle: true"))
    net.forward()
    np.testing.assert_equal(data_sets.batches(copied(net), 5), data_sets.batches(net, 5))


class Tally(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.step, self.total, self.unpicklable = self.blobs[0].data, 0, lambda: None

    def forward(self, bottom, top):
        self.total += self.step[0]
        top[0].data[...] = self.total

    def __getstate__(self):
        return {name: x for name, x in vars(self).items() if name != "unpicklable"}


def test_a_python_layer_keeps_its_attributes_and_its_views(copied):
    net = single("Python", [0], text=python("Tally", __name__))
    net.params["it"][0].data[...] = 2
    net.forward()
    twin = copied(net)
    assert twin.forward()["y0"] == 4
    twin.params["it"][0].data[...] = 10
    assert (twin.forward()["y0"], net.forward()["y0"]) == (14, 4)


def test_a_net_crosses_a_spawn_pool():
    net = small_net(threads=1)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        np.testing.assert_equal(pool.apply(net.run, [image()]), net.run(image()))
