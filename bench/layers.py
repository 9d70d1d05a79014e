"""Time each layer, forward and backward, beside PyTorch: ``python -m bench.layers [REGEX]``.

A layer is a net of its own here, timed through ``net.forward()`` and ``net.backward()``, with its
bottoms and tops in Caffe's layout. Both engines' results are compared first. Each cell has the two
times and their ratio. The ratio leaves out what each engine takes for a ReLU of one value, because
a net pays that once for all its layers.
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from google.protobuf import text_format

import hybridnet as hn
from bench.layer_table import RANDOM, SIZES, Row, rows
from hybridnet.formats import schema

TURN_SECONDS = 0.02
SLOW = 1.5  # A larger ratio is marked.
Call = Callable[[], Any]


class Times(NamedTuple):
    ours: float
    peer: float


def build(row: Row, threads: int) -> hn.Net:
    arrays = [RANDOM.standard_normal(x) if isinstance(x, tuple) else x for x in row.bottoms]
    definition = schema.NetParameter(force_backward=True)
    bottoms = [f"x{i}" for i in range(len(arrays))]
    for name, array in zip(bottoms, arrays, strict=True):
        definition.layer.add(name=name, type="Input", top=[name]).input_param.shape.add(
            dim=array.shape
        )
    tops = [f"y{i}" for i in range(row.tops)]
    text_format.Merge(
        row.text, definition.layer.add(name="it", type=row.kind, bottom=bottoms, top=tops)
    )
    net = hn.Net(definition, row.phase, threads=threads)
    for name, array in zip(bottoms, arrays, strict=True):
        net.blobs[name].data[...] = array
    for blob in net.params.get("it", []):
        blob.data[...] = RANDOM.uniform(-0.1 if len(blob.shape) > 1 else 0.01, 0.1, blob.shape)
    if row.kind == "BN":
        net.params["it"][3].data[...] = 1
    return net


def passes(row: Row, threads: int) -> Iterator[tuple[Call, Call | None]]:
    """Yield our forward pass and PyTorch's, and then the backward ones."""
    net = build(row, threads)
    blobs = [*(net.blobs[name] for name in net.inputs), *net.params.get("it", [])]
    tensors = [torch.from_numpy(blob.get()) for blob in blobs]
    for index, x in enumerate([*row.bottoms, *[()] * len(blobs)][: len(blobs)]):
        if isinstance(x, tuple):
            tensors[index].requires_grad_()
        elif x.dtype.kind == "i":
            tensors[index] = tensors[index].long()
    if row.kind == "LSTM":  # PyTorch has the last two gates in each other's place.
        order = np.arange(len(tensors[2])).reshape(4, -1)[[0, 1, 3, 2]].ravel()
        tensors[2:] = [x.detach()[order].requires_grad_() for x in tensors[2:]]

    tops = [top.copy() for top in net.forward().values()]
    theirs = row.peer(*tensors) if row.peer else []
    theirs = list(theirs) if isinstance(theirs, list | tuple) else [theirs]
    for top, other in zip(tops, [] if row.is_random else theirs, strict=False):
        compare(row, top, other)
    with torch.no_grad():
        yield net.forward, row.peer and (lambda: row.peer(*tensors))
    if not row.has_backward:
        return

    diffs = [RANDOM.standard_normal(top.shape, np.float32) for top in tops]
    seeds = [torch.from_numpy(x).view(y.shape) for x, y in zip(diffs, theirs, strict=False)]
    learned = [x for x in tensors if x.requires_grad]

    def ours() -> None:
        net.clear_param_diffs()
        net.backward()

    def peer() -> Any:
        return torch.autograd.grad(theirs, learned, seeds, retain_graph=True, allow_unused=True)

    net.backward(**dict(zip(net.outputs, diffs, strict=True)))
    if theirs and not row.is_random:
        compare(
            row, blobs[[x.requires_grad for x in tensors].index(True)].gradient.get(), peer()[0]
        )
    yield ours, row.peer and peer


def compare(row: Row, ours: np.ndarray, theirs: torch.Tensor) -> None:
    expected = theirs.detach().numpy().ravel()
    np.testing.assert_allclose(
        ours.ravel(), expected, 0, 1e-3 * abs(expected).max(), err_msg=row.name
    )


def microseconds(call: Call) -> float:
    """The median call of one turn."""
    times, end = [], time.perf_counter() + TURN_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def race(ours: Call, peer: Call | None, rounds: int) -> Times:
    turns = [(microseconds(ours), microseconds(peer) if peer else 0) for _ in range(rounds)]
    return Times(*map(statistics.median, zip(*turns, strict=True)))


def cell(times: Times, fixed: Times) -> str:
    if not times.peer:
        return f"{times.ours:.0f}"
    ratio = max(times.ours - fixed.ours, 0) / max(times.peer - fixed.peer, 1)
    return f"{times.ours:.0f} / {times.peer:.0f} ({ratio:.2f}){' !' * (ratio > SLOW)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="searched for in the rows' names")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    print(
        f"Microseconds a call, hybridnet / PyTorch {torch.__version__}, {args.threads} threads.\n"
    )
    columns = [f"{size} {direction}" for size in SIZES for direction in ("forward", "backward")]
    print(f"| Layer | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    fixed = [race(*x, args.rounds) for x in passes(Row("ReLU", [(1,)], torch.relu), args.threads)]
    print(f"| One value | {' | '.join(f'{x.ours:.0f} / {x.peer:.0f}' for x in fixed)} | | |")
    for variants in zip(*map(rows, SIZES.values()), strict=True):
        if re.search(args.pattern, variants[0].name):
            cells = []
            for row in variants:
                times = [race(*x, args.rounds) for x in passes(row, args.threads)]
                cells += [*map(cell, times, fixed), ""][:2]
            print(f"| {variants[0].name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
