import sys
from pathlib import Path

import pytest

import hybridnet as hn
from tests.jobs.tiny_models import trained_net

FILES = Path(__file__).parents[1] / "conformance" / "files"
EXTRA = r"hybridnet\[hdf5\]"


@pytest.fixture(autouse=True)
def no_h5py(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.chdir(tmp_path)


def test_weight_files_name_the_extra(tmp_path):
    net = trained_net(tmp_path)
    with pytest.raises(hn.HybridnetError, match=EXTRA):
        net.copy_from(FILES / "model.caffemodel.h5")
    with pytest.raises(hn.HybridnetError, match=EXTRA):
        net.save_hdf5("net.h5")


def test_a_solver_refuses_before_it_trains():
    Path("solver.prototxt").write_text("""
        base_lr: 0.1 lr_policy: "fixed" max_iter: 2 snapshot_format: HDF5
        net_param { layer { name: "w" type: "Parameter" top: "w" loss_weight: 1
                            parameter_param { shape { dim: 1 } } } }""")
    solver = hn.get_solver("solver.prototxt")
    with pytest.raises(hn.HybridnetError, match=EXTRA):
        solver.solve()
    assert solver.iter == 0
