"""Time each layer, forward and backward, beside PyTorch: ``python -m bench.layers [REGEX]``.

A layer is a net of its own here, timed through ``net.forward()`` and ``net.backward()``, with its
bottoms and tops in Caffe's layout. Both engines' results are compared first. Each cell has the two
times and their ratio. The ratio leaves out what each engine takes for a layer on single values,
because a net pays that once for all its layers.
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from google.protobuf import text_format

import hybridnet as hn
from bench.layer_table import RANDOM, SIZES, Row, rows
from hybridnet.formats import schema

TURN_SECONDS = 0.02
FIRST, LAST = (0, 3, 1, 2), (0, 2, 3, 1)
SLOW = 1.5  # A larger ratio is marked.
Call = Callable[[], Any]
Calls = tuple[Call, Call | None]  # Ours, and PyTorch's.


def build(row: Row, threads: int, channels_last: bool) -> hn.Net:
    """With ``channels_last``, images pass through Permute layers that the planner cancels."""
    definition = schema.NetParameter(force_backward=True)

    def permuted(name: str, order: Sequence[int]) -> str:
        layer = definition.layer.add(
            name=f"{name}'", type="Permute", bottom=[name], top=[f"{name}'"]
        )
        layer.permute_param.order.extend(order)
        return layer.name

    arrays, bottoms = {}, []
    for i, x in enumerate(row.bottoms):
        array, name = RANDOM.uniform(row.lowest, 2, x) if isinstance(x, tuple) else x, f"x{i}"
        turns = channels_last and array.ndim == 4
        arrays[name] = array.transpose(LAST) if turns else array
        layer = definition.layer.add(name=name, type="Input", top=[name])
        layer.input_param.shape.add(dim=arrays[name].shape)
        bottoms.append(permuted(name, FIRST) if turns else name)
    tops = [f"y{i}" for i in range(row.tops)]
    text_format.Merge(
        row.text, definition.layer.add(name="it", type=row.kind, bottom=bottoms, top=tops)
    )
    for name, shape in hn.Net(definition, row.phase).shapes().items():
        if channels_last and name in tops and len(shape) == 4:
            permuted(name, LAST)

    net = hn.Net(definition, row.phase, threads=threads)
    for name, array in arrays.items():
        net.blobs[name].data[...] = array
    for blob in net.params.get("it", []):
        blob.data[...] = RANDOM.uniform(-0.1 if len(blob.shape) > 1 else 0.01, 0.1, blob.shape)
    return net


def passes(row: Row, threads: int, channels_last: bool) -> Iterator[Calls]:
    """Yield our forward pass and PyTorch's, and then the backward ones."""
    net = build(row, threads, channels_last)

    def as_tensor(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(
            array.transpose(FIRST) if channels_last and array.ndim == 4 else array
        )

    tensors = []
    for name, x in zip(net.inputs, row.bottoms, strict=True):
        tensor = as_tensor(net.blobs[name].get())
        tensors.append(
            tensor.requires_grad_()
            if isinstance(x, tuple)
            else tensor.long()
            if x.dtype == int
            else tensor
        )
    weights = [blob.get() for blob in net.params.get("it", [])]
    if row.kind == "LSTM":  # PyTorch has the last two gates in each other's place.
        weights = [x.reshape(4, -1)[[0, 1, 3, 2]].reshape(x.shape) for x in weights]
    tensors += [torch.from_numpy(x).requires_grad_() for x in weights]

    tops = [as_tensor(top.copy()) for top in net.forward().values()]
    results = row.peer(*tensors) if row.peer else []
    results = list(results) if isinstance(results, list | tuple) else [results]
    for top, result in zip(tops, results, strict=False):
        compare(row, top, result)
    untracked = [x.detach() for x in tensors]
    yield net.forward, row.peer and (lambda: row.peer(*untracked))
    if not row.has_backward:
        return

    diffs = {name: RANDOM.standard_normal(net.blobs[name].shape, "f") for name in net.outputs}
    seeds = [as_tensor(x).reshape(y.shape) for x, y in zip(diffs.values(), results, strict=False)]
    learned = [x for x in tensors if x.requires_grad]

    def ours() -> None:
        net.clear_param_diffs()
        net.backward()

    def peer() -> Any:
        """A diff has memory of its own, so a gradient that is only a view of a seed is copied."""
        gradients = torch.autograd.grad(
            results, learned, seeds, retain_graph=True, allow_unused=True
        )
        return [
            torch.empty_like(x).copy_(dx) if view else dx
            for x, dx, view in zip(learned, gradients, is_view, strict=True)
        ]

    diff = as_tensor(next(iter(net.backward(**diffs).values()), np.zeros(0)).copy())
    if results:
        gradients = torch.autograd.grad(
            results, learned, seeds, retain_graph=True, allow_unused=True
        )
        memories = {x.untyped_storage().data_ptr() for x in seeds}
        is_view = [x is not None and x.untyped_storage().data_ptr() in memories for x in gradients]
        if tensors[0].requires_grad:
            compare(row, diff, gradients[0])
    yield ours, row.peer and peer


def compare(row: Row, ours: torch.Tensor, theirs: torch.Tensor) -> None:
    if row.is_comparable:
        expected = theirs.detach().float().flatten()
        torch.testing.assert_close(
            ours.flatten(), expected, rtol=0, atol=1e-3 * expected.abs().max()
        )


def microseconds(call: Call) -> float:
    """The median call of one turn."""
    times, end = [], time.perf_counter() + TURN_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def race(calls: Calls, trivial: Calls, rounds: int) -> str:
    (ours, peer), (our_fixed, their_fixed) = calls, trivial
    if peer is None:
        return f"{statistics.median(microseconds(ours) for _ in range(rounds)):.0f}"
    turns = [[microseconds(x) for x in (our_fixed, ours, their_fixed, peer)] for _ in range(rounds)]
    our_fixed, mine, their_fixed, theirs = map(min, zip(*turns, strict=True))
    ratio = max(mine - our_fixed, 0) / max(theirs - their_fixed, 1)
    return f"{mine:.0f} / {theirs:.0f} ({ratio:.2f}){' !' * (ratio > SLOW)}"


def trivial_like(row: Row) -> Row:
    """A layer with next to nothing to do, and as many blobs going in or out."""
    if row.tops > 1:
        return Row("Slice", [(1, row.tops)], lambda x: x.sum(), tops=row.tops, is_comparable=False)
    if len(row.bottoms) > 1:
        return Row("Eltwise", [(1,)] * len(row.bottoms), lambda x, *_: x.neg(), is_comparable=False)
    return Row("ReLU", [(1,)], torch.relu)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="searched for in the rows' names")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--channels-last", action="store_true", help="as images are inside a net")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    print(
        f"Microseconds a call, hybridnet / PyTorch {torch.__version__}, {args.threads} threads.\n"
    )
    columns = [f"{size} {direction}" for size in SIZES for direction in ("forward", "backward")]
    print(f"| Layer | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for variants in zip(*map(rows, SIZES.values()), strict=True):
        if re.search(args.pattern, variants[0].name):
            cells = []
            for row in variants:
                real = passes(row, args.threads, args.channels_last and row.is_on_images)
                pairs = zip(real, passes(trivial_like(row), args.threads, False), strict=False)
                cells += [*(race(*pair, args.rounds) for pair in pairs), ""][:2]
            print(f"| {variants[0].name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
