import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hybridnet as hn
from hybridnet.formats import schema
from hybridnet.formats.caffemodel import read_weights
from hybridnet.formats.hdf5_weights import write_hdf5_weights

WEIGHT, BIAS = np.arange(4, dtype=np.float32).reshape(2, 2), np.float32([5, 6])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.weights"


def write(path, layers):
    write_hdf5_weights(path, "net", ((schema.LayerParameter(name=n), x) for n, x in layers))


def write_datasets(path, datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)


def twins(shared_weight):
    """Two dense layers, 'a' and 'b', that may share their matrix."""
    net = schema.NetParameter(input=["x"], input_shape=[{"dim": [1, 2]}])
    for bottom, name in ("xa", "ab"):
        layer = net.layer.add(name=name, type="InnerProduct", bottom=[bottom], top=[name])
        layer.inner_product_param.num_output = 2
        layer.param.add(name=shared_weight)
    return hn.Net(net, hn.TEST)


def test_the_layout_is_caffes(path):
    write(path, [("fc", [WEIGHT, BIAS]), ("relu", []), ("prelu", [np.array(0.5)])])
    with h5py.File(path) as file:
        assert {name: list(group) for name, group in file["data"].items()} == {
            "fc": ["0", "1"],
            "prelu": ["0"],
        }
        assert_array_equal(file["data/fc/0"][()], WEIGHT, strict=True)
        assert_array_equal(file["data/prelu/0"][()], np.float32(0.5), strict=True)


def test_any_names_come_back_and_namesakes_keep_their_order(path):
    names = ["a", "a/0", "/b//c", "", ".", "#000001", "слой/1", *["twin"] * 11]
    with pytest.warns(UserWarning, match="Caffe would skip 7 layer.*'a/0'"):
        write(path, [(name, [np.float32([index])]) for index, name in enumerate(names)])
    stored = [(layer.name, layer.blobs[0].values.item()) for layer in read_weights(path)]
    assert sorted(stored, key=lambda entry: entry[0]) == sorted(zip(names, range(18), strict=True))


def test_nested_groups_and_doubles_are_read(path):
    write_datasets(path, {"data/conv1/7x7/0": WEIGHT.astype(">f8")})
    [layer] = read_weights(path)
    assert layer.name == "conv1/7x7"
    assert_array_equal(layer.blobs[0].values, WEIGHT, strict=True)


def test_only_a_shared_blob_may_be_left_out(path):
    write_datasets(path, {"data/a/0": WEIGHT, "data/a/1": BIAS, "data/b/1": -BIAS})
    net = twins(shared_weight="w")
    net.copy_from(path)
    assert_array_equal(net.run(np.ones((1, 2)))["b"], [WEIGHT @ (WEIGHT.sum(1) + BIAS) - BIAS])
    with pytest.raises(hn.ModelError, match=r"layer 'b': 1 blob.* the net has 2"):
        twins(shared_weight="").copy_from(path)


@pytest.mark.parametrize(
    ("datasets", "cause"),
    [
        ({"data": WEIGHT, "label": BIAS}, "no Caffe weights"),
        ({"data/fc": h5py.ExternalLink("other.h5", "/")}, "no Caffe weights"),
        ({"iter": [5], "learned_net": "x.caffemodel.h5"}, "solver state"),
        ({"data/fc/0": "text"}, "'/data/fc/0'.* is not a blob"),
    ],
)
def test_other_hdf5_files_are_refused(path, datasets, cause):
    write_datasets(path, datasets)
    with pytest.raises(hn.ModelError, match=rf"net\.weights: .*{cause}"):
        read_weights(path)


def test_a_file_cut_short_is_refused(path):
    write(path, [("fc", [WEIGHT])])
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(hn.ModelError, match=r"net\.weights: .*cut short"):
        read_weights(path)


def test_a_failed_write_leaves_the_old_file(path):
    path.write_text("old")
    with pytest.raises(TypeError):
        write(path, [("fc", [WEIGHT, object()])])
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_net_saves_and_loads_a_layer_with_a_slash(path):
    definition = hn.layers.InnerProduct(
        hn.layers.Input(shape={"dim": [1, 2]}), name="fc/1", num_output=2
    ).to_proto()
    source, target = hn.Net(definition, hn.TEST), hn.Net(definition, hn.TEST)
    source.params["fc/1"][0].data[...] = WEIGHT
    with pytest.warns(UserWarning, match="'fc/1'") as caught:
        source.save_hdf5(path)
    assert caught[0].filename == __file__
    target.load_hdf5(path)
    assert_array_equal(target.params["fc/1"][0].data, WEIGHT)
