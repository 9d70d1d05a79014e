"""What no recorded case covers: random layers, several fork layers, and refusals."""

import re

import numpy as np
import pytest

import hybridnet as hn
from tests.layers.single import forward, single
from tests.net.definitions import definition

X = np.random.default_rng(0).standard_normal((3, 2, 4, 4))
AXES = (0, 2, 3)


@pytest.mark.parametrize("shape", [(40_000,), (4, 16, 25, 25)])
@pytest.mark.parametrize("scales", [True, False])
def test_dropout_drops_its_share_afresh_and_independently(shape, scales):
    hn.set_random_seed(1)
    text = f"dropout_param {{ dropout_ratio: 0.25 scale_train: {str(scales).lower()} }}"
    net = single("Dropout", np.ones(shape), text=text)
    first, second = (net.forward()["y0"].ravel().copy() for _ in "12")
    assert np.unique(first) == pytest.approx([0, 4 / 3 if scales else 1])
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.01)
    for other in (second, np.roll(first, 1), net.run(np.ones(shape))["y0"].ravel()):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.02
    np.testing.assert_array_equal(net.backward(y0=np.ones(shape))["x0"].ravel(), second)
    hn.set_random_seed(1)
    np.testing.assert_array_equal(net.forward()["y0"].ravel(), first)
    assert forward("Dropout", [4], text=text, phase=hn.TEST) == (4 if scales else 3)


def test_reading_a_skipped_blob_repeats_no_draw_and_no_update():
    text = """
    input: "x" input_shape { dim: 50 dim: 3 }
    layer { name: "a" type: "Dropout" bottom: "x" top: "a" }
    layer { name: "b" type: "Dropout" bottom: "x" top: "b" }
    layer { name: "norm" type: "BatchNorm" bottom: "a" top: "c" }
    layer { name: "y" type: "TanH" bottom: "c" top: "y" }
    """
    net = hn.Net(definition(text), hn.TRAIN)
    y = net.forward(x=np.ones((50, 3)))["y"]
    net.run(np.ones((50, 3)))
    np.testing.assert_array_equal(net.blobs["a"].data > 0, y > 0)
    np.testing.assert_allclose(np.tanh(net.blobs["c"].data), y, 1e-5)
    assert (net.blobs["a"].data != net.blobs["b"].data).any()
    assert net.params["norm"][2].data == 1


def test_stochastic_pooling_draws_in_proportion_and_tests_with_the_mean_of_that():
    hn.set_random_seed(0)
    x, text = (
        np.tile([[1, 2], [0, 5]], (100, 50, 1, 1)),
        "pooling_param { pool: STOCHASTIC kernel_size: 2 }",
    )
    drawn = forward("Pooling", x, text=text).astype(int).ravel()
    assert np.bincount(drawn) / drawn.size == pytest.approx(
        np.array([0, 1, 2, 0, 0, 5]) / 8, abs=0.02
    )
    np.testing.assert_allclose(forward("Pooling", x, text=text, phase=hn.TEST), 30 / 8)
    for phase in (hn.TRAIN, hn.TEST):
        assert not forward("Pooling", 0 * x, text=text, phase=phase).any()


def test_dummy_data_redraws_all_but_constants():
    text = """layer { name: "d" type: "DummyData" top: "a" top: "b" dummy_data_param {
        shape { dim: 9 } data_filler { value: 2 } data_filler { type: "gaussian" } } }"""
    net = hn.Net(definition(text), hn.TRAIN)
    before = net.forward()["b"].copy()
    net.blobs["a"].data[0] = 7
    assert (net.forward()["b"] != before).all() and list(net.blobs["a"].data[:2]) == [7, 2]


def test_mish_and_darknets_upsample():
    wide = np.linspace(-40, 100, 57)
    np.testing.assert_allclose(forward("Mish", wide), wide * np.tanh(np.logaddexp(0, wide)), 1e-5)
    got = forward("Upsample", X, text="upsample_param { scale: 3 }")
    np.testing.assert_allclose(got, X.repeat(3, 2).repeat(3, 3), 1e-6)


@pytest.mark.parametrize(
    ("side", "text"),
    [(4, ""), (3, "pad_out_h: true pad_out_w: true"), (3, "upsample_h: 3 upsample_w: 3")],
)
def test_segnets_upsample_undoes_pooling(side, text):
    x = X[..., :side, :side].astype(np.float32)
    net = single("Pooling", x, text="pooling_param { kernel_size: 2 stride: 2 }", tops=2)
    pooled, mask = net.forward().values()
    is_largest = x == pooled.repeat(2, 2).repeat(2, 3)[..., :side, :side]
    got = forward("Upsample", pooled, mask, text=f"upsample_param {{ {text} }}")
    np.testing.assert_array_equal(got, x * is_largest)


@pytest.mark.parametrize(
    ("text", "phase", "statistics"),
    [
        ("momentum: 0.75", hn.TRAIN, "batch"),
        ("frozen: true", hn.TRAIN, "stored"),
        ("", hn.TEST, "stored"),
        ("bn_mode: LEARN", hn.TEST, "batch"),
        ("bn_mode: INFERENCE", hn.TRAIN, "none"),
    ],
)
def test_both_bns(text, phase, statistics):
    net = single("BN", X, text=f"bn_param {{ {text} }}", phase=phase)
    assert [blob.shape for blob in net.params["it"]] == [(1, 2, 1, 1)] * (
        2 if "mode" in text else 4
    )
    for blob, value in zip(net.params["it"], (2, 3, 0.5, 4), strict=False):
        blob.data[...] = value
    batch = X.mean(AXES, keepdims=True), X.var(AXES, keepdims=True)
    mean, variance = {"batch": batch, "stored": (0.5, 4), "none": (0, 1)}[statistics]
    np.testing.assert_allclose(net.forward()["y0"], 2 * (X - mean) / variance**0.5 + 3, 0, 1e-4)
    for blob, old, new in zip(net.params["it"][2:], (0.5, 4), (mean, variance), strict=False):
        np.testing.assert_allclose(blob.data, 0.75 * old + 0.25 * new, 1e-5)


def test_smooth_l1_loss():
    a, b, inside, outside = np.random.default_rng(0).standard_normal((4, 3, 50))
    d = np.abs(inside * (a - b))
    expected = (outside * np.where(d < 1 / 4, 2 * d**2, d - 1 / 8)).sum() / 3
    got = forward("SmoothL1Loss", a, b, inside, outside, text="smooth_l1_loss_param { sigma: 2 }")
    assert got == pytest.approx(expected, 1e-5)


def test_clip_passes_a_gradient_at_its_bounds():
    net = single("Clip", [-1e-30, 0, 3, 255, 255.001], text="clip_param { min: 0 max: 255 }")
    net.forward()
    assert list(net.backward(y0=np.ones(5))["x0"]) == [0, 1, 1, 1, 0]


def test_proposals_drop_small_boxes_and_come_with_scores():
    offsets, scores = np.zeros((1, 4, 1, 3)), np.array([0, 0, 0, 0.2, 0.9, 0.5]).reshape(1, 2, 1, 3)
    offsets[0, 2, 0, 1] = -1
    text = "proposal_param { ratio: 1 scale: 1 min_size: 5 }"
    boxes, kept = (
        single("Proposal", scores, offsets, [[99, 99, 2]], text=text, tops=2).forward().values()
    )
    np.testing.assert_allclose(boxes, [[0, 32, 0, 48, 16], [0, 0, 0, 16, 16]])
    np.testing.assert_allclose(kept, [[0.5], [0.2]])


@pytest.mark.parametrize("least", [5, 1000])
@pytest.mark.parametrize("tops", [1, 2])
def test_run_gives_the_proposals_of_forward_and_leaves_its_inputs(tops, least):
    text = f"proposal_param {{ ratio: 1 scale: 1 min_size: {least} }}"
    net = single("Proposal", (1, 2, 3, 3), (1, 4, 3, 3), [[99, 99, 1]], text=text, tops=tops)
    inputs = {name: net.blobs[name].get() for name in net.inputs}
    results, expected = net.run(inputs), net.forward()
    assert results.keys() == expected.keys() and (len(results["y0"]) > 0) == (least == 5)
    for name, array in (results | inputs).items():
        np.testing.assert_array_equal(array, net.blobs[name].data, strict=True)


def test_a_filter_that_keeps_nothing():
    net = single("Filter", X, np.zeros(3))
    assert net.forward()["y0"].shape == (0, 2, 4, 4)
    net.blobs["x0"].diff[...] = 1
    assert not net.backward()["x0"].any()


BAD_INDICES = [3, -1, 1e20, np.nan]


@pytest.mark.parametrize("index", BAD_INDICES)
@pytest.mark.parametrize(
    "kind", ["SoftmaxWithLoss", "HingeLoss", "MultinomialLogisticLoss", "Accuracy", "BatchReindex"]
)
def test_an_index_out_of_range_is_refused(kind, index):
    with pytest.raises(
        hn.ShapeError, match=re.escape(f"'it': the label or index {index:g} is not from 0 to 2")
    ):
        forward(kind, (3, 3), [0, index, 1])


@pytest.mark.parametrize("index", BAD_INDICES)
@pytest.mark.parametrize("kind", ["SoftmaxWithLoss", "HingeLoss"])
def test_an_index_out_of_range_is_refused_on_a_gpu(kind, index, gpu):
    with pytest.raises(
        hn.ShapeError, match=re.escape(f"'it': the label or index {index:g} is not from 0 to 2")
    ):
        forward(kind, (3, 3), [0, index, 1], device=gpu)


def test_a_kernel_may_overhang_by_less_than_its_stride():
    text = "convolution_param { num_output: 1 kernel_size: 3 stride: 2 weight_filler { value: 1 } }"
    np.testing.assert_array_equal(
        forward("Convolution", np.ones((1, 1, 2, 5)), text=text), [[[[6, 6]]]]
    )
    assert forward("Im2col", np.ones((1, 1, 2, 2, 2)), text=text).sum() == 8
    with pytest.raises(hn.ShapeError, match="too small"):
        forward("Convolution", np.ones((1, 1, 1, 5)), text=text)


@pytest.mark.parametrize("kind", ["SoftmaxWithLoss", "SigmoidCrossEntropyLoss"])
def test_an_ignored_label_hides_whatever_its_scores_are(kind):
    scores = [[0.0], [np.nan], [0.0]]
    net = single(
        kind, scores, [[0], [1.5], [0.7]], text="loss_param { ignore_label: 1 normalize: true }"
    )
    is_softmax = kind == "SoftmaxWithLoss"
    assert net.forward()["y0"] == pytest.approx(0 if is_softmax else np.log(2))
    np.testing.assert_allclose(
        net.backward()["x0"].ravel(), 0 if is_softmax else [0.25, 0, -0.1], 1e-5
    )


def test_mvn_of_single_values():
    net = single("MVN", (2, 3))
    assert net.forward()["y0"].shape == (2, 3, 1, 1)
    assert not net.backward(y0=X.flat[:6].reshape(2, 3, 1, 1))["x0"].any()


def test_a_tie_of_three_goes_to_the_second():
    net = single("Eltwise", [1], [1], [1], text="eltwise_param { operation: MAX }")
    net.forward()
    assert [x[0] for x in net.backward(y0=[1]).values()] == [0, 1, 0]


def test_a_loss_weight_outlasts_growth_whether_or_not_it_is_read():
    net = single("Flatten", (1, 2), text="loss_weight: 3")
    net.forward(x0=np.ones((4, 2)))
    assert (net.blobs["y0"].diff == 3).all() and (net.backward()["x0"] == 3).all()


@pytest.mark.parametrize(
    ("kind", "bottoms", "text"),
    [
        ("Accuracy", [(2, 3), (2,)], "accuracy_param { top_k: 4 }"),
        ("Axpy", [(2, 3, 1, 1), X.shape, X.shape], ""),
        ("Pooling", [X], "pooling_param { global_pooling: true kernel_size: 2 }"),
        ("Concat", [X, X], "concat_param { axis: 0 concat_dim: 1 }"),
        ("Clip", [X], "clip_param { min: 1 max: 0 }"),
        ("Interp", [X], "interp_param { zoom_factor: 2000000000 }"),
    ],
)
def test_a_definition_that_contradicts_itself_is_refused(kind, bottoms, text):
    with pytest.raises(hn.HybridnetError, match="'it'"):
        single(kind, *bottoms, text=text)


def test_empty_blobs():
    assert forward("Normalize", (2, 4, 0, 6)).shape == (2, 4, 0, 6)


def test_run_refuses_a_blob_whose_shared_memory_was_resized_in_place():
    text = """input: 'a' input_shape { dim: [1, 1, 4, 4] }
        layer { name: 'r' type: 'ReLU' bottom: 'a' top: 'b' }
        layer { name: 's' type: 'Split' bottom: 'b' top: 'c' }
        layer { name: 'p' type: 'Pooling' bottom: 'c' top: 'c' pooling_param { kernel_size: 2 } }"""
    with pytest.raises(hn.ShapeError, match="resized the memory that 'b' shares"):
        hn.Net(definition(text)).run(np.ones((1, 1, 4, 4)), ["b"])


def test_swish_passes_the_largest_float():
    largest = np.finfo(np.float32).max
    assert list(forward("Swish", [largest, -largest])) == [largest, 0]


def test_running_out_of_memory_while_planning_is_a_shape_error(monkeypatch):
    def fail(_):
        raise MemoryError

    net = single("ReLU", X)
    monkeypatch.setattr("hybridnet.plan.program.optimise", fail)
    with pytest.raises(hn.ShapeError, match="not enough memory"):
        net.forward()


@pytest.mark.parametrize(
    "text",
    [
        "type: 'ImageData' top: 'a' top: 'b' image_data_param { source: NAME batch_size: 1 }",
        "type: 'HDF5Data' top: 'a' top: 'b' hdf5_data_param { source: NAME batch_size: 1 }",
        "type: 'HDF5Output' bottom: 'x' bottom: 'x' hdf5_output_param { file_name: NAME }",
    ],
)
def test_a_file_name_with_a_nul_is_refused(text):
    text = "input: 'x' input_shape { dim: 1 } layer { name: 'it' " + text + " }"
    with pytest.raises(hn.ModelError, match=r"layer 'it'.* holds a NUL"):
        hn.Net(definition(text.replace("NAME", r"'a\000'")))
