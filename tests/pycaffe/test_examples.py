"""The programs in examples/, on the hub's ResNet-18 and on small models given as arguments."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe
from caffe import layers
from hybridnet.zoo import hub
from tests.jobs.tiny_models import expected_blobs, write_model, write_photos

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(tmp_path):
    def run(name, *arguments):
        command = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
        search_path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
        environment = os.environ | {"PYTHONPATH": search_path}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


@pytest.fixture(scope="module")
def resnet18():
    pytest.importorskip("skimage")
    try:
        hub.fetch(hub.MODELS["resnet18"].repository, "model.safetensors")
    except caffe.ModelError as error:
        pytest.skip(str(error))


def picture(folder, name):
    return np.asarray(Image.open(folder / "demo-output" / name))


def test_classify_sees_a_cat(run, resnet18):
    assert run("classify")[0].endswith(("cat", "tabby"))


def test_classify_takes_a_users_files(run, tmp_path):
    (model, weights), [photo] = write_model(tmp_path), write_photos(tmp_path / "photos", 1)
    lines = run("classify", photo, "--model", model, "--weights", weights, "--mean", *"000")
    [scores] = expected_blobs([np.asarray(Image.open(photo))])["score"]
    assert lines[0].endswith(f"class {scores.argmax()}")


def test_surgery_keeps_the_answers_and_gives_a_map(run, resnet18, tmp_path):
    rows = run("surgery")
    assert len(rows) == 5
    assert "espresso" in rows[2]
    x = np.random.default_rng(0).normal(0, 50, (1, 3, 224, 224))
    stems = (tmp_path / "demo-output" / name for name in ("resnet18", "convolutional"))
    before, after = (caffe.load(f"{s}.prototxt", f"{s}.caffemodel").run(x)["prob"] for s in stems)
    np.testing.assert_allclose(after[:, :, 0, 0], before, atol=1e-4 * before.max())


def test_saliency_draws_the_photo_and_its_gradient(run, resnet18, tmp_path):
    run("saliency")
    photo, heat = np.hsplit(picture(tmp_path, "saliency.png"), 2)
    assert photo.shape == (224, 224, 3)
    assert heat[56:168, 56:168].mean() > heat.mean() > 0  # The cat's face is in the middle.


def test_the_python_layer_fits_the_line(run):
    assert run("python_layer") == ["y = 2.0 x + 1.0"]


def test_detect_finds_the_coffee_with_a_classifier(run, resnet18, tmp_path):
    assert run("detect")[0].startswith("espresso")
    assert (picture(tmp_path, "detections.png") == (0, 255, 0)).all(axis=2).any()


def test_detect_draws_an_ssds_box(run, tmp_path):
    """The SSD has one prior, in the middle, and sees an object there if the photo is bright."""
    n = caffe.NetSpec()
    n.data = layers.Input(shape={"dim": [1, 3, 8, 8]})
    n.mean = layers.Pooling(n.data, pool="AVE", global_pooling=True)
    n.offsets = layers.InnerProduct(n.mean, num_output=4)
    n.scores = layers.InnerProduct(n.mean, num_output=2)
    priors = layers.PriorBox(n.mean, n.data, min_size=4)
    n.found = layers.DetectionOutput(n.offsets, layers.Softmax(n.scores), priors, num_classes=2)
    model, weights, photo = (tmp_path / name for name in ("ssd.txt", "ssd.caffemodel", "white.png"))
    model.write_text(str(n.to_proto()))
    net = caffe.Net(model, caffe.TEST)
    net.params["scores"][0].data[1] = 1
    net.save(weights)
    Image.new("RGB", (200, 100), "white").save(photo)
    lines = run("detect", photo, "--model", model, "--weights", weights)
    assert lines[:-1] == ["class 1 100% at [50, 25, 150, 75]"]
    assert picture(tmp_path, "detections.png")[75, 150].tolist() == [0, 255, 0]
