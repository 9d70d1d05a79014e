"""The forward pass of each recorded case, on the CPU and on a GPU."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import hybridnet as hn
from tests.conformance import check

PATHS = sorted(Path(__file__).with_name("layers").glob("*.npz"))
# These need a layer or a mode that hybridnet lacks.
REFUSED = re.compile(
    "argmax|batchnorm_test_batch|batchnorm_train(?!_global)|batchreindex|bnll|conv_3d|deconv_3d|"
    "dummydata|elu|embed|ext_(interp|proposal|psroi|shuffle)|filter|im2col|legacy_(batchnorm|v0)|"
    "graph_(in_place_chain_train|propagate|random|two_losses)|loss_(?!softmax)|lstm|mvn|rnn|spp|"
    "net_(fusion_tapped|mobilenet|resnet)_train|parameter|pool_max_mask|threshold"
)
COVERED = [path for path in PATHS if not REFUSED.match(path.stem)]
# A minute each in the emulator, and no new kernel in them.
SLOW_TO_EMULATE = re.compile("net_(?!fusion)")


def problems_with(path):
    with np.load(path) as archive:
        case = {key: x for key, x in archive.items() if not key.startswith(("diff", "paramdiff"))}
    case["meta"] = np.array(json.dumps(check.read_meta(case) | {"backward": False}))
    return check.compare(case, check.run(hn, case, path.parent))


@pytest.mark.parametrize("path", COVERED, ids=lambda path: path.stem)
def test_on_the_cpu(path):
    assert not problems_with(path)


@pytest.mark.parametrize("path", COVERED, ids=lambda path: path.stem)
def test_on_a_gpu(path, gpu, is_emulated):
    if is_emulated and SLOW_TO_EMULATE.match(path.stem):
        pytest.skip("runs only on a real GPU")
    hn.set_mode_gpu()
    assert not problems_with(path)


@pytest.mark.parametrize("path", sorted({*PATHS} - {*COVERED}), ids=lambda path: path.stem)
def test_what_is_not_covered_is_refused(path):
    with pytest.raises(hn.ModelError):
        problems_with(path)
