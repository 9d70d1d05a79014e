#!/usr/bin/env python
"""Replay the recorded Caffe cases through a module with the pycaffe interface.

A case is one .npz, recorded from BVLC Caffe 1.0 on the CPU or, for fork layers, from OpenCV 4.14.
It gives prototxt, phase, in/<blob>, param/<layer>/<i> and topdiff/<blob>; it expects out/<blob>,
diff/<blob>, paramdiff/<layer>/<i> and paramafter/<layer>/<i>; and meta, in JSON, says how to run
it.
"""

import argparse
import faulthandler
import importlib
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]

TOLERANCE = 1e-4  # of max|ref|, array by array
UPDATE_TOLERANCE = 1e-3  # of max|final - initial|, for parameters after training
EXPECTED = ("out", "diff", "paramdiff", "paramafter", "batch", "loss", "final", "test")


def section(case: Arrays, prefix: str) -> Arrays:
    """Return the arrays stored under 'prefix/', keyed by the rest of their name."""
    return {k[len(prefix) + 1 :]: v for k, v in case.items() if k.startswith(prefix + "/")}


def read_meta(case: Arrays) -> dict[str, Any]:
    return json.loads(str(case["meta"]))


def set_params(net: Any, case: Arrays) -> None:
    for key, value in section(case, "param").items():
        layer, index = key.rsplit("/", 1)
        data = net.params[layer][int(index)].data
        if data.shape != value.shape:
            raise ValueError(f"param/{key} has shape {data.shape}, expected {value.shape}")
        data[...] = value


def set_inputs(net: Any, inputs: Arrays) -> None:
    for name, value in inputs.items():
        if tuple(net.blobs[name].shape) != value.shape:
            net.blobs[name].reshape(*value.shape)
        net.blobs[name].data[...] = value


def copy_blobs(net: Any, prefix: str, field: str) -> Arrays:
    return {f"{prefix}/{name}": np.array(getattr(b, field)) for name, b in net.blobs.items()}


def copy_params(net: Any, prefix: str, field: str) -> Arrays:
    return {
        f"{prefix}/{layer}/{index}": np.array(getattr(blob, field))
        for layer, blobs in net.params.items()
        for index, blob in enumerate(blobs)
    }


def open_net(caffe: Any, case: Arrays, path: str) -> Any:
    options = {k: v for k, v in read_meta(case).items() if k in ("level", "stages", "weights")}
    return caffe.Net(path, getattr(caffe, str(case["phase"])), **options)


def run_net(caffe: Any, case: Arrays) -> dict[str, Any]:
    meta, net = read_meta(case), open_net(caffe, case, "net.prototxt")
    got: dict[str, Any] = {}
    if meta.get("warmup"):
        net.forward()
    set_params(net, case)
    for index in range(meta.get("passes", 1)):
        set_inputs(net, section(case, "in"))
        returned = {f"out/{name}": np.array(v) for name, v in net.forward().items()}
        got.update(copy_blobs(net, "out", "data"))
        got.update(returned)
        got.update({f"batch/{index}/{k}": v for k, v in section(got, "out").items()})
        if meta.get("backward"):
            for name, value in section(case, "topdiff").items():
                net.blobs[name].diff[...] = value
            net.backward()
            got.update(copy_blobs(net, "diff", "diff"))
            got.update(copy_params(net, "paramdiff", "diff"))
    got.update(copy_params(net, "paramafter", "data"))
    got["structure"] = {
        "blobs": list(net.blobs),
        "layers": [[name, layer.type] for name, layer in net.layer_dict.items()],
        "inputs": list(net.inputs),
        "outputs": list(net.outputs),
        "loss_weights": {k: round(float(w), 5) for k, w in net.blob_loss_weights.items() if w},
    }
    return got


def run_solver(caffe: Any, case: Arrays) -> dict[str, Any]:
    meta = read_meta(case)
    Path("solver.prototxt").write_text(str(case["solver"]))
    solver = caffe.get_solver("solver.prototxt")
    set_params(solver.net, case)
    if "restore" in meta:
        solver.restore(meta["restore"])
    if "memory/data" in case:
        solver.net.set_input_arrays(case["memory/data"], case["memory/label"])
    feed = section(case, "in")
    losses = []
    for _ in range(meta["steps"]):
        set_inputs(solver.net, {k: v[solver.iter % len(v)] for k, v in feed.items()})
        solver.step(1)
        losses.append(float(solver.net.blobs["loss"].data))
    got: dict[str, Any] = {"loss": np.array(losses, np.float32)}
    got.update(copy_params(solver.net, "final", "data"))
    for test_net in solver.test_nets:
        set_inputs(test_net, {k: v[0] for k, v in feed.items()})
        got.update({f"test/{name}": np.array(v) for name, v in test_net.forward().items()})
    got["structure"] = {"iter": solver.iter}
    return got


def run(caffe: Any, case: Arrays, folder: Path) -> dict[str, Any]:
    """Run one case in a scratch directory that holds copies of the files it needs."""
    previous = Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        for name in read_meta(case).get("needs", []):
            copy = shutil.copytree if (folder / name).is_dir() else shutil.copyfile
            copy(str(folder / name), Path(scratch, name))
        os.chdir(scratch)
        try:
            Path("net.prototxt").write_text(str(case["prototxt"]))
            return run_solver(caffe, case) if "solver" in case else run_net(caffe, case)
        finally:
            os.chdir(previous)


def compare(case: Arrays, got: dict[str, Any]) -> dict[str, str]:
    """Return a message for each recorded value that 'got' does not reproduce."""
    meta = read_meta(case)
    expected = {k: v for k, v in case.items() if k.split("/")[0] in EXPECTED}
    if "solver" not in case:  # inputs and parameters stay as they were, unless recorded
        for given, after in (("in", "out"), ("param", "paramafter")):
            for key, value in section(case, given).items():
                expected.setdefault(f"{after}/{key}", value)
    problems = {}
    for key, names in meta.get("structure", {}).items():
        if got["structure"][key] != names:
            problems[key] = f"{got['structure'][key]}, expected {names}"
    for key, ref in expected.items():
        if key not in got:
            problems[key] = "missing"
        elif got[key].shape != ref.shape or got[key].dtype != ref.dtype:
            problems[key] = f"{got[key].dtype}{got[key].shape}, expected {ref.dtype}{ref.shape}"
        elif ref.size:
            limit, scale = meta.get("tolerance", TOLERANCE), np.abs(ref).max()
            initial = case.get(key.replace("final/", "param/", 1))
            if key.startswith("final/") and initial is not None and (ref != initial).any():
                limit, scale = UPDATE_TOLERANCE, np.abs(ref - initial).max()
            error = np.abs(got[key].astype(np.float64) - ref).max() / (scale or 1.0)
            if not error <= limit:  # written so that NaN fails
                problems[key] = f"relative error {error:.2e}, limit {limit:.0e}"
    return problems


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="regex searched in case names")
    parser.add_argument("--module", default="hybridnet", help="module to import as caffe")
    parser.add_argument("--cases", type=Path, default=Path(__file__).parent, metavar="DIR")
    parser.add_argument("--bvlc", action="store_true", help="leave out the ext_* cases")
    parser.add_argument("--gpu", action="store_true", help="call set_mode_gpu() first")
    parser.add_argument("-v", "--verbose", action="store_true", help="name each case as it starts")
    args = parser.parse_args(argv)

    faulthandler.enable()
    os.environ.setdefault("GLOG_minloglevel", "2")
    caffe: Any = importlib.import_module(args.module)
    (caffe.set_mode_gpu if args.gpu else caffe.set_mode_cpu)()

    passed = failed = 0
    for path in sorted(args.cases.resolve().rglob("*.npz")):
        name = f"{path.parent.name}/{path.stem}"
        if not re.search(args.pattern, name) or (args.bvlc and path.stem.startswith("ext_")):
            continue
        if args.verbose:
            print(name, flush=True)
        with np.load(str(path)) as archive:
            case = {key: archive[key] for key in archive.files}
        try:
            problems = compare(case, run(caffe, case, path.parent))
        except Exception as error:
            problems = {"raised": f"{type(error).__name__}: {error}"}
        for key, message in problems.items():
            print(f"FAIL {name}: {key}: {message}", flush=True)
        failed += bool(problems)
        passed += not problems
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
