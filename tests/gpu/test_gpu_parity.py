import numpy as np
import pytest

from hybridnet.cuda import open_gpu, steps
from hybridnet.cuda.implicit_gemm import TILES
from hybridnet.cuda.language import Divisor, divide, kernel_names
from hybridnet.errors import ShapeError
from hybridnet.graph import in_order
from hybridnet.primitives import pooling, registry
from hybridnet.primitives.convolution import conv, linear
from tests.kernels.cases import CASES, TILE_CASES
from tests.planned import Planned

# Each operand is rounded to 11 or 8 bits.
ROUNDING = {"tf32": 2**-11, "bf16": 2**-8}
EMULATED_PRODUCTS = 600_000  # A second or two.


def planned(case, device, precision="fp32"):
    return Planned(case.function, case.arrays(), case.weights, 1, device, precision)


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
    arrays = [np.round(array * 8) / 8 for array in tile_case.arrays()]
    Planned(tile_case.function, arrays, tile_case.weights, 1, gpu, precision).check(1e-6)


@pytest.mark.parametrize("precision", ROUNDING)
def test_tensor_cores_round_their_operands_to_nearest(precision, gpu):
    x = np.linspace(1, 2, 64 * 16, dtype=np.float32).reshape(64, 16)
    identity = np.eye(16, dtype=np.float32)

    def product(a, b):
        return linear(a, b, None, None, None, low=-np.inf, high=np.inf)

    for operands, expected in (([x, identity], x), ([identity, x], x.T)):
        (got,) = Planned(product, operands, 1, 1, gpu, precision).run()
        assert ROUNDING[precision] / 2 < np.abs(got - expected).max() <= ROUNDING[precision]


@pytest.mark.parametrize("fills_the_gpu", [False, True])
def test_every_tile_is_used_at_some_size(fills_the_gpu, gpu):
    rows = 256 * open_gpu(gpu).multiprocessors - 9 if fills_the_gpu else 64
    used = set()
    for columns in (20, 64, 72):
        arrays = [np.random.default_rng(0).random((n, 20), np.float32) for n in (rows, columns)]
        for precision, tolerance in {"fp32": 1e-6, **ROUNDING}.items():
            plan = Planned(
                lambda a, b: linear(a, b, None, None, None, low=0, high=np.inf),
                *(arrays, 1, 1, gpu, precision),
            )
            plan.check(tolerance)
            used |= {kernel_names[x.kernel][1:3] for x in plan.plan._executable.launches}
    assert used == ({(64, 32), (64, 64)} if rows == 64 else set(TILES) - {(64, 64)})


def test_the_emulated_cases_reach_every_op_and_every_kernel(gpu):
    plans = [planned(case, gpu) for case in QUICK]
    assert {x.op for plan in plans for x in in_order(plan.outputs)} >= set(registry.values())
    reached = {call.value.op.name for plan in plans for call in plan.plan._calls}
    assert reached == {op.name for op in steps.kernels} - {"rounded_to_tf32"}
    launched = {kernel_names[x.kernel] for plan in plans for x in plan.plan._executable.launches}
    assert ("grid_stride", "sum_shares") in launched


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 641, 2**16, 2**30 + 1, 2**31 - 1])
def test_division_by_multiplication_is_exact(divisor):
    edges = [0, 1, divisor - 1, divisor, (2**31 - 1) // divisor * divisor - 1, 2**31 - 1]
    assert [divide(n, Divisor.of(divisor)) for n in edges] == [divmod(n, divisor) for n in edges]


def test_a_region_outside_the_batch_is_refused(gpu):
    arrays = [np.ones((2, 4, 4, 3), np.float32), np.array([[2, 0, 0, 1, 1]], np.float32)]
    with pytest.raises(ShapeError, match="region"):
        Planned(
            lambda x, r: pooling.roi_pool(x, r, size=(2, 2), scale=1.0), arrays, 0, 1, gpu
        ).run()
