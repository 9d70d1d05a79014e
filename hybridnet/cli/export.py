"""``hybridnet export``: write a model as ONNX, and check it in ONNX Runtime."""

import importlib.util
import itertools
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hybridnet.cli.flags import net_options
from hybridnet.cli.table import print_table
from hybridnet.errors import ModelError
from hybridnet.formats.atomic import draft_folder
from hybridnet.formats.names import one_line
from hybridnet.net import Net
from hybridnet.onnx import export_onnx
from hybridnet.zoo import load

if TYPE_CHECKING:
    from hybridnet.onnx.exporting import Exported


def run(args: Namespace) -> int:
    options = net_options(args)
    options["precision"] = "fp32"  # The file is float32, so only such a pass can judge it.
    net = load(args.model, args.weights, **options)
    for name, shape in args.shape:
        net.blobs[_input_named(net, name)].reshape(*shape)
    target = Path(args.output).resolve()
    sources = [Path(x).resolve() for x in (args.model, net.model_path, *net.weights_paths) if x]
    if target.is_dir() or target in sources:
        raise ModelError(f"{args.output} is a folder or the model's own file; choose another -o")
    with draft_folder(Path(args.output)) as draft:  # A file that fails the check replaces nothing.
        exported = export_onnx(
            net, draft / target.name, args.outputs, free_sizes=not args.fixed_sizes
        )
        _describe(exported)
        if importlib.util.find_spec("onnxruntime"):
            _check(net, exported)
        else:
            print("Not checked: that needs ONNX Runtime (pip install onnxruntime).")
        for file in exported.files:
            file.replace(target.with_name(file.name))
    beside = "".join(f", with its weights in {file.name}" for file in exported.files[:-1])
    print(one_line(f"Wrote {args.output}{beside}."))
    return 0


def _input_named(net: Net, name: str) -> str:
    if name in net.feeds or (not name and len(net.feeds) == 1):
        return name or net.feeds[0]
    raise ModelError(f"--shape must name one of the inputs {list(net.feeds)}, as INPUT=1x3x8x8")


def _shape(sizes: Sequence[int | str]) -> str:
    return " x ".join(map(str, sizes)) or "scalar"


def _describe(exported: "Exported") -> None:
    rows = [("input", name, _shape(shape)) for name, shape in exported.inputs.items()]
    rows += [("output", x.name, _shape(x.shape)) for x in exported.outputs.values()]
    print_table(rows, text_columns=3)
    for reason, names in itertools.groupby(exported.fixed, exported.fixed.get):
        print(one_line(f"Fixed {' and '.join(names)}: {reason}."))


def _check(net: Net, exported: "Exported") -> None:
    from hybridnet.onnx.exporting.check import TOLERANCE, differences

    for shapes, found in differences(net, exported):
        sizes = ", ".join(map(_shape, shapes.values())) or "no input"
        worst, ties = max(found, key=lambda x: x.error), sum(x.near_ties for x in found)
        verdict = f"ONNX Runtime differs by {worst.error:.1e} of the largest value at {sizes}"
        if not worst.is_small:
            raise ModelError(
                f"{verdict}, in {worst.blob!r}. That is over {TOLERANCE:.0e}: nothing was written."
            )
        print(verdict + f", but for {ties} choices that fell the other way" * (ties > 0) + ".")
