import itertools

import numpy as np
import pytest

from hybridnet.cuda import algorithms, open_gpu, steps, tiling
from hybridnet.cuda.language import Divisor, divide, kernel_names
from hybridnet.cuda.tile import Tile
from hybridnet.errors import ShapeError
from hybridnet.graph import in_order
from hybridnet.primitives import registry
from hybridnet.primitives.convolution import conv, linear
from hybridnet.primitives.regions import roi_pool
from tests.kernels.cases import CASES, TILE_CASES, convolution
from tests.planned import Planned

# Each operand is rounded to 11 or 8 bits.
ROUNDING = {"tf32": 2**-11, "bf16": 2**-8}
EMULATED_PRODUCTS = 600_000  # A second or two.


def planned(case, device, precision="fp32"):
    return Planned(case.function, case.arrays(), case.weights, 1, device, precision)


def on_eighths(case, device, precision):
    """Its operands need no rounding at any precision."""
    arrays = [np.round(array * 8) / 8 for array in case.arrays()]
    return Planned(case.function, arrays, case.weights, 1, device, precision)


def use_warpgroups(wanted, gpu, monkeypatch):
    if wanted and not open_gpu(gpu).has_warpgroups:
        pytest.skip("needs Hopper")
    monkeypatch.setattr(open_gpu(gpu), "has_warpgroups", wanted)


def is_quick_to_emulate(case):
    values = in_order(planned(case, "cpu").outputs)
    products = sum(x.op.flops(x) // 2 for x in values if x.op in (conv, linear))
    return products <= EMULATED_PRODUCTS or case in TILE_CASES


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        on_hardware = metafunc.config.getoption("--gpu")
        metafunc.parametrize("case", CASES if on_hardware else QUICK, ids=str)


QUICK = list(filter(is_quick_to_emulate, CASES))


def test_kernel_matches_its_numpy_definition(case, gpu):
    planned(case, gpu).check(case.tolerance)


@pytest.mark.parametrize("precision", ROUNDING)
@pytest.mark.parametrize("tile_case", TILE_CASES, ids=str)
def test_tensor_cores_are_exact_on_operands_that_need_no_rounding(tile_case, precision, gpu):
    on_eighths(tile_case, gpu, precision).check(1e-6)


@pytest.mark.parametrize("precision", ROUNDING)
def test_tensor_cores_round_their_operands_to_nearest(precision, gpu):
    x = np.linspace(1, 2, 64 * 16, dtype=np.float32).reshape(64, 16)
    identity = np.eye(16, dtype=np.float32)

    def product(a, b):
        return linear(a, b, None, None, None, low=-np.inf, high=np.inf)

    for operands, expected in (([x, identity], x), ([identity, x], x.T)):
        (got,) = Planned(product, operands, 1, 1, gpu, precision).run()
        assert ROUNDING[precision] / 2 < np.abs(got - expected).max() <= ROUNDING[precision]


def launched(plan):
    return {kernel_names[x.kernel] for x in plan.plan.executable.launches}


@pytest.mark.parametrize("shape", tiling.SHAPES, ids=str)
@pytest.mark.parametrize(
    ("precision", "warpgroups"), [("fp32", False), *itertools.product(ROUNDING, (False, True))]
)
def test_every_tile_is_exact(shape, precision, warpgroups, gpu, is_emulated, monkeypatch):
    use_warpgroups(warpgroups, gpu, monkeypatch)
    tile = Tile(*shape, precision)
    # On hardware, the stages go round several times, in blocks on every multiprocessor.
    image = (1, 1, tile.rows - 3, 8) if is_emulated else (9, 61, 59, 100)
    case = convolution(image, tile.columns - 4, (1, 5), pad=(0, 2, 0, 2), end="leak")
    monkeypatch.setattr(tiling, "choose", lambda *sizes: tiling.Tiling(tile, sizes[3]))
    plan = on_eighths(case, gpu, precision)
    plan.check(1e-6)
    assert launched(plan) == {("tiled_product", tile, warpgroups, False)}


@pytest.mark.parametrize("warpgroups", [False, True])
def test_activations_may_be_paired_beforehand(warpgroups, gpu, is_emulated, monkeypatch):
    use_warpgroups(warpgroups, gpu, monkeypatch)
    monkeypatch.setattr(algorithms, "_suits_pairing", lambda _: True)
    image = (1, 4, 5, 32) if is_emulated else (9, 61, 59, 96)
    plan = on_eighths(convolution(image, 40, 3, pad=1, groups=2, end="leak"), gpu, "bf16")
    plan.check(1e-6)
    assert plan.kernels == ["bf16_pairs", "implicit_gemm"]


@pytest.mark.parametrize("depth", [3, 20, 300])
def test_a_few_pixels_read_their_weights_as_bf16(depth, gpu):
    plan = on_eighths(convolution((1, 1, 2, depth), 5, 1, end="leak"), gpu, "bf16")
    plan.check(1e-6)
    assert ("dot_products", True) in launched(plan)


@pytest.mark.parametrize("share_steps", [1, 4, 11])
@pytest.mark.parametrize("precision", ["fp32", *ROUNDING])
def test_a_product_may_be_split_anywhere(share_steps, precision, gpu, monkeypatch):
    choice = tiling.Tiling(Tile(64, 32, precision), share_steps)
    monkeypatch.setattr(tiling, "choose", lambda *_: choice)
    case = convolution((1, 3, 3, 36), 10, 3, pad=1, end="residual")
    plan = on_eighths(case, gpu, precision)
    plan.check(1e-6)
    assert (("grid_stride", "sum_shares") in launched(plan)) == (share_steps < 11)


def test_a_product_is_split_only_to_fill_the_gpu():
    assert tiling.choose(50_000, 256, 1, 72, "tf32", 132) == (Tile(128, 128, "tf32"), 72)
    tile, share_steps = tiling.choose(64, 64, 1, 25_000, "fp32", 132)
    assert tile.rows == 64 and 100 < 25_000 / share_steps < 1000


@pytest.mark.parametrize("end", ["plain", "leak"])
def test_winograd_is_as_exact_as_its_patches_allow(end, gpu, monkeypatch):
    monkeypatch.setattr(algorithms, "_suits_winograd", lambda x: x.operands[1].shape[2] == 3)
    case = convolution((2, 6, 5, 6), 4, 3, pad=(1, 0, 2, 1), groups=2, end=end)
    plan = planned(case, gpu)
    plan.check(3e-6)
    assert {"winograd_inputs", "winograd_outputs"} < set(plan.kernels)


def test_winograd_serves_only_large_float32_convolutions(gpu):
    large, small = (convolution((1, side, side, 64), 64, 3, pad=1) for side in (28, 7))
    plans = planned(large, gpu), planned(large, gpu, "tf32"), planned(small, gpu)
    assert ["winograd_outputs" in plan.kernels for plan in plans] == [True, False, False]


def test_the_emulated_cases_reach_every_op_and_every_kernel(gpu):
    plans = [planned(case, gpu) for case in QUICK]
    assert {x.op for plan in plans for x in in_order(plan.outputs)} >= set(registry.values())
    reached = {call.value.op.name for plan in plans for call in plan.calls}
    tested_above = {"rounded_to_tf32", "bf16_pairs"}
    tested_above |= {f"winograd_{part}" for part in ("weights", "inputs", "outputs")}
    assert reached == {op.name for op in steps.kernels} - tested_above
    names = set().union(*map(launched, plans))
    assert {("depthwise_3x3", 1), ("depthwise_3x3", 2), ("grid_stride", "average_of_4")} < names


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 641, 2**16, 2**30 + 1, 2**31 - 1])
def test_division_by_multiplication_is_exact(divisor):
    edges = [0, 1, divisor - 1, divisor, (2**31 - 1) // divisor * divisor - 1, 2**31 - 1]
    assert [divide(n, Divisor.of(divisor)) for n in edges] == [divmod(n, divisor) for n in edges]


def test_a_region_outside_the_batch_is_refused(gpu):
    arrays = [np.ones((2, 4, 4, 3), np.float32), np.array([[2, 0, 0, 1, 1]], np.float32)]
    with pytest.raises(ShapeError, match="region"):
        Planned(
            lambda x, r: roi_pool(x, r, size=(2, 2), scale=1.0, position_sensitive=False),
            arrays,
            0,
            1,
            gpu,
        ).run()
