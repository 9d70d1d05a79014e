"""Fine-tuning a tiny model on photos whose class is their colour."""

import json
import os
import signal
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import hybridnet as hn
from hybridnet.cli import main
from hybridnet.finetuning.dataset import find_classes, split
from hybridnet.finetuning.trainer import marks
from hybridnet.solver import Solver
from tests.jobs.tiny_models import BODY, INPUT, SOFTMAX, trained_net, write_model

COLOURS = {"blue <b> & co": (30, 30, 220), "red": (220, 30, 30), '"grün"': (30, 220, 30)}
RECIPE = {"mean": 128, "scale": 0.02}
TRAINING_NET = f"""
layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: TEST }}
        transform_param {{ crop_size: 8 mean_value: 128 scale: 0.02 }}
        data_param {{ source: "gone" backend: LMDB batch_size: 4 }} }}
{BODY}
layer {{ name: "right" type: "Accuracy" bottom: "score" bottom: "label" top: "right" }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }}
"""
RESIDUAL_NET = f"""{INPUT}
layer {{ name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param {{ num_output: 8 kernel_size: 3 weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }}
layer {{ name: "bent" type: "TanH" bottom: "conv" top: "bent" }}
layer {{ name: "sum" type: "Eltwise" bottom: "conv" bottom: "bent" top: "sum" }}
layer {{ name: "drop" type: "Dropout" bottom: "sum" top: "sum" }}
layer {{ name: "maps" type: "Convolution" bottom: "sum" top: "maps"
        convolution_param {{ num_output: 7 kernel_size: 1 }} }}
layer {{ name: "relu" type: "ReLU" bottom: "maps" top: "maps" }}
layer {{ name: "score" type: "Pooling" bottom: "maps" top: "score"
        pooling_param {{ pool: AVE global_pooling: true }} }}
{SOFTMAX}
"""


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        Path("photos", name).mkdir(parents=True)
        for index in range(10):
            pixels = colour + rng.integers(-30, 30, (10, 12, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{name}/{index}.png")
    return sorted(Path("photos").glob("*/*.png"))


def finetune(*flags, source="photos"):
    model = "--model net.prototxt --weights net.caffemodel --mean 128 --scale 0.02 --threads 1"
    return main(["finetune", source, *model.split(), "--epochs=8", "--lr=0.003", *flags])


def record():
    return json.loads(Path("finetuned/training.json").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def assert_knows_colours(photos):
    net = hn.load("finetuned")
    guesses = hn.compute_features(net, photos, "prob").argmax(axis=1)
    assert [net.class_names[x] for x in guesses] == [photo.parent.name for photo in photos]


def before_step(monkeypatch, number, action):
    step = Solver.step

    def watched(solver, count):
        if solver.iter == number:
            action(solver)
        step(solver, count)

    monkeypatch.setattr(Solver, "step", watched)


def test_classify_takes_the_result_with_no_other_flags(photos, capsys):
    assert finetune() == 0
    capsys.readouterr()
    assert main(["classify", "photos", "--model", "finetuned", "--top", "1"]) == 0
    guesses = [line.split("%  ")[1] for line in capsys.readouterr().out.splitlines()[1::2]]
    assert guesses == [photo.parent.name for photo in photos]


def test_the_saved_model_scores_the_held_out_photos_as_its_best_epoch_did():
    np.save("mean.npy", np.random.default_rng(0).uniform(90, 160, (3, 9, 9)))
    assert finetune("--mean=mean.npy", "--channels=rgb", "--interpolation=bicubic") == 0
    Path("mean.npy").unlink()
    net, held_out = hn.load("finetuned"), record()["validation"]
    labels = np.array([net.class_names.index(Path(x).parent.name) for x in held_out])
    loss, accuracy = marks(hn.compute_features(net, held_out, "class_scores"), labels).mean(axis=0)
    best = record()["history"][int(record()["kept_epoch"]) - 1]
    assert loss == pytest.approx(best["validation_loss"], abs=1e-6)
    assert accuracy == pytest.approx(max(x["validation_accuracy"] for x in record()["history"]))


def test_an_epoch_that_spoils_the_weights_is_not_kept(photos, monkeypatch):
    def spoil(solver):
        solver.net.params["class_scores"][0].data[...] *= -1

    before_step(monkeypatch, 15, spoil)
    assert finetune() == 0
    assert record()["kept_epoch"] < 8
    assert_knows_colours(photos)


def test_a_training_definition_brings_its_preprocessing_and_is_left_as_it_was(tmp_path, photos):
    net = trained_net(tmp_path, TRAINING_NET)
    before = net.params["conv"][0].get()
    result = hn.finetune("photos", "finetuned", net, epochs=8, lr=0.003)
    assert_knows_colours(photos)
    assert result.net.recipe.record()["mean"] == [128]
    np.testing.assert_array_equal(net.params["conv"][0].get(), before)
    assert not np.array_equal(result.net.params["conv"][0].get(), before)


def test_a_convolution_head_is_replaced_and_batch_statistics_stay(photos):
    Path("residual.prototxt").write_text(RESIDUAL_NET)
    hn.set_random_seed(0)
    net = hn.Net("residual.prototxt", hn.TEST)
    for blob, value in zip(net.params["norm"], (0.5, 2, 1), strict=True):
        blob.data[...] = value
    tuned = hn.finetune("photos", "finetuned", net, epochs=8, lr=0.003, **RECIPE).net
    assert_knows_colours(photos)
    assert tuned.params["class_scores"][0].shape == (3, 8, 1, 1)
    assert [blob.get().mean() for blob in tuned.params["norm"]] == [0.5, 2, 1]


def test_it_runs_on_a_gpu(photos, gpu):
    Path("list.txt").write_text("".join(f"{x}\t{x.parent.name}\n" for x in photos[-12:-8]))
    assert finetune("--gpu=0", "--epochs=1", source="list.txt") == 0
    on_gpu = record()["history"][-1]
    assert finetune("--overwrite", "--epochs=1", source="list.txt") == 0
    assert on_gpu == pytest.approx(record()["history"][-1], abs=1e-3)


def test_a_result_can_be_tuned_again(photos):
    assert finetune("-o", "first") == 0
    assert main(["finetune", "photos", "--model=first", "--epochs=8", "--threads=1"]) == 0
    assert_knows_colours(photos)


def test_a_layer_that_works_in_place_on_the_input_is_kept(photos):
    scaling = 'layer { name: "input" type: "Power" bottom: "data" top: "data" }'
    Path("net.prototxt").write_text(INPUT + scaling + BODY + SOFTMAX)
    assert finetune() == 0
    assert "Power" in [layer.type for layer in hn.load("finetuned").layers]
    assert_knows_colours(photos)


@pytest.mark.parametrize(("output", "typed"), [("resnet18", "./resnet18"), ("a b", "'a b'")])
def test_the_printed_command_names_the_result(output, typed, capsys):
    assert finetune("-o", output, "--epochs=1") == 0
    assert f"--model {typed} PHOTO" in capsys.readouterr().out


def test_only_a_result_is_overwritten():
    Path("finetuned").mkdir()
    Path("finetuned/weights.caffemodel").write_bytes(b"mine")
    assert finetune("--overwrite") == 1
    assert contents("finetuned") == {"weights.caffemodel": b"mine"}


def test_the_working_folder_is_not_replaced(monkeypatch):
    net = hn.load("net.prototxt", "net.caffemodel")
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    with pytest.raises(hn.HybridnetError, match="working folder"):
        hn.finetune("../photos", ".", net)


def test_a_folder_for_results_is_no_class():
    for version in "12":
        assert finetune("-o", f"photos/models/{version}", "--epochs=1") == 0


def test_two_spellings_of_a_path_are_one_photo():
    Path("list.txt").write_text("photos/red/0.png red\n./photos/red/0.png blue\n")
    with pytest.raises(hn.HybridnetError, match="both 'red' and 'blue'"):
        find_classes(Path("list.txt"))


def test_the_seed_decides_the_result():
    for output, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        assert finetune("-o", output, "--seed", seed) == 0
    assert contents("a") == contents("b") != contents("c")


def test_the_split_holds_out_a_share_of_each_class():
    sizes = {"many": 50, "two": 2, "one": 1}
    classes = {name: [f"{name}{i}" for i in range(size)] for name, size in sizes.items()}
    training, validation = split(classes, 0.2, seed=0)
    assert [example.label for example in validation] == [0] * 10 + [1]
    assert len(training + validation) == len({x.photo for x in training + validation}) == 53


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["10", "2", "2.0"], {"2": 2, "10": 1}), (["sea lion", "7", "7"], {"7": 2, "sea lion": 1})],
)
def test_a_list_has_numbers_or_words_as_labels(photos, labels, expected):
    lines = [f"{photo}\t{label}\r\n\r\n" for photo, label in zip(photos[-3:], labels, strict=True)]
    Path("list.txt").write_text("".join(lines * 2))
    found = find_classes(Path("list.txt"))
    assert [(name, len(members)) for name, members in found.items()] == list(expected.items())


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("photos/red/gone.png b", "list.txt:2: there is no image"),
        ("photos/red/1.png", "list.txt:2: it has no label"),
        ("photos/red/0.png b", "is both 'a' and 'b'"),
        ("photos/red/1.png a", "needs two or more"),
        ("photos/red/1.png b", "none for validation"),
    ],
)
def test_a_bad_list_is_refused(line, complaint, capsys):
    Path("list.txt").write_text(f"photos/red/0.png a\n{line}\n")
    assert finetune(source="list.txt") == 1
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--output=net.prototxt/out", "net.prototxt/out: Not a directory"),
        ("--output=net.prototxt", "net.prototxt: Not a directory"),
        ("--output=photos", "no part of a result"),
        ("--validation=1", "between 0 and 1"),
        ("--lr=nan", "above 0"),
        ("--crop=6", "'fc'"),
    ],
)
def test_a_bad_flag_is_refused_before_step_one(flag, complaint, capsys, monkeypatch):
    before_step(monkeypatch, 0, lambda _: pytest.fail("training began"))
    assert finetune(flag, "--overwrite") == 1
    assert complaint in capsys.readouterr().err


def test_an_empty_class_is_refused(capsys):
    Path("photos/yellow").mkdir()
    assert finetune() == 1
    assert "'yellow' has no usable photo" in capsys.readouterr().err


def test_an_unreadable_photo_is_named_and_skipped(photos, capsys):
    Path("photos/red/cut.png").write_bytes(photos[0].read_bytes()[:80])
    assert finetune() == 3
    assert "skipped photos/red/cut.png" in capsys.readouterr().err
    assert_knows_colours(photos)


def test_a_result_is_replaced_only_on_request(capsys):
    assert finetune() == 0
    assert finetune("--seed=1") == 1
    assert "--overwrite" in capsys.readouterr().err
    assert finetune("--seed=1", "--overwrite") == 0
    assert record()["settings"]["seed"] == 1
    assert not list(Path().glob(".*"))


def test_nan_leaves_the_best_epoch_but_spares_an_earlier_result(photos, monkeypatch, capsys):
    before_step(monkeypatch, 13, lambda x: x.net.params["class_scores"][1].assign(np.nan))
    assert finetune() == 1
    assert "NaN or infinite in epoch 7" in capsys.readouterr().err
    assert_knows_colours(photos)
    earlier = contents("finetuned")
    assert finetune("--seed=1", "--overwrite") == 1
    assert contents("finetuned") == earlier


def test_ctrl_c_keeps_what_has_been_learnt(photos, monkeypatch):
    before_step(monkeypatch, 12, lambda _: os.kill(os.getpid(), signal.SIGINT))
    assert finetune() == 0
    assert record()["history"][-1]["number"] == 6.5
    assert_knows_colours(photos)


def test_the_plot_has_every_epoch_and_keeps_names_as_text():
    Path("photos").rename("<a> & b\uffff")
    assert finetune(source="<a> & b\uffff") == 0
    plot = ElementTree.parse("finetuned/training.svg")
    assert plot.find(".//{*}text").text == r"<a> & b\uffff"
    assert [len(x.get("points").split()) for x in plot.findall(".//{*}polyline")] == [8] * 4
