import functools
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tiny_models import assert_close, write_model

from hybridnet.cli import main
from hybridnet.errors import ModelError
from hybridnet.features import compute_features
from hybridnet.formats import schema
from hybridnet.net import Net
from hybridnet.zoo import hub, load
from hybridnet.zoo.builder import Builder

CAT = Path(__file__).parents[3] / "shared/zoo/images/cat.jpg"


@functools.cache
def why_unavailable(repository):
    try:
        hub.fetch(repository, "model.safetensors")
    except ModelError as error:
        return str(error)
    return None


def require(name):
    # One failed download stands for all, so that an offline run waits only once.
    for model in (hub.MODELS["resnet18"], hub.MODELS[name]):
        if reason := why_unavailable(model.repository):
            pytest.skip(reason)


@pytest.fixture
def cat():
    if not CAT.exists():
        pytest.skip("the sample photos are not beside the checkout")
    return CAT


@pytest.mark.parametrize("name", hub.MODELS)
def test_logits_match_pytorch(name):
    torch = pytest.importorskip("torch")
    require(name)
    import torch_reference
    from safetensors.torch import load_file

    net = load(name)
    x = np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)
    reference = torch_reference.mobilenet_v2 if name == "mobilenetv2" else torch_reference.resnet
    pooled, logits = reference(load_file(net.weights_paths[0]), torch.from_numpy(x))
    blobs = net.run(x, outputs=["pool5", "logits"])
    assert_close(blobs["logits"], logits.numpy())
    assert_close(blobs["pool5"][:, :, 0, 0], pooled.numpy())


@pytest.mark.parametrize("name", hub.MODELS)
def test_recipe_is_that_of_the_model_card(name):
    require(name)
    config = hub.fetch(hub.MODELS[name].repository, "config.json")
    card = json.loads(config.read_text())["pretrained_cfg"]
    recipe = load(name).recipe
    assert list(recipe.shape) == card["input_size"]
    assert recipe.resize == int(224 / card["crop_pct"])
    assert recipe.interpolation == card["interpolation"]
    white = recipe.apply(Image.new("RGB", (300, 300), "white"))[:, 0, 0]
    np.testing.assert_allclose(white, (1 - np.array(card["mean"])) / card["std"], rtol=1e-5)


def test_default_model_calls_the_cat_a_cat(cat, capsys):
    require("resnet50")
    assert main(["classify", str(cat), "--top", "1"]) == 0
    assert " cat" in capsys.readouterr().out.splitlines()[1]


def test_reduced_jpeg_decoding_barely_moves_features(cat, tmp_path):
    require("resnet18")
    Image.open(cat).resize((4032, 3024)).save(tmp_path / "camera.jpg", quality=90)
    photos = [tmp_path / "camera.jpg", np.asarray(Image.open(tmp_path / "camera.jpg"))]
    reduced, full = compute_features(load("resnet18"), photos, interpolation="draft")
    assert (reduced != full).any()
    np.testing.assert_array_equal(*compute_features(load("resnet18"), photos))
    assert reduced @ full / np.linalg.norm(reduced) / np.linalg.norm(full) > 0.999


@pytest.mark.parametrize(
    "name", ["MobileNet_v2", "mobilenetv2_100", "timm/mobilenetv2_100.ra_in1k"]
)
def test_usual_spellings_find_the_model(name):
    assert hub.find_model(name) is hub.MODELS["mobilenetv2"]


def test_unknown_model_lists_the_known_ones():
    with pytest.raises(FileNotFoundError, match=r"resnet50, resnet18.*resnet51"):
        load("resnet51")


def test_prototxt_needs_weights_and_weights_need_a_prototxt(tmp_path):
    model, weights = write_model(tmp_path)
    with pytest.raises(ModelError, match="needs a weights file"):
        load(model)
    with pytest.raises(ModelError, match="needs its prototxt"):
        load("resnet50", weights)


@pytest.mark.parametrize("damage", ["truncated", "wrong shape", "missing tensor"])
def test_damaged_checkpoint_is_named(tmp_path, damage):
    from safetensors.numpy import save

    builder = Builder("head")
    builder.classifier(builder.input((1, 4, 2, 2)), "fc", 3)
    good = {"fc.weight": np.ones((3, 4), np.float32), "fc.bias": np.ones(3, np.float32)}
    contents = {
        "truncated": save(good)[:-8],
        "wrong shape": save(good | {"fc.bias": np.ones(5, np.float32)}),
        "missing tensor": save({"fc.bias": good["fc.bias"]}),
    }
    path = tmp_path / "model.safetensors"
    path.write_bytes(contents[damage])
    with pytest.raises(ModelError, match=r"model\.safetensors is damaged"):
        hub.fill_from_checkpoint(Net(builder.definition, schema.TEST), builder.keys, path)
