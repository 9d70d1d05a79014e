import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from hybridnet.formats import schema
from hybridnet.formats.wire import parse_in_place

WeightsFile = schema.message_class("weights.WeightsFile")
BLOBS = [{"data": [b"a" * 5000, b"b" * 8], "num": 3}, {"data": [b"c" * 4]}]
CONTENT = WeightsFile(
    v1_layers=[{"name": b"old", "blobs": BLOBS}],
    layers=[{"name": b"%d" % i, "blobs": BLOBS * (i % 70 == 1)} for i in range(80)],
).SerializeToString()
NEAR_FRAMING = [i for i in range(len(CONTENT)) if set(CONTENT[i - 2 : i + 2]) != set(b"a")]


def summary(file):
    return [
        (layer.name, [(blob.num, list(map(bytes, blob.data))) for blob in layer.blobs])
        for layer in (*file.v1_layers, *file.layers)
    ]


def test_arrays_are_views_of_the_file():
    file = parse_in_place(WeightsFile, memoryview(content := bytearray(CONTENT)))
    for layer in (file.v1_layers[0], file.layers[1]):
        view = layer.blobs[0].data[0]
        assert view.obj is content and np.frombuffer(view, np.float32).flags.aligned
    assert summary(file) == summary(WeightsFile.FromString(CONTENT))


@settings(max_examples=400)
@given(st.sampled_from(NEAR_FRAMING), st.binary(max_size=2), st.booleans())
def test_a_damaged_file_reads_as_protobuf_reads_it(place, damage, is_cut):
    content = CONTENT[:place] + damage + CONTENT[place + 1 :] * (not is_cut)
    try:
        expected = summary(WeightsFile.FromString(content))
    except DecodeError:
        with pytest.raises(DecodeError):
            parse_in_place(WeightsFile, memoryview(bytearray(content)))
    else:
        assert summary(parse_in_place(WeightsFile, memoryview(bytearray(content)))) == expected
