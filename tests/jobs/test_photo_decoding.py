import numpy as np
import pytest
from PIL import ExifTags, Image

from hybridnet.errors import ImageError
from hybridnet.formats.images import image_from_array, read_image
from hybridnet.formats.resize import resize_like_caffe, resize_like_pycaffe

ROWS, COLUMNS = np.mgrid[:48, :64]
COLOUR = np.dstack([5 * ROWS, 4 * COLUMNS, 250 - 2 * (ROWS + COLUMNS)]).astype(np.uint8)
GREY = COLOUR[..., 0]


def decoded(path):
    return np.asarray(read_image(path), int)


@pytest.mark.parametrize(
    ("mode", "name", "options", "tolerance"),
    [
        ("RGB", "progressive.JPG", {"progressive": True, "quality": 95}, 2),
        ("CMYK", "print.jpg", {"quality": 95}, 2),
        ("CMYK", "print.tif", {}, 0),
        ("RGBA", "café.png", {}, 0),
        ("RGB", "web.webp", {"lossless": True}, 0),
        ("RGB", "really a png.jpg", {"format": "PNG"}, 0),
    ],
)
def test_colour_photos_keep_their_colours(tmp_path, mode, name, options, tolerance):
    Image.fromarray(COLOUR).convert(mode).save(tmp_path / name, **options)
    assert np.abs(decoded(tmp_path / name) - COLOUR).mean() <= tolerance


def test_palette_with_transparency_gives_colours_not_indices(tmp_path, recwarn):
    image = Image.fromarray(COLOUR).quantize(256)
    image.save(tmp_path / "icon.png", transparency=bytes(range(256)))
    assert np.abs(decoded(tmp_path / "icon.png") - COLOUR).mean() < 5
    assert not recwarn


@pytest.mark.parametrize("name", ["deep.png", "deep.tif", "deep.pgm"])
def test_sixteen_bit_grey_is_scaled_not_clipped(tmp_path, name):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / name)
    np.testing.assert_array_equal(decoded(tmp_path / name), GREY)


@pytest.mark.parametrize("name", ["phone.jpg", "phone.png", "phone.tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone(tmp_path, name, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.rot90(COLOUR, turns)).save(tmp_path / name, exif=exif)
    assert np.abs(decoded(tmp_path / name) - COLOUR).mean() < 3


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png", "cut.bmp", "cut.webp"])
@pytest.mark.parametrize("share", [0, 0.02, 0.8])
def test_truncated_photo_is_refused_by_name(tmp_path, name, share):
    path = tmp_path / name
    Image.fromarray(COLOUR).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ImageError, match=name):
        read_image(path)


def test_floating_point_photo_is_refused(tmp_path):
    Image.fromarray(GREY / np.float32(255)).save(tmp_path / "depth.tif")
    with pytest.raises(ImageError, match=r"depth\.tif.*floating-point"):
        read_image(tmp_path / "depth.tif")


def test_reduced_decoding_keeps_the_needed_side(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "big.jpg")
    assert read_image(tmp_path / "big.jpg", needed_side=13).size == (32, 24)
    Image.fromarray(COLOUR[:47]).save(tmp_path / "odd.jpg")
    assert read_image(tmp_path / "odd.jpg", needed_side=13).size == (64, 47)


@pytest.mark.parametrize(
    "pixels",
    [COLOUR / 255, COLOUR.transpose(2, 0, 1), COLOUR[..., :1], COLOUR[None], GREY[0], GREY[:0]],
)
def test_other_arrays_are_refused(pixels):
    with pytest.raises(ImageError, match=r"uint8 of shape \(H, W, 3\)"):
        image_from_array(pixels, "image 0")


def test_caffe_resize_samples_without_smoothing():
    stripes = np.array([0, 90, 0, 0, 30, 0], np.uint8).reshape(1, 6, 1)
    assert resize_like_caffe(stripes, (1, 2)).ravel().tolist() == [90, 30]
    assert resize_like_caffe(stripes[:, :2], (1, 4)).ravel().tolist() == [0, 23, 68, 90]


@pytest.mark.parametrize("size", [(7, 31), (100, 9), (48, 64)])
def test_pycaffe_resize_matches_scikit_image(size):
    transform = pytest.importorskip("skimage.transform")
    noise = np.random.default_rng(0).integers(0, 256, COLOUR.shape, np.uint8)
    expected = 255 * transform.resize(noise / 255, size, order=1)
    np.testing.assert_allclose(resize_like_pycaffe(noise, size), expected, atol=1e-3)
