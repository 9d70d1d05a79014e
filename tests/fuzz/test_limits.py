"""Past a limit the refusal is clear, and takes next to no memory."""

import re
import resource
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import hybridnet as hn
from hybridnet import limits
from hybridnet.cpu import packing
from hybridnet.formats import schema
from tests.fuzz import growth
from tests.fuzz.worker import cap_memory
from tests.layers.single import single
from tests.net.definitions import definition
from tests.onnx.import_models import model, node, noise, onnx, saved

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The memory cap is Linux's.")

IMAGES = [1, 2, 4, 4]
ODD_INDICES = [np.nan, np.inf, -np.inf, -1, 4, 2**31, -(2**31), 3e38]


@pytest.fixture
def capped():
    before = resource.getrlimit(resource.RLIMIT_AS)
    cap_memory()
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def net_of(kind, settings, *shapes, phase=hn.TRAIN, device="cpu"):
    names = [f"x{i}" for i in range(len(shapes))]
    inputs = "".join(
        f'input: "{x}" input_shape {{ dim: {y} }}\n' for x, y in zip(names, shapes, strict=True)
    )
    layer = f'layer {{ name: "it" type: "{kind}" bottom: {names} top: "y" {settings} }}'
    return hn.Net(definition(inputs + layer), phase, device=device, threads=1)


def test_the_manual_states_every_limit():
    manual = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    stated = {name: size for size, name in re.findall(r"\| ([\d,]+)[^|]*\| `(\w+)` \|", manual)}
    assert stated == {name: f"{x:,}" for name, x in vars(limits).items() if name.isupper()}


@pytest.mark.parametrize(
    ("kind", "settings", "shapes", "cause"),
    [
        ("ReLU", "", [[1] * 33], "32 axes"),
        ("InnerProduct", "inner_product_param { num_output: 100000000 }", [IMAGES], "11.9 GiB"),
        ("LSTM", "recurrent_param { num_output: 1 }", [[10**9, 1, 1], [10**9, 1]], "time steps"),
        ("PriorBox", "prior_box_param { min_size: 1 }", [[1, 1, 10**5, 10**5]] * 2, "prior boxes"),
        ("Pooling", "pooling_param { kernel_size: 4294967295 pad: 4294967294 }", [IMAGES], "span"),
        ("LRN", "lrn_param { local_size: 4294967295 }", [IMAGES], "window"),
        ("Interp", "interp_param { height: 1 width: 2 }", [[1, 1, 1, 2**24 + 4]], "cannot number"),
        (
            "Deconvolution",
            "convolution_param { num_output: 1 kernel_size: [200, 200, 1, 1] }",
            [[1] * 6],
            "40,000 taps",
        ),
    ],
)
def test_a_layer_past_a_limit_is_named(capped, kind, settings, shapes, cause):
    with pytest.raises(hn.HybridnetError, match=f"layer '(it|input)'.*{cause}"):
        net_of(kind, settings, *shapes)


@pytest.mark.parametrize(
    ("nodes", "constants", "cause"),
    [
        ([node("Range", "a b c", "z")], {"a": 0, "b": 2**40, "c": 1}, "steps take"),
        ([node("ConstantOfShape", "s", "z")], {"s": [2**20, 2**20]}, "4,096.0 GiB"),
        ([node("Expand", "a s", "z")], {"a": 1.0, "s": [2**20, 2**19]}, "2,048.0 GiB"),
        ([node("Pad", "x p", "z", mode="edge")], {"p": [0, 0, 0, 2**30] * 2}, "pads take"),
        ([node("Pad", "a p", "z")], {"a": [1.0], "p": [0, 2**32]}, "16.0 GiB"),
        ([node("LRN", "x", "z", size=2**30)], {}, "windows take"),
        ([node("MaxPool", "x", "z", kernel_shape=[1, 1], strides=[1, 2**62])], {}, "span more"),
    ],
)
def test_a_node_past_a_limit_is_named(capped, tmp_path, nodes, constants, cause):
    path = saved(tmp_path, [*nodes, node("Add", "x z")], IMAGES, **constants)
    with pytest.raises(hn.ModelError, match=f"node 'z'.*{cause}"):
        hn.load(path)


@pytest.mark.parametrize("name", ["large.caffemodel", "large.onnx"])
def test_a_file_past_the_limit_is_not_read(capped, tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(limits.MODEL_BYTES + 1)
    load = hn.load if name.endswith("onnx") else net_of("PReLU", "", IMAGES).copy_from
    with pytest.raises(hn.ModelError, match="2,147,483,648 bytes, and the limit is"):
        load(tmp_path / name)


def test_too_many_layers(capped, tmp_path):
    net = schema.NetParameter.FromString(b"\xa2\x06\0" * (limits.LAYERS + 1))
    with pytest.raises(hn.ModelError, match="100,001 layers"):
        hn.Net(net)
    (tmp_path / "weights").write_bytes(net.SerializeToString() * 2)
    with pytest.raises(hn.ModelError, match="200,002 layers"):
        net_of("PReLU", "", IMAGES).copy_from(tmp_path / "weights")


def test_unknown_groups_within_groups_in_a_caffemodel(capped, tmp_path):
    net, path = net_of("PReLU", "", IMAGES), tmp_path / "deep.caffemodel"
    net.save(path)
    whole, opening, closing = path.read_bytes(), b"\x7b", b"\x7c"
    path.write_bytes(whole + opening * 99 + closing * 99)
    net.copy_from(path)
    for depth in (102, 10**6):
        path.write_bytes(whole + opening * depth + closing * depth)
        with pytest.raises(hn.ModelError, match="damaged"):
            net.copy_from(path)


def calling(folder, depth, calls, last="Relu"):
    """Each function calls the next that many times."""
    proto = model([node("f0", "x", domain="own")], IMAGES)
    proto.opset_import.add(domain="own", version=1)
    for level in range(depth):
        kind = f"f{level + 1}" if level + 1 < depth else last
        body = [
            node(kind, f"v{i}", f"v{i + 1}", domain="own" * (kind != "Relu")) for i in range(calls)
        ]
        ends = ["v0"], [f"v{calls}"]
        proto.functions.append(
            onnx.helper.make_function("own", f"f{level}", *ends, body, proto.opset_import)
        )
    onnx.save(proto, folder / "calls.onnx")
    return folder / "calls.onnx"


def test_functions_count_as_what_they_stand_for(capped, tmp_path):
    assert len(hn.load(calling(tmp_path, 3, 2)).layers) == 1 + 2**3
    with pytest.raises(hn.ModelError, match="nodes, and the limit is 100,000"):
        hn.load(calling(tmp_path, 12, 10))
    for depth, last in ((2000, "Relu"), (2, "f0")):
        with pytest.raises(hn.ModelError, match="nest deeper than the limit of 64"):
            hn.load(calling(tmp_path, depth, 1, last))


@pytest.mark.parametrize("depth", [25, 200])
def test_graphs_within_graphs(capped, tmp_path, depth):
    proto = model([], IMAGES)
    graph = proto.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    (tmp_path / "deep.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(hn.ModelError, match="nest deeper than the limit of 64"):
        hn.load(tmp_path / "deep.onnx")


@pytest.mark.parametrize(
    ("name", "size", "cause"), [("it/0", 2**30, "not its values"), ("a/" * 99 + "0", 1, "groups")]
)
def test_hdf5_weights_past_a_limit(capped, tmp_path, name, size, cause):
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        file.create_dataset(f"data/{name}", (size,), "f", chunks=True)
    with pytest.raises(hn.ModelError, match=cause):
        net_of("PReLU", "", IMAGES).copy_from(tmp_path / "weights.h5")


@pytest.mark.parametrize("kind", ["Dropout", "BatchNorm", "Softmax"])
def test_a_huge_batch_is_refused_only_when_it_runs(capped, kind):
    net = net_of(kind, "", [2**31, 2, 2, 2])
    assert net.run(np.ones((3, 2, 2, 2)))["y"].shape == (3, 2, 2, 2)
    with pytest.raises(hn.ShapeError, match=r"Cannot allocate 64\.0 GiB"):
        net.forward()


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else "cpu"


def test_padding_counts_although_the_result_is_small(device):
    x = hn.Tensor(noise(1, 1, 2, 2))
    if device != "cpu":
        x.move_to_gpu()
    with pytest.raises(hn.ShapeError, match=r"Cannot allocate 64\.0 GiB"):
        hn.ops.im2col(x, 1, stride=2**16, pad=2**16)
    with pytest.raises(hn.ShapeError, match="span more than"):
        hn.ops.max_pool(x, (1, 2**31 - 1), pad=(0, 2**31 - 2))


@pytest.mark.parametrize(
    ("kind", "before", "text"),
    [
        ("Embed", [], "embed_param { num_output: 2 input_dim: 4 }"),
        *((kind, [(4, 4)], "") for kind in ("BatchReindex", "SoftmaxWithLoss", "Accuracy")),
        *((kind, [(4, 4)], "") for kind in ("HingeLoss", "MultinomialLogisticLoss")),
        ("Upsample", [(4, 1, 1, 1)], "upsample_param { scale: 2 }"),
        ("ROIPooling", [(4, 1, 2, 2)], "roi_pooling_param { pooled_h: 1 pooled_w: 1 }"),
        (
            "PSROIPooling",
            [(4, 1, 2, 2)],
            "psroi_pooling_param { output_dim: 1 group_size: 1 spatial_scale: 1 }",
        ),
    ],
)
def test_no_index_reaches_a_kernel_unchecked(device, kind, before, text):
    shape = (4, 5) if "ROI" in kind else (4, 1, 1, 1) if kind == "Upsample" else (4,)
    net = single(kind, *before, np.zeros(shape), text=text, device=device)
    for index in ODD_INDICES:
        net.blobs[net.inputs[-1]].data.flat[0] = index
        with pytest.raises(hn.ShapeError, match=r"layer 'it': .*(not from 0 to 3|the batch)"):
            net.forward()


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("Gelu", "input: -1", "input 'x' is missing"),
        ("LRN", "attribute { name: 'size' text: '3' }", "attribute 'size' cannot be '3'"),
        ("Tile", "constant { dtype: 'U99999999' }", "dtype 'U99999999'"),
        ("Squeeze", "input: [0, 1] constant { dtype: 'float32' real: 0 }", "whole numbers"),
    ],
)
def test_an_operator_in_a_prototxt_is_checked_too(kind, settings, cause):
    with pytest.raises(hn.ModelError, match=f"layer 'it': .*{cause}"):
        net_of(f"onnx.{kind}", f"operator_param {{ {settings} }}", IMAGES)


def test_a_net_may_be_deeper_than_pythons_stack(tmp_path):
    net = hn.Net(growth.onnx_chain(tmp_path, sys.getrecursionlimit() + 8), hn.TRAIN)
    (y,) = net.forward().values()
    assert y.shape == (1, 4, 4, 4)


def test_a_proposal_on_an_empty_map_gives_no_rows():
    spec = hn.NetSpec()
    shapes = [{"dim": dim} for dim in ([1, 18, 0, 5], [1, 36, 0, 5], [1, 3])]
    spec.scores, spec.offsets, spec.info = hn.layers.Input(shape=shapes, ntop=3)
    spec.rois = hn.layers.Proposal(spec.scores, spec.offsets, spec.info)
    assert hn.Net(spec.to_proto()).forward()["rois"].shape == (0, 5)


def test_the_gradient_of_a_very_wide_dense_layer_takes_few_steps(monkeypatch):
    spec = hn.NetSpec()
    spec.x = hn.layers.Input(shape={"dim": [2, 400_001]})
    spec.y = hn.layers.InnerProduct(spec.x, num_output=2, weight_filler={"type": "gaussian"})
    (definition := spec.to_proto()).force_backward = True
    (net := hn.Net(definition)).forward()
    monkeypatch.setattr(packing, "copy_steps", None)  # Or there would be two for each panel.
    dx = net.backward(y=np.eye(2, dtype="f"))["x"]
    np.testing.assert_array_equal(dx, net.params["y"][0].data)
