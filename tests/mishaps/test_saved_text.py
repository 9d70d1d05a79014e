"""Text files as Windows, editors and spreadsheets save them."""

import unicodedata
from pathlib import Path

import pytest

import hybridnet as hn
from hybridnet.cli import main
from hybridnet.finetuning.dataset import find_classes
from hybridnet.formats.hdf5_data import listed_files
from hybridnet.formats.image_list import read_class_names
from hybridnet.formats.labelled_list import LabelledList
from hybridnet.formats.prototxt import read_solver
from tests.jobs import tiny_models as tiny

SOLVER = '# Café\nnet: "net.prototxt"\nbase_lr: 0.01\nlr_policy: "fixed"\n'
READERS = {
    "solver": (SOLVER, read_solver),
    "HDF5 list": ("a.h5\nb c.h5\n", listed_files),
    "class names": ("café\ntench, Tinca tinca\n", read_class_names),
    "classes": ("in/photo 0.png café\nin/photo 1.png big dog\n", find_classes),
}


def saved(content, name="saved.txt"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


@pytest.mark.parametrize("kind", READERS)
def test_line_ends_marks_and_blanks_make_no_difference(kind):
    text, read = READERS[kind]
    expected = read(saved(text))
    for ending in ("\r\n", "\r", " \t\n", "\n\n"):
        assert read(saved(text.replace("\n", ending).encode("utf-8-sig"))) == expected
    assert read(saved(text.rstrip())) == expected
    with pytest.raises(hn.ModelError, match=r"saved\.txt: .*UTF-8"):
        read(saved(text.encode("utf-16")))


@pytest.mark.parametrize("line", ["{},{}", '"{}";"{}";;', "{}\t{}.0\t", "{} {:.18e}", "{} , {}"])
def test_a_spreadsheets_or_numpys_labels_are_read(line):
    rows = [("in/photo 0.png", 0), ("in/photo 1.png", 12)]
    listed = LabelledList(saved("\n".join(line.format(*row) for row in rows)), "")
    assert [(listed.file(i), label) for i, label in enumerate(listed.labels)] == rows


def test_a_spreadsheets_cells_lose_their_quotes():
    assert read_class_names(saved('"tench, Tinca"\n"7"" disc"\n')) == ["tench, Tinca", '7" disc']
    assert listed_files(saved('"b c.h5",\n,\n')) == [Path("b c.h5")]
    classes = find_classes(saved('in/photo 0.png,"tench, Tinca",\nin/photo 1.png,"7"" disc",'))
    assert list(classes) == ['7" disc', "tench, Tinca"]


def test_labels_that_look_alike_are_one_class():
    labels = ["big café", unicodedata.normalize("NFD", "big\xa0café"), "big  café", "dog"]
    text = "".join(f"in/photo {index}.png,{label}\n" for index, label in enumerate(labels))
    assert list(find_classes(saved(text))) == ["big café", "dog"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\nin/photo 0.png,0", "1: .*no header"),
        ("in/photo 0.png,0\nin/photo 1.png,1,checked", "2: .*(two columns|not a class number)"),
        ("in/photo 0.png 0\nin\\photo 1.png 1", "2: .*forward slashes"),
        ("in/photo 0.png 0\nin/cafe\u0301.png 1", "2: .*another Unicode form"),
    ],
)
def test_what_cannot_be_read_for_sure_is_explained(text, message):
    Path("in/caf\xe9.png").touch()
    if "\u0301" in text and Path("in/cafe\u0301.png").exists():
        pytest.skip("this file system takes either form")
    for read in (find_classes, lambda path: LabelledList(path, "").check_files()):
        with pytest.raises(hn.HybridnetError, match=f"saved.txt:{message}"):
            read(saved(text))


def test_a_windows_path_in_a_solver_is_explained(capsys):
    saved(SOLVER.replace("net.prototxt", r"models\train.prototxt"))
    assert main(["train", "-solver", "saved.txt"]) == 1
    assert "forward slashes" in capsys.readouterr().err


def test_only_a_comment_may_be_in_a_windows_code_page():
    text = SOLVER + 'snapshot_prefix: "#1 cafe"  # "Café\n'
    assert read_solver(saved(text.encode("cp1252"))) == read_solver(saved(text))
    with pytest.raises(hn.ModelError, match=r"saved\.txt:5: .*UTF-8"):
        read_solver(saved(text.replace("cafe", "café").encode("cp1252")))


def test_an_invisible_character_is_spelt_out():
    with pytest.raises(hn.ModelError, match=r"saved\.txt:3: .*invisible character U\+200B"):
        read_solver(saved(SOLVER.replace("base_lr", "\u200bbase_lr")))


@pytest.mark.parametrize("number", ["1e\u22122", "\u20131"])
def test_a_word_processors_minus_is_named(number):
    with pytest.raises(hn.ModelError, match=r"saved\.txt:3: a number has the dash U\+2"):
        read_solver(saved(SOLVER.replace("0.01", number)))


@pytest.mark.parametrize("kind", READERS)
def test_rich_text_is_named(kind):
    text, read = READERS[kind]
    with pytest.raises(hn.ModelError, match=r"saved\.txt: .*rich text"):
        read(saved("{\\rtf1\\ansi\n" + text + "}"))


@pytest.mark.parametrize("kind", ["HDF5 list", "class names", "classes"])
def test_lists_that_were_joined_keep_no_marks(kind):
    text, read = READERS[kind]
    joined = b"".join(line.encode("utf-8-sig") for line in text.splitlines(keepends=True))
    assert read(saved(joined)) == read(saved(text))


def test_class_names_stay_text_and_never_become_paths():
    names = ["../../up", "<html><script>", '"a', "b\x1b[2J"]
    photos = tiny.write_photos(Path("many"), 2 * len(names))
    saved("".join(f"{photo} {name}\n" for photo, name in zip(photos, names * 2, strict=True)))
    before = set(Path().rglob("*"))
    hn.finetune("saved.txt", "out", hn.load("net.prototxt", "net.caffemodel"), epochs=1)
    assert hn.load("out").class_names == ["../../up", "<html><script>", "a", "b\x1b[2J"]
    assert {path.parent for path in set(Path().rglob("*")) - before} == {Path(), Path("out")}
    saved('{"crop": 0}', "out/preprocessing.json")
    with pytest.raises(hn.ModelError, match=r"preprocessing\.json: crop must be"):
        hn.load("out")
