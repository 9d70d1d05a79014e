"""Text and images past their limits are refused before they take any memory."""

import os
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hybridnet as hn
from hybridnet import limits
from hybridnet.formats import schema
from hybridnet.formats.images import read_image
from hybridnet.formats.resize import resize_like_caffe
from tests.data.data_sets import net_of, source

SIDE = 2**14 + 1
CAPPED = f"""
import resource
from pathlib import Path
import numpy as np
import hybridnet as hn
from hybridnet.formats.image_list import find_images

net, Datum = hn.load("net.prototxt", "net.caffemodel", threads=1), hn.proto.caffe_pb2.Datum
array = np.broadcast_to(np.uint8(0), ({SIDE}, {SIDE}, 3))
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20),) * 2)
for call in (
    lambda: hn.Net("long.prototxt"),
    lambda: hn.get_solver("long.prototxt"),
    lambda: net.load_calibration("long.prototxt"),
    lambda: find_images(["long.txt"]),
    lambda: hn.Net("many.prototxt"),
    lambda: hn.compute_features(net, ["huge.png"]),
    lambda: hn.compute_features(net, [array]),
    lambda: hn.io.load_image("huge.png"),
    lambda: hn.io.datum_to_array(Datum(data=Path("huge.png").read_bytes(), encoded=True)),
    lambda: hn.io.datum_to_array(Datum(channels=3, height={SIDE}, width={SIDE})),
    lambda: hn.io.resize_image(array, (8, 8)),
    lambda: hn.io.resize_image(array[:8, :8], array.shape),
    lambda: hn.io.Transformer({{"data": (1, 3, 8, 8)}}).preprocess("data", array),
    lambda: hn.Net("resizing.prototxt").forward(),
):
    try:
        call()
        print("accepted")
    except hn.HybridnetError as error:
        print(error)
"""


def write_long(name, size):
    Path(name).write_text("# text\n" * 1000)
    os.truncate(name, size)


def write_png_claiming(name, side):
    Image.new("RGB", (1, 1)).save(name)
    content = bytearray(Path(name).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path(name).write_bytes(content)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on address space")
def test_past_a_limit_the_refusal_is_clear_under_a_memory_cap():
    write_long("long.prototxt", limits.TEXT_BYTES + 1)
    write_long("long.txt", limits.LIST_BYTES + 1)
    Path("many.prototxt").write_text("layer{}" * 5 * limits.LAYERS)
    write_png_claiming("huge.png", SIDE)
    layer = source("ImageData", f"new_height: {SIDE} new_width: {SIDE}", "crop_size: 4")
    Path("resizing.prototxt").write_text(layer)
    run = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    expected = [limits.TEXT_BYTES] * 3 + [limits.LIST_BYTES, limits.LAYERS]
    expected += [limits.IMAGE_PIXELS] * 9
    for line, limit in zip(run.stdout.splitlines(), expected, strict=True):
        assert f"over the limit of {limit:,}" in line


@pytest.mark.parametrize("kind", ["Data", "ImageData", "HDF5Data"])
def test_a_batch_too_large_for_memory_is_refused_before_it_is_read(kind):
    with pytest.raises(hn.ShapeError, match=r"'feed'.*(GiB|limit)"):
        net_of(source(kind, batch=2**32 - 1)).forward()


def test_a_list_that_is_one_endless_line_is_refused():
    Path("list.txt").write_text("photo " * 2**16)
    with pytest.raises(hn.ModelError, match=r"list\.txt:1: a line of a list must have under"):
        hn.finetune("list.txt", "out", hn.Net("net.prototxt"))


def test_text_cannot_nest_deeply_because_no_message_holds_itself():
    def depth(message):
        inner = {field.message_type for field in message.fields} - {None}
        return 1 + max(map(depth, inner), default=0)

    assert depth(schema.SolverParameter.DESCRIPTOR) < limits.NESTING
    Path("net.prototxt").write_text("layer { " * 10_000 + "}" * 10_000)
    with pytest.raises(hn.ModelError, match=r"net\.prototxt:1: a new layer starts inside"):
        hn.Net("net.prototxt")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [100, 599, None])
@pytest.mark.parametrize("options", [{}, {"progressive": True, "icc_profile": bytes(70_000)}])
@pytest.mark.parametrize("name", ["phone.jpg", "phone.png"])
def test_pillows_lower_limit_does_not_apply(name, options, limit, monkeypatch):
    Image.new("RGB", (30, 20)).save(name, **options)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert read_image(name).size == (30, 20)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_a_wide_strip_is_resized_in_little_memory():
    tracemalloc.start()
    resized = resize_like_caffe(np.full((1, 100_000, 3), 7, np.uint8), (64, 64))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (resized == 7).all() and peak < 2**20
