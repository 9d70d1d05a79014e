import re
from pathlib import Path

import numpy as np
import pytest

import caffe
import hybridnet as hn
from tests.solver.problems import IMAGES, NET, solver, weights_of, write


def test_it_learns_tests_and_logs_as_caffe_does(capsys):
    made = solver(
        max_iter=300, display=150, test_iter=7, test_interval=300, momentum=0.5, average_loss=7
    )
    made.solve()
    lines = capsys.readouterr().err.splitlines()
    assert all(re.match(r"I\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \S+:\d+] ", line) for line in lines)
    tested = ["Iteration N, Testing net (#N)", "    Test net output #N: accuracy = N"]
    tested += ["    Test net output #N: loss = N (* N = N loss)"]
    shown = ["Iteration N (N iter/s, Ns/N iters), loss = N"]
    shown += ["    Train net output #N: loss = N (* N = N loss)", "Iteration N, lr = N"]
    assert [re.sub(r"\d[\d.e-]*\d|\d", "N", line.partition("] ")[2]) for line in lines] == [
        *["Solving small", "Learning Rate Policy: fixed", *tested, *shown, *shown],
        "Snapshotting to binary proto file solver_iter_N.caffemodel",
        "Snapshotting solver state to binary proto file solver_iter_N.solverstate",
        *["Iteration N, loss = N", *tested, "Optimization Done."],
    ]
    assert made.loss < 0.2 and made.test()["accuracy"] > 0.9


def test_a_gpu_gives_the_cpus_weights_and_keeps_them_there(gpu):
    on_cpu = solver(type='"Adam"', clip_gradients=0.5, base_lr=0.001, delta=1e-3)
    on_cpu.step(3)
    on_gpu = solver(gpu, type='"Adam"', clip_gradients=0.5, base_lr=0.001, delta=1e-3)
    on_gpu.step(2)
    before = hn.transfer_stats()
    on_gpu.step(1)
    assert hn.transfer_stats()["to_cpu_bytes"] - before["to_cpu_bytes"] < 200
    np.testing.assert_allclose(weights_of(on_gpu), weights_of(on_cpu), 1e-4, 1e-5)

    on_gpu.step(1)
    on_gpu.net.forward()
    on_gpu.net.params["fc"][0].data[...] = on_gpu.net.params["fc"][1].data[...] = 0
    assert on_gpu.net.forward()["loss"] == pytest.approx(np.log(3))


def test_scripts_can_change_the_settings_and_the_gradients():
    made, calls = solver(), []
    before = made.net.params["fc"][1].data.copy()

    def replace_gradient():
        made.net.params["fc"][1].diff[...] = 1

    made.add_callback(lambda: calls.append(made.iter), replace_gradient)
    made.step(1)
    made.param.base_lr = 0.25
    made.step(1)
    made.net.params["fc"][1].diff[...] = 4
    made.apply_update()
    assert (calls, made.iter, made.lr) == ([0, 1], 3, 0.25)
    np.testing.assert_allclose(made.net.params["fc"][1].data, before - 1.3, 1e-6)


def test_the_class_chooses_the_method_and_the_file_the_class():
    assert type(caffe.get_solver(write(solver_type="ADAM"))) is caffe.AdamSolver
    assert caffe.NesterovSolver(write(type='"Adam"')).param.type == "Nesterov"


def test_test_nets_come_in_caffes_order_with_their_states():
    Path("other.prototxt").write_text(
        NET.replace('"small"', '"other"').replace("phase: TEST", 'stage: "on"')
    )
    made = solver(test_net='"other.prototxt"', test_iter=[1, 2], test_state='[{ stage: "on" }, {}]')
    assert [(net.name, net.outputs) for net in made.test_nets] == [
        ("other", ["accuracy", "loss"]),
        ("small", ["accuracy", "loss"]),
    ]
    made.net.params["fc"][1].data[...] = 7
    assert all((net.params["fc"][1].data == 7).all() for net in made.test_nets)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lr_policy": '"step"', "gamma": 0.1}, "'step' needs stepsize"),
        ({"lr_policy": '"step"', "gamma": 0.1, "stepsize": 0}, "stepsize must be 1"),
        ({"lr_policy": '"multistep"', "gamma": 0.1, "stepsize": 5}, "needs stepvalue"),
        ({"lr_policy": '"poly"', "power": 1}, "needs max_iter"),
        ({"lr_policy": '"fixd"'}, "Did you mean 'fixed'"),
        ({"lr_policy": None}, "lr_policy must be set"),
        ({"base_lr": None}, "base_lr must be set"),
        ({"base_lr": "nan"}, "base_lr is nan"),
        ({"type": '"adam"'}, "Did you mean 'Adam'"),
        ({"type": '"AdaGrad"', "momentum": 0.9}, "takes no momentum"),
        ({"iter_size": 0}, "iter_size must be 1"),
        ({"regularization_type": '"L3"'}, "regularization_type"),
        ({"net": None}, "exactly one of"),
        ({"test_net": '"net.prototxt"'}, "0 test_iter for 1 test net"),
        ({"momentom": 0.9}, ":5: .*Did you mean 'momentum'"),
        ({"layer": "{}"}, "a net definition, not a solver file"),
    ],
)
def test_bad_settings_are_refused_before_the_first_step(changes, message):
    with pytest.raises(hn.ModelError, match=f"solver.prototxt.*{message}"):
        solver(**changes)


def test_only_an_explicit_mode_asks_for_a_gpu():
    with pytest.raises(hn.DeviceError, match=r"solver_mode: GPU.*device='cpu'"):
        solver(solver_mode="GPU", device_id=99)
    assert solver("cpu", solver_mode="GPU").net.device == solver().net.device == "cpu"


def test_a_nan_loss_stops_the_run_and_leaves_the_last_good_snapshot():
    made = solver(max_iter=9, snapshot=2)
    made.net.set_input_arrays(
        np.where(np.arange(28)[:, None, None, None] == 20, np.nan, IMAGES), np.zeros(28)
    )
    with pytest.raises(hn.TrainingError, match="nan at iteration 5"):
        made.solve()
    with pytest.raises(hn.TrainingError, match="'norm' has NaN"):
        made.snapshot()
    assert sorted(path.stem for path in Path().glob("*.solverstate")) == [
        "solver_iter_2",
        "solver_iter_4",
    ]


def test_step_values_out_of_order_wait_for_their_turn():
    made = solver(base_lr=4, lr_policy='"multistep"', gamma=0.5, stepvalue="[4, 2]")
    assert [made.lr for made.iter in range(2, 7)] == [4, 4, 2, 1, 1]


def test_no_iterations_only_evaluate(capsys, monkeypatch):
    monkeypatch.delenv("GLOG_minloglevel", raising=False)
    solver(max_iter=0, test_iter=1, test_interval=1).solve()
    assert "Test net output #0" in capsys.readouterr().err
