"""Time one SGD step in hybridnet and in PyTorch, and check that their losses agree."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import hybridnet as hn
from bench import nets, report
from bench.engines import Setup
from bench.formats import caffe
from bench.turn import apart
from hybridnet.cli.flags import count
from hybridnet.formats import schema
from hybridnet.formats.prototxt import read_definition

NETS = ("resnet50", "googlenet", "squeezenet_1_1", "mobilenet_v2")
RATE, MOMENTUM = 1e-5, 0.9
WARM_UP_STEPS, TIMED_STEPS = 2, 5
TOLERANCE = 1e-3  # Of each step's loss.

Step = Callable[[], float]  # It returns the loss.


class Turn(NamedTuple):
    milliseconds: float
    peak_mebibytes: float
    losses: list[float]


def training_settings(model: Path) -> schema.Message:
    """Give a suite net labels and a loss, and let its BatchNorm learn."""
    net = read_definition(model).net
    source, softmax = net.layer[0], net.layer[-1]
    source.top.append("label")
    source.input_param.shape.add(dim=source.input_param.shape[0].dim[:1])
    softmax.type = "SoftmaxWithLoss"
    softmax.bottom.append("label")
    for layer in net.layer:
        if layer.type == "BatchNorm":
            layer.batch_norm_param.ClearField("use_global_stats")
        if layer.type == "Dropout":
            layer.dropout_param.dropout_ratio = 0  # So that engines can be compared.
    return schema.SolverParameter(net_param=net, base_lr=RATE, momentum=MOMENTUM, lr_policy="fixed")


def feed(net: hn.Net, seed: int = 0) -> None:
    data, label = net.blobs["data"], net.blobs["label"]
    data.assign(nets.images(data.shape, seed))
    label.assign(np.arange(label.size))


def hybridnet_step(name: str, batch: int, setup: Setup) -> Step:
    model, weights = setup.files
    solver = hn.Solver(training_settings(model), threads=setup.threads, weights=weights)
    feed(solver.net)

    def step() -> float:
        solver.step(1)
        return solver.net.blobs[solver.net.outputs[0]].get().item()

    return step


def pytorch_step(name: str, batch: int, setup: Setup) -> Step:
    import torch

    from bench.pytorch import as_trainable, placed

    torch.set_num_threads(setup.threads)
    scores, weights = as_trainable(graph := nets.build(name))
    optimiser = torch.optim.SGD(weights, RATE, MOMENTUM)
    images = torch.from_numpy(nets.images((batch, *graph.input.shape), 0))
    images, labels = placed(images, "cpu", torch.float32), torch.arange(batch)

    def step() -> float:
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(scores(images), labels)
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def _turn(prepare: Callable[[str, int, Setup], Step], name: str, batch: int, setup: Setup) -> Turn:
    step, losses, ends = prepare(name, batch, setup), [], []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        losses.append(step())
        ends.append(time.perf_counter())
    # Not getrusage's peak, which a process inherits from its parent.
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return Turn(1e3 * np.median(np.diff(ends)[-TIMED_STEPS:]), int(kibibytes) / 1024, losses)


def race(name: str, batch: int, threads: int, rounds: int) -> Sequence[Turn]:
    """Return the median turn of hybridnet, and that of PyTorch."""
    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(caffe.write(nets.build(name), Path(folder), batch), (), threads)
        pairs = [
            [apart(setup, _turn, x, name, batch, setup) for x in (hybridnet_step, pytorch_step)]
            for _ in range(rounds)
        ]
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours.losses, theirs.losses, TOLERANCE, err_msg=name)
    return [statistics.median_low(turns) for turns in zip(*pairs, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.training", description=__doc__)
    parser.add_argument("--nets", nargs="+", choices=nets.SUITE, default=NETS)
    parser.add_argument("--batch", type=count, default=16)
    parser.add_argument("--threads", type=count, default=2)
    parser.add_argument("--rounds", type=count, default=3)
    args, rows, ratios = parser.parse_args(), [], []
    for name in args.nets:
        ours, theirs = turns = race(name, args.batch, args.threads, args.rounds)
        ratios.append(theirs.milliseconds / ours.milliseconds)
        peaks = " / ".join(f"{turn.peak_mebibytes:.0f}" for turn in turns)
        rows.append([name, *(f"{x.milliseconds:.0f}" for x in turns), f"{ratios[-1]:.2f}", peaks])
    rows.append(["Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}", ""])
    heads = ["Net", "hybridnet, ms", "PyTorch, ms", "Ratio", "Peak MiB, hybridnet / PyTorch"]
    print(report.markdown(heads, rows))


if __name__ == "__main__":
    main()
