import re
import subprocess
import sys
import time

import pytest

import caffe
import hybridnet as hn


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_both_packages_have_the_same_objects():
    assert {"Net", "NetSpec", "Classifier", "io", "params"} < set(hn.__all__)
    assert [name for name in hn.__all__ if getattr(caffe, name) is not getattr(hn, name)] == []
    assert caffe._caffe.Net is caffe.pycaffe.Net is hn.Net


@pytest.mark.parametrize(
    "script",
    [
        "import caffe.proto.caffe_pb2 as pb; print(pb.TEST)",
        "from caffe.proto.caffe_pb2 import *; print(Datum(label=TEST).label)",
        "from caffe._caffe import TEST; from caffe.coord_map import crop; import caffe.draw, "
        "caffe.io, caffe.net_spec, caffe.pycaffe; print(caffe.io.caffe_pb2.Phase.Value('TEST'))",
        "from hybridnet.proto import caffe_pb2; from hybridnet import layers as L, params as P; "
        "print(L.Pooling(pool=P.Pooling.AVE).to_proto().layer[0].pooling_param.pool)",
    ],
)
def test_import_forms_work_as_a_scripts_first_line(script):
    assert python(script).stdout == "1\n"


def test_importing_loads_no_heavy_library():
    loaded = python("import caffe, sys; print(*sys.modules)").stdout.split()
    assert not {"h5py", "huggingface_hub", "numba", "pydot", "scipy"}.intersection(loaded)


def test_log_lines_have_caffes_form_and_can_be_silenced(capsys, monkeypatch):
    monkeypatch.setenv("GLOG_minloglevel", "2")
    caffe.log("silenced by the environment")
    caffe.init_log(0, False)
    caffe.log("silenced by the call")
    caffe.init_log(0)
    caffe.log("shown")
    caffe.init_log()
    line = r"I\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ test_package\.py:\d+\] shown\n"
    assert re.fullmatch(line, capsys.readouterr().err)


def test_a_timer_measures_from_start_to_stop(monkeypatch):
    timer = caffe.Timer()
    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter", iter([1.0, 1.5]).__next__)
        timer.start()
        timer.stop()
    assert timer.ms == 500
