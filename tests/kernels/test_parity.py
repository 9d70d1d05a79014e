import numpy as np
import pytest

from hybridnet.cpu import core, steps
from hybridnet.errors import ShapeError
from hybridnet.graph import in_order
from hybridnet.primitives import elementwise, movement, registry
from hybridnet.primitives.convolution import convolve
from hybridnet.primitives.deconvolution import deconvolve
from hybridnet.primitives.regions import roi_pool
from tests.kernels.cases import CASES
from tests.planned import Planned

TESTED_APART = {"narrowed", "each_sample"}


def planned(case, threads=2):
    return Planned(case.function, case.arrays(), case.weights, threads)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_kernel_matches_its_numpy_definition(case, threads, build):
    planned(case, threads).check(case.tolerance)


def test_every_op_has_a_case():
    covered = {value.op for case in CASES for value in in_order(planned(case).outputs)}
    assert covered - {None} == set(registry.values())


def test_the_cases_reach_every_kernel_and_winograd_variant(build):
    calls = [call.value for case in CASES for call in planned(case).calls]
    reached = {value.op.name for value in calls} | {"winograd_weights"}  # It runs on weights.
    assert reached == {op.name for op in steps.kernels} - TESTED_APART
    sides = {
        (value.attributes["side"], value.attributes["side"] - value.attributes["kernel"][0] + 1)
        for value in calls
        if value.op.name == "winograd"
    }
    assert sides == set(core().winograd_shapes)


def test_each_build_has_its_own_vector_width(build):
    assert core().lanes == {"baseline": 4, "neon": 4, "avx2": 8, "avx512": 16}[build]


@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 2, 1), (2, 1, 2), (3, 2, 1)])
def test_deconvolution_is_the_adjoint_of_convolution(stride, dilation, groups):
    random = np.random.default_rng(0)
    window = {"stride": (stride,) * 2, "pad": (1,) * 4, "dilation": (dilation,) * 2}
    y, weights = random.random((1, 5, 4, 6), "f"), random.random((6, 2, 3, 4), "f")
    (back,) = Planned(
        lambda y, w: deconvolve(y, w, None, **window, groups=groups), [y, weights]
    ).run()
    x = random.random(back.shape, "f")
    (forth,) = Planned(lambda x, w: convolve(x, w, **window, groups=groups), [x, weights]).run()
    assert np.vdot(forth, y) == pytest.approx(np.vdot(back, x), 1e-5)


def test_nan_passes_through_relu_and_the_search_for_zeros(build):
    x = np.zeros((1, 2, 6, 70), np.float32)
    x[0, 1, 2, 69] = np.nan
    weights = np.ones((20, 70, 1, 1), np.float32)
    (y,) = Planned(lambda x, w: convolve(elementwise.clamp(x, 0), w), [x, weights], 1).run()
    np.testing.assert_array_equal(np.isnan(y).all(3), np.isnan(x).any(3))


@pytest.mark.parametrize("region", [[2, 0, 0, 1, 1], [-1, 0, 0, 1, 1], [0, np.nan, 0, 1, 1]])
def test_a_region_outside_the_batch_is_refused(region):
    arrays = [np.ones((2, 4, 4, 3), np.float32), np.array([region], np.float32)]
    with pytest.raises(ShapeError, match="region"):
        Planned(
            lambda x, r: roi_pool(x, r, size=(2, 2), scale=1.0, position_sensitive=False), arrays
        ).run()


def test_the_callers_handling_of_denormals_is_restored():
    Planned(movement.copied, [np.ones(3, np.float32)]).run()
    assert np.float32(1e-38) / np.float32(100) > 0
