import functools
import io
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import caffe
from caffe.proto import caffe_pb2

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
IMAGE = np.float32(PIXELS / 255)


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def png(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", **options)
    file.seek(0)
    return file


def test_photos_load_as_rgb_fractions(photo):
    assert_array_equal(caffe.io.load_image(photo), IMAGE, strict=True)
    assert_array_equal(caffe.io.load_image(png(PIXELS[..., [0, 1, 2, 0]])), IMAGE)
    assert_array_equal(caffe.io.load_image(png(PIXELS[..., 0])), IMAGE[..., [0, 0, 0]])
    grey = IMAGE @ [[0.2125], [0.7154], [0.0721]]
    assert_allclose(caffe.io.load_image(str(photo), color=False), grey, rtol=1e-6)


def test_sixteen_bits_are_kept_and_exif_is_not_applied():
    exif = Image.Exif()
    exif[0x0112] = 6  # A quarter turn.
    loaded = caffe.io.load_image(png(np.uint16([[1, 65535]]), exif=exif), False)
    assert_array_equal(loaded, np.float32([[[1 / 65535], [1]]]), strict=True)


def test_a_photo_loads_from_a_url(photo, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=photo.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        loaded = caffe.io.load_image(f"http://127.0.0.1:{server.server_port}/photo.png")
    assert_array_equal(loaded, IMAGE)


@pytest.mark.parametrize("caught", [OSError, ValueError, caffe.ImageError])
def test_a_damaged_photo_raises_what_scripts_catch(photo, caught):
    photo.write_bytes(photo.read_bytes()[:60])
    with pytest.raises(caught, match=r"photo\.png"):
        caffe.io.load_image(photo)


# Recorded from Caffe 1.0: the first channel of RAMP resized to 2 x 4.
RAMP = (np.arange(15, dtype=np.float32).reshape(5, 3, 1) ** 2) % 11
RECORDED = {
    (1, 1): [5.0542, 4.3181, 3.9639, 4.2278, 2.9479, 2.7627, 3.2349, 4.0498],
    (3, 1): [5.0542, 4.3181, 3.9639, 4.2278, 2.9479, 2.7627, 3.2349, 4.0498],
    (3, 0): [5.6414, 4.0644, 4.0644, 4.4873, 3.2004, 2.5922, 2.5922, 3.984],
    (3, 3): [5.2999, 4.3727, 3.8503, 4.2043, 2.8997, 2.5603, 3.1095, 4.0513],
    (3, 5): [5.2095, 4.3094, 3.6665, 4.0704, 2.9035, 2.5069, 3.1684, 4.0757],
    (4, 1): [0.0, 0.6667, 2.0, 4.0, 1.0, 3.0, 5.6667, 9.0],
    (2, 3): [-0.0, 0.2963, 2.2222, 4.0, 1.0, 2.3333, 6.1852, 9.0],
}


@pytest.mark.parametrize(("channels", "order"), RECORDED)
def test_resizing_matches_caffe(channels, order):
    resized = caffe.io.resize_image(RAMP.repeat(channels, axis=2), (2, 4), order)
    assert resized.dtype == np.float32
    assert_allclose(resized[..., 0].ravel(), RECORDED[channels, order], atol=1e-4)


def test_resizing_takes_a_plane_and_a_whole_shape():
    resized = caffe.io.resize_image(IMAGE[..., 0], (8.0, 3.0, 3))
    assert_array_equal(resized, caffe.io.resize_image(IMAGE, (8, 3))[..., 0])


def test_oversampling_gives_corners_centre_and_mirrors():
    crops = caffe.io.oversample([np.arange(20).reshape(4, 5, 1)] * 2, (1, 2))
    assert crops.shape == (20, 1, 2, 1)
    assert crops[10:, 0, 0, 0].tolist() == [0, 3, 15, 18, 6, 1, 4, 16, 19, 7]


@pytest.fixture
def transformer():
    transformer = caffe.io.Transformer({"data": (1, 3, 4, 6)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_raw_scale("data", 255)
    return transformer


def test_the_transformers_steps_run_in_order_and_undo(transformer):
    transformer.set_input_scale("data", 0.5)
    transformer.set_mean("data", [1, 2, 3])
    transformer.set_channel_swap("data", (1, 2, 0))
    prepared = transformer.preprocess("data", IMAGE)
    assert_allclose(
        prepared.transpose(1, 2, 0), (PIXELS[..., [1, 2, 0]] - [1, 2, 3]) / 2, atol=1e-4
    )
    assert_allclose(transformer.deprocess("data", prepared[None]), IMAGE, atol=1e-6)


def test_preprocessing_leaves_the_callers_image_alone(transformer):
    image = IMAGE.copy()
    transformer.preprocess("data", image)
    assert_array_equal(image, IMAGE)


def test_images_and_means_are_resized_to_the_input(transformer):
    large = caffe.io.resize_image(IMAGE, (9, 9))
    transformer.set_mean("data", 255 * large.transpose(2, 0, 1)[None])
    assert_allclose(transformer.preprocess("data", large), np.zeros((3, 4, 6)), atol=1e-4)


@pytest.mark.parametrize(
    ("method", "value", "cause"),
    [
        ("set_mean", [1, 2], r"mean of shape \(2,\)"),
        ("set_mean", IMAGE, r"mean of shape \(4, 6, 3\)"),
        ("set_transpose", (0, 1), "order of the 3 axes"),
        ("set_channel_swap", (0, 1, 3), "order of the 3 channel"),
        ("preprocess", IMAGE[..., :1], r"has become \(1, 4, 6\)"),
        ("preprocess", IMAGE[None], r"not \(1, 4, 6, 3\)"),
    ],
)
def test_what_does_not_fit_the_input_is_refused(transformer, method, value, cause):
    transformer.set_mean("data", [1, 2, 3])
    with pytest.raises(caffe.ShapeError, match=cause):
        getattr(transformer, method)("data", value)
    with pytest.raises(caffe.UnknownNameError, match="Did you mean 'data'"):
        getattr(transformer, method)("dta", value)


@pytest.mark.parametrize("shape", [(), (3,), (2, 0), (1, 2, 3, 1, 2)])
def test_blobs_round_trip(shape):
    array = np.arange(np.prod(shape), dtype=np.float64).reshape(shape)
    blob = caffe.io.array_to_blobproto(array, -array)
    assert_array_equal(caffe.io.blobproto_to_array(blob), array, strict=True)
    assert_array_equal(caffe.io.blobproto_to_array(blob, return_diff=True), -array)
    packed = caffe.io.arraylist_to_blobprotovector_str([array, array + 1])
    assert_array_equal(caffe.io.blobprotovector_str_to_arraylist(packed), [array, array + 1])


def test_an_old_blob_has_four_axes_and_must_fill_them():
    blob = caffe_pb2.BlobProto(num=1, channels=1, height=1, width=2, double_data=[0.1, 0.2])
    assert caffe.io.blobproto_to_array(blob).tolist() == [[[[0.1, 0.2]]]]
    with pytest.raises(caffe.ShapeError, match=r"diff has 0 values.*\(1, 1, 1, 2\)"):
        caffe.io.blobproto_to_array(blob, return_diff=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_datums_round_trip(dtype):
    planes = PIXELS.transpose(2, 0, 1).astype(dtype)
    datum = caffe.io.array_to_datum(planes, np.int64(7))
    assert (datum.label, bool(datum.data)) == (7, dtype == np.uint8)
    array = caffe.io.datum_to_array(datum)
    assert_array_equal(array, planes, strict=True)
    assert array.flags.writeable


def test_an_encoded_datum_is_decoded_to_bgr():
    datum = caffe_pb2.Datum(data=png(PIXELS).read(), encoded=True)
    assert_array_equal(caffe.io.datum_to_array(datum), PIXELS.transpose(2, 0, 1)[::-1])
