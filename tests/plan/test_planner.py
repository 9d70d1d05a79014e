import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridnet.cpu import bands
from hybridnet.plan import Weights, Workspaces
from hybridnet.primitives import elementwise as ew
from hybridnet.primitives import movement as mv
from hybridnet.primitives.convolution import convolve
from hybridnet.primitives.deconvolution import deconvolve
from hybridnet.primitives.pooling import pool
from hybridnet.primitives.reduction import lrn, mean_over, softmax
from tests.planned import Planned


def randoms(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def conv(x, weights, stride=1, pad=0, groups=1):
    """As the layer records it: channels first on both sides."""
    window = {"stride": (stride,) * 2, "pad": (pad,) * 4, "groups": groups}
    return mv.channels_first(convolve(mv.channels_last(x), weights, **window))


def max_pool(x, average=False):
    size = tuple(n // 2 + 1 for n in x.shape[2:])
    window = {"kernel": (3, 3), "stride": (2, 2), "pad": (1,) * 4, "size": size}
    return mv.channels_first(pool(mv.channels_last(x), **window, average=average))


def test_a_residual_block_is_two_kernels_between_two_changes_of_layout():
    def block(x, first, second, scale, shift):
        normalised = ew.scale_shift(conv(x, first), mv.along(scale, x, 1), mv.along(shift, x, 1))
        return ew.clamp(ew.scale_shift(x, 1, conv(ew.clamp(normalised, 0), second)), 0)

    arrays = randoms((2, 8, 5, 5), (8, 8, 1, 1), (8, 8, 1, 1), (8,), (8,))
    planned = Planned(block, arrays, weights=4)
    assert planned.kernels == ["copied", "direct", "direct", "copied"]
    planned.check(1e-5)


def test_packing_applies_all_the_factors_that_follow_a_convolution():
    def rescaled(x, weights, *factors):
        y = conv(x, weights)
        for factor in factors:
            y = ew.scale_shift(y, mv.along(factor, y, 1))
        return y

    planned = Planned(rescaled, randoms((2, 8, 5, 5), (6, 8, 1, 1), (6,), (6,), (6,)), weights=4)
    (packed,) = planned.plan.constants
    assert packed.operands[0] is planned.leaves[1]
    planned.check(1e-5)


def test_a_value_that_is_also_an_output_is_computed_once():
    def tapped(x, weights):
        y = conv(x, weights)
        return [y, ew.clamp(y, 0)]

    planned = Planned(tapped, randoms((1, 8, 5, 5), (8, 8, 1, 1)), weights=1)
    assert planned.kernels.count("direct") == 1
    planned.check(1e-5)


def test_pixels_that_a_later_stride_drops_are_never_computed():
    def strided(x, first, second):
        return conv(ew.clamp(conv(x, first, pad=1), 0), second, stride=2)

    planned = Planned(strided, randoms((1, 4, 9, 8), (6, 4, 3, 3), (5, 6, 1, 1)), weights=2)
    shapes = [call.out.shape for call in planned.calls if call.value.op.name == "direct"]
    assert shapes == [(1, 5, 4, 6), (1, 5, 4, 5)]
    planned.check(1e-5)


def test_branches_write_straight_into_their_concatenation():
    def branches(x, first, second):
        return mv.channels_last(mv.concat([conv(x, first), conv(x, second)], 1))

    planned = Planned(branches, randoms((2, 4, 5, 5), (6, 4, 1, 1), (19, 4, 1, 1)), weights=2)
    assert planned.kernels == ["copied", "direct", "direct"]
    planned.check(1e-5)


def test_the_arena_does_not_grow_with_depth():
    def chain(depth):
        def function(x, weights):
            for _ in range(depth):
                x = conv(x, weights)
            return x

        return Planned(function, randoms((1, 16, 8, 8), (16, 16, 1, 1)), 1).plan.executable

    assert chain(40).workspace_size == chain(3).workspace_size


@pytest.mark.parametrize("height", [33, 40, 47])
@pytest.mark.parametrize("average", [False, True])
def test_bands_of_rows_give_the_whole_result(height, average, monkeypatch):
    monkeypatch.setattr(bands, "_SPILLING_FLOATS", 100)
    monkeypatch.setattr(bands, "_BAND_FLOATS", 1800)

    def chain(x, skip, expand, depthwise, project):
        y = conv(ew.clamp(conv(x, expand, pad=1), 0), depthwise, pad=1, groups=18)
        y = ew.scale_shift(conv(y, project), 1, skip)
        y = lrn(mv.channels_last(y), window=3, alpha=0.01, beta=0.75, k=1)
        return max_pool(mv.channels_first(y), average)

    shapes = (2, 3, height, 20), (2, 17, height, 20), (18, 3, 3, 3), (18, 1, 3, 3), (17, 18, 1, 1)
    planned = Planned(chain, randoms(*shapes), weights=3)
    assert planned.kernels.count("depthwise") >= 6
    planned.check(3e-5)


def apply(kind, x, other, weights):
    """One step of a random graph; each keeps six channels."""
    wide, narrow, vector = weights
    per_channel = mv.along(vector, x, 1)
    partner = other if other.shape == x.shape else x
    return {
        "3x3": lambda: conv(x, wide, pad=1),
        "1x1": lambda: conv(x, narrow),
        "strided": lambda: conv(x, narrow, stride=2),
        "pool": lambda: max_pool(x),
        "relu": lambda: ew.clamp(x, 0),
        "clip": lambda: ew.clamp(x, -1, 0.5),
        "leak": lambda: ew.prelu(x, per_channel),
        "scale": lambda: ew.scale_shift(x, per_channel),
        "shift": lambda: ew.scale_shift(x, 0.5, per_channel),
        "add": lambda: ew.scale_shift(x, 1, partner),
        "weighted": lambda: ew.scale_shift(x, -2, partner),
        "multiply": lambda: ew.scale_shift(x, ew.tanh(partner)),
        "softmax": lambda: softmax(ew.tanh(x), axis=1),
        "join": lambda: mv.take(mv.concat([x, partner], 1), {1: range(2, 8)}),
        "swap": lambda: mv.permute(x, (0, 1, 3, 2)),
        "reshape": lambda: mv.reshape(x, (*x.shape[:2], *x.shape[:1:-1])),
    }[kind]()


KINDS = """3x3 1x1 strided pool relu clip leak scale shift add weighted multiply softmax join swap
reshape"""
RECENT = st.sampled_from([1, 1, 1, 2, 3, 5])


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.sampled_from(KINDS.split()), RECENT, RECENT), min_size=1, max_size=12),
    st.lists(RECENT, max_size=3),
)
def test_random_graphs_survive_every_rewrite(steps, taps):
    def graph(x, *weights):
        values = [x] * 5
        for kind, first, second in steps:
            values.append(apply(kind, values[-first], values[-second], weights))
        return [values[-1], *(values[-tap] for tap in taps)]

    x, wide, narrow, vector = randoms((2, 6, 7, 8), (6, 6, 3, 3), (6, 6, 1, 1), (6,))
    Planned(graph, [x, wide / 7, narrow / 2, vector], weights=3).check(1e-4)


def test_a_function_of_one_variable_joins_the_convolution_before_it():
    planned = Planned(lambda x, w: ew.gelu(convolve(x, w)), randoms((1, 5, 5, 8), (8, 8, 1, 1)), 1)
    assert planned.kernels == ["direct"]


def test_the_phases_of_a_depthwise_deconvolution_are_written_in_place():
    window = {"stride": (2, 2), "pad": (1,) * 4, "dilation": (1, 1), "groups": 16}
    arrays = randoms((2, 5, 6, 16), (16, 1, 4, 4))
    planned = Planned(lambda x, w: deconvolve(x, w, None, **window), arrays, 1)
    assert planned.kernels == ["depthwise"] * 4
    planned.check(1e-6)


def test_a_dense_block_writes_each_part_once():
    def block(x, first, second, third):
        parts = [convolve(x, first)]
        for weights in (second, third):
            parts.append(convolve(ew.tanh(mv.concat(parts, 3)), weights, pad=(1,) * 4))
        return mv.concat(parts, 3)

    arrays = randoms((2, 20, 20, 5), (32, 5, 1, 1), (32, 32, 3, 3), (32, 64, 3, 3))
    planned = Planned(block, arrays, 3)
    assert "copied" not in planned.kernels
    planned.check(1e-5)


@pytest.mark.parametrize("kernel", [1, 2, 3])
def test_convolutions_read_slices_of_a_concatenation_where_they_lie(kernel):
    def block(x, first, second):
        whole = convolve(x, first)
        halves = [mv.take(whole, {3: range(start, start + 35)}) for start in (0, 35)]
        branch = convolve(halves[1], second)
        return [mv.concat([*halves, ew.scale_shift(halves[0], halves[1])], 3), branch]

    planned = Planned(block, randoms((2, 22, 19, 5), (70, 5, 1, 1), (40, 35, kernel, kernel)), 2)
    assert len(planned.kernels) == 3
    planned.check(1e-5)


def test_a_convolution_that_is_summed_in_parts_is_activated_once():
    arrays = randoms((64, 30, 30, 32), (64, 32, 28, 28))
    assert Planned(convolve, arrays).kernels.count("winograd") > 1
    Planned(lambda x, w: ew.gelu(convolve(x, w)), arrays).check(3e-5)


@pytest.mark.parametrize(
    ("batch", "threads", "is_split"), [(4, 2, True), (3, 1, True), (3, 2, False)]
)
def test_threads_take_whole_samples_until_a_layer_mixes_them(batch, threads, is_split):
    def net(x, first, second, gate):
        y = ew.clamp(conv(x, first, pad=1), 0)
        y = ew.scale_shift(y, ew.sigmoid(conv(mean_over(y, (2, 3)), gate)))
        y = mv.concat([max_pool(y), conv(mv.take(y, {1: range(8, 16)}), second, 2, 2)], 1)
        return [ew.subtract(y, mean_over(y, (0,))), x]

    arrays = randoms((batch, 3, 40, 40), (16, 3, 3, 3), (5, 8, 3, 3), (16, 16, 1, 1))
    planned = Planned(net, arrays, 3, threads)
    assert ("each_sample" in planned.kernels) == is_split == ("pool" not in planned.kernels)
    planned.check(3e-5)


@settings(max_examples=150)
@given(st.data())
def test_values_can_be_joined_sliced_and_shared_in_any_way(data):
    def net(x, *kernels):
        values = [x]
        for _ in range(6):
            a = data.draw(st.sampled_from(values))
            axis, kind = data.draw(st.integers(0, 3)), data.draw(st.integers(0, 4))
            rest = (*a.shape[:axis], *a.shape[axis + 1 :])
            fitting = [y for y in values if (*y.shape[:axis], *y.shape[axis + 1 :]) == rest]
            if kind == 0:
                values.append(ew.tanh(a))
            elif kind == 1:
                values.append(mv.take(a, {axis: range(a.shape[axis] // 2, a.shape[axis])}))
            elif kind == 2 and a.shape[3] <= len(kernels):
                values.append(convolve(a, kernels[a.shape[3] - 1]))
            else:
                parts = data.draw(st.lists(st.sampled_from(fitting), min_size=1, max_size=2))
                values.append(mv.concat([a, *parts], axis))
        return [values[-1], data.draw(st.sampled_from(values))]

    shape = data.draw(st.tuples(*[st.integers(1, 3)] * 4))
    kernels = [(1 + channels % 3, channels, 1, 1) for channels in range(1, 7)]
    Planned(net, randoms(shape, *kernels), len(kernels)).check(1e-5)


@pytest.mark.parametrize("side", [1, 3])
def test_narrow_convolutions_of_one_input_run_as_one(side):
    def heads(x, scores, boxes, other):
        return [conv(x, scores), ew.clamp(conv(x, other), 0), conv(x, boxes)]

    shapes = [(count, 8, side, side) for count in (2, 4, 3)]
    planned = Planned(heads, randoms((2, 8, 9, 7), *shapes), weights=3)
    products = [call for call in planned.calls if call.value.op.name in ("direct", "winograd")]
    assert sorted(call.out.shape[3] for call in products) == [3, 6]
    planned.check(1e-5)


def test_packing_goes_on_in_memory_that_is_being_faulted_in():
    planned = Planned(conv, randoms((1, 1024, 2, 2), (600, 1024, 1, 1)), weights=1)
    weights, x, y = (
        Weights(planned.tensors, "cpu"),
        planned.arrays[0],
        np.empty((1, 600, 2, 2), "f"),
    )
    weights.expect_plan(planned.outputs)
    spare = weights._spare
    planned.plan.run([x], [y], weights.bound_to(planned.plan), Workspaces())
    assert all(np.shares_memory(spare, packed) for packed in weights._derived.values())
    np.testing.assert_allclose(y, planned.expected()[0], atol=1e-3)
