"""What a model file names is neither run nor obeyed."""

import io
import sys
from pathlib import Path

import pytest

import caffe
import hybridnet as hn
from hybridnet.cli import main
from tests.jobs import tiny_models
from tests.layers.single import single
from tests.layers.test_user_layers import python
from tests.serving.scripts import small_net

LAYER = "import caffe\nclass It(caffe.Layer): pass\n"


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Writes modules, each of which prints its name when it is run."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def write(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(f"{name}.py").write_text(f"print(__name__)\n{text}")

    yield write
    for name in [x for x in sys.modules if x.split(".")[0] in ("m", "3d", "pkg", "other")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("module", "files"),
    [
        ("m", {"m": ""}),
        ("m", {"m": "import caffe\nclass It(dict): pass"}),
        ("m", {"m": "import caffe\ndef It(): pass\nclass Other(caffe.Layer): pass"}),
        ("m", {"m": "from caffe import Layer as It"}),
        ("m", {"m": "from other import Layer\nclass It(Layer): pass", "other": "class Layer: ..."}),
        ("m", {"m": "from other import *", "other": "from m import *"}),
        ("m", {"m": "class It(It): pass"}),
        ("m", {"m": LAYER + "class It: pass"}),
        ("m", {"m": LAYER + "def It(): pass"}),
        ("m", {"m": LAYER + "It = It()"}),
        ("m", {"m": "from other import *\nclass It: pass", "other": LAYER}),
        ("m", {"m": "from caffe import Layer\nclass Layer: pass\nclass It(Layer): pass"}),
        ("m", {"m": "class Layer: pass\nclass It(Layer): pass\nfrom caffe import Layer"}),
        ("m", {"m": "import caffe\nclass It(list[caffe.Layer]): pass"}),
        ("m", {"m": 'import caffe\nif __name__ == "__main__":\n class It(caffe.Layer): pass'}),
        ("m", {"m": "print 'Python 2'"}),
        ("pkg.__main__", {"pkg/__init__": "", "pkg/__main__": LAYER}),
        ("pkg.absent", {"pkg/__init__": ""}),
        ("pkg.m", {"pkg/__init__": "", "pkg/m": ""}),
        ("m.", {"m": LAYER}),
        ("this", {}),
    ],
)
def test_a_module_without_such_a_layer_is_never_run(module, files, modules, capsys):
    modules(files)
    with pytest.raises(hn.ModelError, match=r"cannot import|not a class derived"):
        single("Python", [1], text=python("It", module))
    assert not capsys.readouterr().out


def test_a_lazy_attribute_is_not_asked_for(modules, capsys):
    modules({"m": "def __getattr__(name):\n  if name == 'It': import other", "other": ""})
    __import__("m")
    with pytest.raises(hn.ModelError, match="not a class derived"):
        single("Python", [1], text=python("It", "m"))
    assert "other" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("module", "files"),
    [
        ("m", {"m": "from caffe import *\nclass A(Layer): pass\nclass B(A): pass\nIt = B"}),
        ("m", {"m": "try: import hybridnet as hn\nexcept: pass\nif 1:\n class It(hn.Layer): ..."}),
        ("m", {"m": "import abc, caffe\nclass It(caffe.Layer, abc.ABC): pass"}),
        ("m", {"m": "import pkg.a.b\nclass It(pkg.a.b.It): pass", "pkg/a/b": LAYER}),
        ("m", {"m": "import caffe\nA: type = caffe.Layer if caffe else dict\nclass It(A): pass"}),
        ("m", {"m": "from other import It\nclass It(It): pass\nIt: type", "other": LAYER}),
        ("m", {"m": "It = None\nfrom other import *\nIt = (lambda x: x)(It)", "other": LAYER}),
        ("3d", {"3d": LAYER}),
        ("pkg", {"pkg/__init__": "from .It import It", "pkg/It": LAYER}),
        ("pkg.m", {"pkg/__init__": "", "pkg/m": LAYER}),
        ("pkg.a.m", {"pkg/a/m": "from .. import b\nclass It(b.It): pass", "pkg/b": LAYER}),
        ("pkg", {"pkg/__init__": "from .m import It", "pkg/m": LAYER}),
    ],
)
def test_layers_are_found_however_they_derive(module, files, modules):
    modules(files)
    net = single("Python", [1], text=python("It", module))
    assert type(net.layers[-1]) is sys.modules[module].It


@pytest.mark.parametrize("line", ["import absent", "from os import absent", "import other"])
def test_a_layers_failing_import_is_reported(line, modules):
    modules({"m": LAYER + line, "other": "print 'absent'"})
    with pytest.raises(hn.ModelError, match=r"cannot import 'm': .*(absent|other\.py)"):
        single("Python", [1], text=python("It", "m"))


def test_a_class_made_at_run_time_needs_the_scripts_own_import(modules):
    modules({"m": "import caffe\nIt = type('It', (caffe.Layer,), {})"})
    with pytest.raises(hn.ModelError, match="import the module before"):
        single("Python", [1], text=python("It", "m"))
    __import__("m")
    single("Python", [1], text=python("It", "m"))


@pytest.mark.parametrize(
    "command",
    [
        "time net.prototxt",
        "info net.prototxt",
        "export net.prototxt --weights net.caffemodel",
        "test --model net.prototxt --weights net.caffemodel",
        "train --solver solver.prototxt",
        "extract_features net.caffemodel net.prototxt fc out 1 lmdb",
        *(
            f"{name} photos --model net.prototxt --weights net.caffemodel"
            for name in ("extract", "classify", "calibrate")
        ),
        "finetune . --model net.prototxt --weights net.caffemodel",
    ],
)
def test_each_command_asks_first(command, modules, tmp_path, capsys):
    modules({"m": LAYER})
    layer = f'layer {{ name: "it" type: "Python" bottom: "data" {python("It", "m")} }}'
    tiny_models.write_model(tmp_path, tiny_models.CLASSIFIER + layer)
    for folder in ("photos", "more"):
        tiny_models.write_photos(tmp_path / folder, 4)
    Path("solver.prototxt").write_text('net: "net.prototxt" base_lr: 1 lr_policy: "fixed"')
    assert main(command.split()) == 1
    assert "--allow-python-layers" in capsys.readouterr().err and "m" not in sys.modules


def test_built_in_layers_are_layers_as_in_pycaffe():
    class Own(caffe.Layer):
        pass

    assert all(isinstance(x, caffe.Layer) and not isinstance(x, Own) for x in small_net().layers)


def test_names_stay_text_in_logs_tables_and_errors(tmp_path, capsys):
    name = r"x\nI0101 00:00:00.0 1 a.py:1] forged\r\033[2J\342\200\256"
    model, solver = tmp_path / "net.prototxt", tmp_path / "solver.prototxt"
    model.write_text(f"""name: "{name}" layer {{ name: "{name}" type: "DummyData" top: "{name}"
                         dummy_data_param {{ shape {{ dim: 1 }} }} }}""")
    solver.write_text(f"""net: "{model}" base_lr: 1 lr_policy: "fixed" max_iter: 1 display: 1
                          snapshot_prefix: "{tmp_path}/{name}" """)
    for command in (["train", "--solver", solver], ["info", model], ["time", model]):
        assert main(list(map(str, command))) == 0
    model.write_text(f'layer {{ name: "{name}" type: "{name}" }}')
    assert main(["info", str(model)]) == 1
    lines = "".join(capsys.readouterr()).split("\n")
    assert sum("forged" in line for line in lines) > 5
    assert all(line.isprintable() and not line.startswith("I0101 00:00:00.0 ") for line in lines)


def test_without_standard_error_nothing_goes_to_standard_output(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        for stream in (closed := io.StringIO(), None):
            closed.close()
            patch.setattr(sys, "stderr", stream)
            hn.log("lost")
        assert main(["info", "absent.prototxt"]) == 1
        sys.stderr.close()
    assert not capsys.readouterr().out


def test_train_takes_no_calibration(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--solver", "solver.prototxt", "--calibration", "calibration.json"])
    assert "unrecognized arguments: --calibration" in capsys.readouterr().err
