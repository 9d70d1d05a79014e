"""Each recorded case, forward and backward, on the CPU and on a GPU."""

import re
from pathlib import Path

import numpy as np
import pytest

import hybridnet as hn
from tests.conformance import check

pytestmark = pytest.mark.filterwarnings("ignore:The diff of")

PATHS = [
    x
    for kind in ("layers", "solvers")
    for x in sorted(Path(__file__).with_name(kind).glob("*.npz"))
]
# A minute each in the emulator, and no new kernel in them.
SLOW_TO_EMULATE = re.compile("net_(?!fusion)")


def problems_with(path):
    with np.load(path) as archive:
        case = dict(archive)
    return check.compare(case, check.run(hn, case, path.parent))


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_on_the_cpu(path):
    assert not problems_with(path)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_on_a_gpu(path, gpu, is_emulated):
    if is_emulated and SLOW_TO_EMULATE.match(path.stem):
        pytest.skip("runs only on a real GPU")
    hn.set_mode_gpu()
    assert not problems_with(path)
