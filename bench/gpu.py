"""Time hybridnet against PyTorch with cuDNN on a GPU: ``python -m bench.gpu [NET...]``.

Each engine's input is already on the GPU, and each call ends with the output on the host.
"""

import argparse
import statistics
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import hybridnet as hn
from bench import nets, pytorch
from bench.graph import INPUT, OUTPUT, Array, Graph

DEVICE = "cuda:0"
ROUNDS = 5
# On log-probabilities, against PyTorch in float32.
TOLERANCES = {"fp32": 1e-3, "tf32": 5e-2, "bf16": 5e-1}

Run = Callable[[], Array]


def hybridnet_run(files: tuple[Path, Path], images: Array, precision: str) -> Run:
    net = hn.load(*files, device=DEVICE, precision=precision)
    net.blobs[INPUT].set(images)
    return lambda: net.forward()[OUTPUT].copy()


def pytorch_runs(net: Graph, images: Array, precision: str) -> tuple[Run, Run]:
    """Return eager PyTorch, and PyTorch under a CUDA graph."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    forward = pytorch.as_function(net, DEVICE, dtype)
    x = pytorch.placed(torch.from_numpy(images), DEVICE, dtype)
    for _ in range(3):  # cuDNN chooses its kernels, which it cannot do in a capture.
        forward(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = forward(x)

    def replay() -> Array:
        graph.replay()
        return captured.cpu().numpy()

    return lambda: forward(x).cpu().numpy(), replay


def race(name: str, net: Graph, files: tuple[Path, Path], batch: int) -> None:
    images = nets.images((batch, *net.input.shape), seed=0)
    expected = np.log(pytorch_runs(net, images, "fp32")[0]()).ravel()
    calls = max(10, 40 // batch)
    for precision, tolerance in TOLERANCES.items():
        runs = hybridnet_run(files, images, precision), *pytorch_runs(net, images, precision)
        for run in runs:
            np.testing.assert_allclose(np.log(run()).ravel(), expected, 0, tolerance)
        rounds = [[timeit.timeit(run, number=calls) / calls for run in runs] for _ in range(ROUNDS)]
        ours, eager, graphed = (1e3 * statistics.median(x) for x in zip(*rounds, strict=True))
        print(
            f"| {name} | {batch} | {precision} | {ours:.2f} | {eager:.2f} | {graphed:.2f} "
            f"| {eager / ours:.2f} | {graphed / ours:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=nets.SUITE, help=", ".join(nets.SUITE))
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 64])
    args = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; median ms per batch.\n")
    print("| Net | Batch | Precision | hybridnet | Eager | Graph | Eager / ours | Graph / ours |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for name in args.nets:
        with tempfile.TemporaryDirectory() as folder:
            net, files = nets.build(name), nets.write_caffe(name, Path(folder))
            for batch in args.batch:
                race(name, net, files, batch)


if __name__ == "__main__":
    main()
