"""Python layers, and types that users register."""

import numpy as np
import pytest

import caffe
import hybridnet as hn
from hybridnet.layers import GraphLayer, registry
from hybridnet.primitives.elementwise import scale_shift, tanh
from tests.layers.single import single
from tests.net.definitions import definition


class Gain(caffe.Layer):
    def setup(self, bottom, top):
        self.name = self.param = "the user's own"
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = float(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += np.vdot(top[0].diff, bottom[0].data)
        if propagate_down[0]:
            bottom[0].diff[...] = top[0].diff * self.blobs[0].data


class Counter(caffe.Layer):
    """A data layer whose batches grow."""

    def setup(self, bottom, top):
        self.count = 0
        top[0].reshape(1, 2)

    def forward(self, bottom, top):
        self.count += 1
        top[0].reshape(self.count, 2)
        top[0].data[...] = self.count


class Vandal(Gain):
    def forward(self, bottom, top):
        bottom[0].data[...] = 0
        raise ZeroDivisionError


def python(name, module=__name__):
    return f'python_param {{ module: "{module}" layer: "{name}" param_str: "3" }}'


def between_graph_layers():
    text = f"""
    force_backward: true input: "x" input_shape {{ dim: 2 dim: 3 }}
    layer {{ name: "a" type: "TanH" bottom: "x" top: "a" }}
    layer {{ name: "gain" type: "Python" bottom: "a" top: "b" {python("Gain")} }}
    layer {{ name: "y" type: "Exp" bottom: "b" top: "y" }}
    """
    return hn.Net(definition(text), hn.TEST)


def check_both_passes(net):
    for batch in (2, 5):
        x = np.linspace(-1, 1, 3 * batch).reshape(batch, 3)
        y = np.exp(3 * np.tanh(x))
        np.testing.assert_allclose(net.run(x)["y"], y, 1e-5)
        np.testing.assert_allclose(net.forward(x=x)["y"], y, 1e-5)
        net.clear_param_diffs()
        np.testing.assert_allclose(net.backward(y=x)["x"], 3 * x * y / np.cosh(x) ** 2, 1e-4, 1e-6)
        np.testing.assert_allclose(net.params["gain"][0].diff, np.vdot(x * y, np.tanh(x)), 1e-5)


def test_forward_and_backward():
    check_both_passes(between_graph_layers())


def test_forward_and_backward_on_a_gpu(gpu):
    check_both_passes(between_graph_layers().to(gpu))


def test_the_net_shows_the_users_own_object_and_saves_its_weights(tmp_path):
    net = between_graph_layers()
    layer = net.layer_dict["gain"]
    assert isinstance(layer, Gain) and layer is net.layers[2] and layer.type == "Python"
    assert (layer.phase, str(layer.phase), layer.param_str_) == (caffe.TEST, "TEST", "3")
    assert net.shapes({"x": (7, 3)})["y"] == (7, 3)
    layer.blobs[0].data[...] = 8
    for save in (net.save, net.save_hdf5):
        save(tmp_path / "weights")
        (other := between_graph_layers()).load_hdf5(tmp_path / "weights")
        assert other.params["gain"][0].data == 8


def test_a_data_layer_can_change_the_shapes_in_each_pass():
    text = f"""
    layer {{ name: "data" type: "Python" top: "data" {python("Counter")} }}
    layer {{ name: "sum" type: "Reduction" bottom: "data" top: "sum" }}
    """
    net = hn.Net(definition(text), hn.TRAIN)
    assert [float(net.forward()["sum"]) for _ in range(3)] == [2, 8, 18]


def test_its_errors_keep_their_type_and_run_shields_the_callers_array():
    net, x = single("Python", (2, 3), text=python("Vandal")), np.ones((2, 3), np.float32)
    with pytest.raises(ZeroDivisionError, match="Python layer 'it'"):
        net.run(x)
    assert x.all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (python("Gain", "no_such_module"), "cannot import 'no_such_module'.*sys.path"),
        (python("Gian"), "Did you mean 'Gain'"),
        (python("between_graph_layers"), "not a class derived from caffe.Layer"),
        ("", "module and layer"),
    ],
)
def test_a_class_that_cannot_be_used_is_refused(text, message):
    with pytest.raises(hn.ModelError, match=f"'it'.*{message}"):
        single("Python", (2, 3), text=text)


def test_registered_types(monkeypatch):
    monkeypatch.setattr(registry, "_registry", dict(registry.layer_types()))
    hn.register_layer("Gain")(Gain)

    @hn.register_layer("TanhShrink")
    class TanhShrink(GraphLayer):
        def forward(self, bottom):
            return scale_shift(tanh(bottom[0]), -1, bottom[0])

    assert single("Gain", [2], text='python_param { param_str: "4" }').forward()["y0"] == 8
    net = single("TanhShrink", [2])
    assert net.forward()["y0"] == pytest.approx(2 - np.tanh(2))
    assert net.backward(y0=[1])["x0"] == pytest.approx(np.tanh(2) ** 2)
    with pytest.raises(hn.ModelError, match="Did you mean 'TanhShrink'"):
        single("TanShrink", [2])
    with pytest.raises(hn.ModelError, match="SSD's fork"):
        single("MultiBoxLoss", [2])


class Picker(caffe.Layer):
    """It has as many rows as its bottom's first value says, and keeps that for `backward`."""

    def reshape(self, bottom, top):
        self.seen = np.zeros(1)

    def forward(self, bottom, top):
        self.seen[0] = bottom[0].data.flat[0]
        top[0].reshape(int(self.seen[0]), 5)

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = self.seen


def test_shapes_that_a_pass_found_outlast_reshape():
    for net, shape in [
        (single("Python", [9, 1], text=python("Picker")), (9, 5)),
        (single("Filter", (4, 3), [1, 0, 0, 1]), (2, 3)),
    ]:
        net.forward()
        net.reshape()
        assert net.blobs["y0"].shape == shape


def test_run_and_shapes_leave_the_instance_as_it_was():
    net = single("Python", [9, 1], text=python("Picker"))
    net.forward()
    assert net.run(np.array([2.0]))["y0"].shape == (2, 5)
    net.shapes({"x0": (7,)})
    assert list(net.backward()["x0"]) == [9, 9]


def test_the_traceback_reaches_the_users_code():
    with pytest.raises(hn.ShapeError, match="'it'") as caught:
        single("Python", [-1], text=python("Picker")).forward()
    assert __file__ in [str(frame.path) for frame in caught.traceback[1:]]
