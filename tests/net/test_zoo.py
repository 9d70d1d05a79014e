import functools

import pytest

import hybridnet as hn
from tests.zoo_cases import CASES, TOLERANCE, ZOO, open_case, relative_error

pytestmark = pytest.mark.skipif(not CASES, reason="the model zoo is not beside the repository")
trained = functools.lru_cache(1)(open_case)  # Seeding weights takes longer than running them.


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", CASES, scope="module")
def test_a_published_model_matches_its_reference(name, threads, build):
    source, inputs, expected = trained(name)
    net = hn.Net(ZOO / name / "deploy.prototxt", hn.TEST, threads=threads)
    for layer, blobs in net.params.items():
        for blob, original in zip(blobs, source.params[layer], strict=True):
            blob.set(original.get())
    for blob, values in inputs.items():
        net.blobs[blob].reshape(*values.shape)
        net.blobs[blob].data[...] = values
    net.reshape()
    net.forward()
    fresh = net.run(inputs, list(expected))
    for blob, reference in expected.items():
        assert relative_error(net.blobs[blob].data, reference) <= TOLERANCE, blob
        assert relative_error(fresh[blob], reference) <= TOLERANCE, blob
