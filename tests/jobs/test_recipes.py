import numpy as np
import pytest
from PIL import Image
from tiny_models import INPUT, pictures

from hybridnet.errors import HybridnetError, ImageError, ModelError
from hybridnet.formats import schema
from hybridnet.formats.resize import resize_like_caffe, resize_like_pycaffe
from hybridnet.net import Net
from hybridnet.preprocess import recipe_for

PICTURE = pictures(1, (13, 16))[0]
BGR = PICTURE[..., ::-1].transpose(2, 0, 1).astype(np.float32)
MEAN = np.random.default_rng(2).uniform(0, 255, BGR.shape).astype(np.float32)


def source(kind, transform, extra=""):
    param = {"Data": "data", "ImageData": "image_data", "MemoryData": "memory_data"}[kind]
    return f"""layer {{ name: "in" type: "{kind}" top: "data" top: "label"
                        transform_param {{ {transform} }}
                        {param}_param {{ batch_size: 2 {extra} }} }}"""


@pytest.fixture
def prepare(tmp_path):
    blob = schema.BlobProto(num=1, channels=3, height=13, width=16, data=MEAN.ravel())
    (tmp_path / "mean.binaryproto").write_bytes(blob.SerializeToString())

    def prepare(text, picture=PICTURE, **changes):
        (tmp_path / "net.prototxt").write_text(text)
        recipe = recipe_for(Net(tmp_path / "net.prototxt", schema.TEST), "data", **changes)
        return recipe.apply(Image.fromarray(picture))

    return prepare


def planes(pixels):
    return pixels[..., ::-1].transpose(2, 0, 1)


def test_mean_image_is_cropped_like_the_photo_and_scale_follows(prepare):
    text = source("Data", 'crop_size: 8 mean_file: "mean.binaryproto" scale: 0.5')
    np.testing.assert_array_equal(prepare(text), (BGR - MEAN)[:, 2:10, 4:12] * 0.5)


def test_image_data_resizes_then_crops(prepare):
    text = source("ImageData", "crop_size: 4 mean_value: [1, 2, 3]", "new_height: 7 new_width: 5")
    expected = planes(resize_like_caffe(PICTURE, (7, 5))[1:5, :4] - [3, 2, 1])
    np.testing.assert_array_equal(prepare(text), expected)


def test_image_data_without_a_size_only_crops(prepare):
    np.testing.assert_array_equal(prepare(source("ImageData", "crop_size: 4")), BGR[:, 4:8, 6:10])
    with pytest.raises(ImageError, match="smaller than the crop"):
        prepare(source("ImageData", "crop_size: 14"))


def test_database_of_unknown_size_shrinks_only_large_photos(prepare):
    text = source("Data", "crop_size: 7")
    np.testing.assert_array_equal(prepare(text), BGR[:, 3:10, 4:11])
    large = pictures(1, (80, 110))[0]
    expected = planes(resize_like_caffe(large, (8, 11))[:7, 2:9])
    np.testing.assert_array_equal(prepare(text, large), expected)


def test_grey_memory_data(prepare):
    text = source("MemoryData", "mean_value: 100", "channels: 1 height: 13 width: 16")
    np.testing.assert_allclose(prepare(text), [PICTURE @ [0.299, 0.587, 0.114] - 100], atol=0.51)


def test_caller_replaces_parts_of_the_recipe(prepare, tmp_path):
    resized = resize_like_pycaffe(PICTURE, (10, 10))[1:9, 1:9]
    changes = {"resize": (10, 10), "interpolation": "pycaffe", "channels": "rgb"}
    actual = prepare(INPUT, **changes, mean=[1, 2, 3], scale=2)
    np.testing.assert_allclose(actual, 2 * (resized - [1, 2, 3]).transpose(2, 0, 1), atol=1e-4)
    np.save(tmp_path / "mean.npy", MEAN)
    actual = prepare(INPUT, mean=tmp_path / "mean.npy")
    np.testing.assert_array_equal(actual, (BGR - MEAN)[:, 2:10, 4:12])


def test_missing_mean_file_is_an_error_until_a_mean_is_given(prepare):
    text = source("Data", 'crop_size: 8 mean_file: "gone.binaryproto"')
    with pytest.raises(ModelError, match=r"gone\.binaryproto"):
        prepare(text)
    np.testing.assert_array_equal(prepare(text, mean=5), BGR[:, 2:10, 4:12] - 5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mean": [1, 2]}, "mean has 2 channels"),
        ({"mean": np.zeros((3, 4, 4))}, "smaller than the crop"),
        ({"scale": float("nan")}, "not finite"),
        ({"resize": 6}, "does not fit"),
        ({"resize": "big"}, "whole numbers"),
        ({"crop": (0, 4)}, "positive"),
        ({"crop": 100_000}, "pixels"),
        ({"channels": "gray"}, "takes 3 channel"),
        ({"interpolation": "nearest"}, "one of caffe"),
    ],
)
def test_impossible_recipe_is_refused(prepare, changes, message):
    with pytest.raises(HybridnetError, match=message):
        prepare(INPUT, **changes)
