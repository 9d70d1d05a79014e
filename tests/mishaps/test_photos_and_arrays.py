"""Pixels as people have them, through each call and command that takes them."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import hybridnet as hn
from hybridnet.cli import main
from tests.data.data_sets import net_of, source
from tests.jobs import tiny_models as tiny

FILES = "net.prototxt", "net.caffemodel"
MODEL = ["--model=net.prototxt", "--weights=net.caffemodel"]


@pytest.mark.parametrize(
    "convert",
    [np.float64, np.uint8, np.float16, np.asfortranarray, lambda x: x.astype(">f4"), list],
)
def test_an_array_of_another_type_or_order_is_cast(convert):
    net, x = hn.load(*FILES), np.float32(tiny.pictures(4)).transpose(0, 3, 1, 2).copy()
    expected, given = net.run(x)["prob"], convert(x)
    for result in (net.run(given), net.forward(data=given), net.forward_all(data=given)):
        np.testing.assert_array_equal(result["prob"], expected)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_classifier_reports_a_pixel_that_is_not_finite(value):
    image = np.ones((8, 8, 3))
    image[3, 3, 0] = value
    with pytest.raises(hn.ShapeError, match="NaN or infinity"):
        hn.Classifier(*FILES).predict([np.ones((8, 8, 3)), image], oversample=False)


@pytest.mark.parametrize(
    "words", [["classify", "in", *MODEL], ["convert_imageset", "in/", "photos.txt", "new"]]
)
def test_a_truncated_jpeg_is_named_skipped_and_signalled(words, capsys):
    Image.fromarray(tiny.pictures(1, (64, 64))[0]).save(path := Path("in/cut.jpg"))
    path.write_bytes(path.read_bytes()[:-500])
    Path("photos.txt").write_text("photo 0.png 0\ncut.jpg 1\n")
    assert main(words) == 3
    assert "in/cut.jpg: cannot be decoded: image file is truncated" in capsys.readouterr().err


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_whose_rest_is_zeros_is_truncated_unless_it_had_ended(progressive):
    path, net = Path("in/copied.jpg"), hn.load(*FILES)
    Image.fromarray(tiny.pictures(1, (64, 64))[0]).save(path, progressive=progressive)
    whole, expected = path.read_bytes(), hn.compute_features(net, [path], "fc")
    path.write_bytes(whole + bytes(5000))
    np.testing.assert_array_equal(hn.compute_features(net, [path], "fc"), expected)
    path.write_bytes(whole[:-500] + bytes(5000))
    with pytest.raises(hn.HybridnetError, match=r"copied\.jpg: .*truncated"):
        hn.compute_features(net, [path], "fc")


def test_a_data_layer_turns_a_photo_upright():
    exif, [pixels] = Image.Exif(), tiny.pictures(1, (6, 8))
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(pixels)).save("in/photo 0.png", exif=exif)
    data = net_of(source("ImageData")).forward()["data"]
    np.testing.assert_array_equal(data[0], pixels.transpose(2, 0, 1)[::-1])


def test_each_recipe_gives_the_features_of_its_tool_and_is_recorded():
    Image.fromarray(tiny.pictures(1, (30, 21))[0]).save("in/photo 0.png")
    layer = source("ImageData", "new_height: 8 new_width: 8", batch=1)
    classifier = hn.Classifier(*FILES, raw_scale=255, channel_swap=(2, 1, 0))
    expected = {
        "caffe": tiny.trained_net(Path(), layer + tiny.BODY).forward(["fc"])["fc"],
        "pycaffe": classifier.predict([hn.io.load_image("in/photo 0.png")], False, "fc"),
    }
    assert np.abs(expected["caffe"] - expected["pycaffe"]).max() > 0.1 * expected["caffe"].max()
    for recipe, features in expected.items():
        flags = [f"--interpolation={recipe}", "--layer=fc", "-o", recipe]
        assert main(["extract", "in/photo 0.png", *MODEL, *flags]) == 0
        tiny.assert_close(np.load(f"{recipe}.npy"), features)
        record = json.loads(Path(f"{recipe}.json").read_text())
        assert record["job"]["preprocessing"]["interpolation"] == recipe
