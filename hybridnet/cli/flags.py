"""The flags that several commands share."""

import argparse
from typing import Any

from hybridnet.device import CPU, backend_module
from hybridnet.errors import HybridnetError


def add_model_flags(parser: argparse.ArgumentParser, bare: bool = False) -> None:
    group = parser.add_argument_group("model")
    either = group.add_mutually_exclusive_group()
    either.add_argument(
        "--model",
        default="resnet50",
        help="a prototxt, an .onnx file, finetune's folder, resnet50 (the default), resnet18 or "
        "mobilenetv2",
    )
    if bare:
        either.add_argument("model", nargs="?", default=argparse.SUPPRESS, help="same as --model")
    group.add_argument("--weights", type=unless_empty, help="the prototxt's caffemodel")
    add_engine_flags(parser)


def add_engine_flags(parser: argparse.ArgumentParser, calibration: bool = True) -> None:
    group = parser.add_argument_group("running")
    group.add_argument(
        "--allow-python-layers", action="store_true", help="import the modules that the model names"
    )
    group.add_argument("--threads", type=count, help="default: every available core")
    group.add_argument(
        "--gpu",
        metavar="N",
        help="a GPU's number, such as 0; train and extract also take 0,1 or all",
    )
    group.add_argument(
        "--precision",
        choices=("fp32", "tf32", "bf16", "int8"),
        default="fp32",
        help="tf32 is for GPUs, and int8 for inference on CPUs (default: %(default)s)",
    )
    if calibration:
        group.add_argument(
            "--calibration", metavar="FILE", help="for int8, from `hybridnet calibrate`"
        )


def net_options(args: argparse.Namespace) -> dict[str, Any]:
    if args.calibration and args.precision != "int8":
        raise HybridnetError(f"{args.calibration} is for --precision int8, not {args.precision}")
    device = next(iter(named_gpus(args.gpu)), CPU)  # As in Caffe, the first of several.
    return {"device": device} | {
        x: getattr(args, x) for x in ("precision", "threads", "calibration")
    }


def named_gpus(flag: str | None) -> list[str]:
    if flag == "all":
        # With none, opening the first says so.
        return [f"cuda:{number}" for number in range(backend_module("cuda").gpu_count() or 1)]
    return [f"cuda:{number}" for number in words(flag or "")]


def count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 2**31 - 1")
    return int(text)


def words(text: str) -> list[str]:
    return [word for word in text.split(",") if word]


def unless_empty(text: str) -> str | None:
    """Scripts pass an unset variable to mean no file, as Caffe's flags allow."""
    return text or None
