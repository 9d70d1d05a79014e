import functools

import pytest

import hybridnet as hn
from hybridnet.device import instruction_sets
from tests.zoo_cases import CASES, TOLERANCE, ZOO, open_case, relative_error

pytestmark = pytest.mark.skipif(not CASES, reason="the model zoo is not beside the repository")
trained = functools.lru_cache(1)(open_case)  # Seeding weights takes longer than running them.


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", CASES, scope="module")
def test_a_published_model_matches_its_reference(name, threads, build):
    source, inputs, expected = trained(name)
    net = hn.Net(ZOO / name / "deploy.prototxt", hn.TEST, threads=threads)
    net.share_with(source)
    # Each way to run a net meets each build, and each number of threads.
    if (instruction_sets().index(build) + threads) % 2:
        results = net.run(inputs, list(expected))
    else:
        for blob, values in inputs.items():
            net.blobs[blob].reshape(*values.shape)
            net.blobs[blob].data[...] = values
        net.reshape()
        net.forward()
        results = {blob: net.blobs[blob].data for blob in expected}
    for blob, reference in expected.items():
        assert relative_error(results[blob], reference) <= TOLERANCE, blob
