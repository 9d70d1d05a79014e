"""bf16 and int8 on the CPU. Small whole numbers round to themselves, so results must be exact."""

import numpy as np
import pytest

from hybridnet import cpu
from hybridnet.cpu import algorithms, quantised
from hybridnet.plan.calibration import Reach
from hybridnet.primitives import elementwise as ew
from hybridnet.primitives import movement as mv
from hybridnet.primitives.convolution import convolve
from tests.kernels.cases import convolution
from tests.planned import Planned

CASES = [
    *(convolution((1, 1, pixels, 67), 17 * pixels, 1, end="leak") for pixels in range(1, 10)),
    convolution((1, 1, 1, 300), 2100, 1, end="relu"),
    convolution((1, 5, 5, 1400), 70, 3, 2, 1, end="leak"),  # Several sweeps.
    convolution((2, 17, 19, 3), 10, 7, 2, 3, end="plain"),
    convolution((2, 9, 8, 21), 33, (2, 3), (2, 1), (1, 0, 2, 3), (1, 2), end="relu"),
    convolution((1, 8, 9, 80), 34, 3, 1, 1, groups=2, end="leak"),
    convolution((1, 9, 9, 64), 32, 3, 1, 1, groups=8, end="plain"),
    *(convolution((1, 1, pixels, k), 19, 1, end="leak") for pixels in (1, 11) for k in (1, 2, 5)),
]


@pytest.fixture(params=["bf16", "int8"])
def precision(request, build, monkeypatch):
    if request.param not in cpu.precisions("cpu"):
        pytest.skip(f"this CPU has no {request.param} instructions for {build}")
    monkeypatch.setattr(algorithms, "_is_worth_narrowing", lambda *_: True)
    return request.param


def whole(shape, low, high):
    return np.random.default_rng(len(shape)).integers(low, high + 1, shape).astype(np.float32)


def whole_weights(shape):
    weights = whole(shape, -5, 5)
    weights.reshape(shape[0], -1)[:, -1] = -127  # So that a step of each output's bytes is 1.
    return weights


def reaching(product, precision, reach):
    return product.replace(reach=reach) if precision == "int8" else product


@pytest.mark.parametrize("reach", [Reach(255, False), Reach(127, True)], ids=["positive", "signed"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_whole_numbers_are_multiplied_exactly(case, reach, precision, monkeypatch):
    monkeypatch.setattr(quantised, "_EARLY", 0)
    x, residual, weights, *rest = case.arrays()
    x = whole(x.shape, -reach.peak * reach.is_signed, reach.peak)
    planned = Planned(
        lambda *operands: reaching(case.function(*operands), precision, reach),
        [x, residual, whole_weights(weights.shape), *rest],
        case.weights,
        precision=precision,
    )
    assert planned.calls[-1].value.attributes["per_word"] > 1
    planned.check(1e-6)


@pytest.mark.parametrize("channels", [(40, 32), (35, 34)])
def test_convolutions_hand_narrow_values_straight_on(channels, precision):
    def block(x, first, second, last):
        branches = convolve(x, first), convolve(x, second, groups=channels[1])
        x = mv.concat([ew.clamp(y, 0, 255) for y in branches], 3)
        return reaching(convolve(x, last, pad=(1,) * 4), precision, Reach(255, False))

    wide, narrow = channels
    shapes = (2, 9, 10, narrow), (wide, narrow, 1, 1), (narrow, 1, 1, 1)
    arrays = [*(whole(x, -4, 4) for x in shapes), whole_weights((20, wide + narrow, 3, 3))]
    planned = Planned(block, arrays, 3, precision=precision)
    assert ("narrowed" in planned.kernels) == (wide == 35)  # Its words would straddle two parts.
    planned.check(1e-6)


def test_inputs_round_to_the_nearest_and_bytes_saturate(precision):
    x = np.zeros((1, 1, 5, 80), np.float32)
    x[0, 0, :, -1] = 100.2, 100.8, 257.1, 1000, -3
    planned = Planned(
        lambda x, w: reaching(convolve(x, w), precision, Reach(255, False)),
        [x, whole_weights((1, 80, 1, 1))],
        1,
        precision=precision,
    )
    rounded = {"bf16": [100, 101, 258, 1000, -3], "int8": [100, 101, 255, 255, 0]}[precision]
    np.testing.assert_allclose(planned.run()[0].ravel() / -127, rounded, 1e-6)
