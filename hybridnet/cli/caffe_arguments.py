"""The commands that stand in for Caffe's programs, and their flags."""

from argparse import SUPPRESS, ArgumentError, ArgumentParser, BooleanOptionalAction
from collections.abc import Callable
from contextlib import suppress

from hybridnet.cli import flags

ACTIONS = ("train", "test", "time", "device_query")  # Those of the program `caffe`.
_UPGRADES = {
    "upgrade_net_proto_text": "a net definition",
    "upgrade_net_proto_binary": "a caffemodel",
    "upgrade_solver_proto_text": "a solver file",
}
TOOLS = ("convert_imageset", "compute_image_mean", "extract_features", *_UPGRADES)

_IMAGESET_SWITCHES = {
    "shuffle": "store the photos in a random order",
    "gray": "store one channel",
    "encoded": "store PNG or JPEG files in place of pixels",
    "check_size": "stop if the photos differ in size",
}
_LOG_SWITCHES = ("logtostderr", "alsologtostderr", "colorlogtostderr")
SWITCHES = (*_IMAGESET_SWITCHES, *_LOG_SWITCHES)

_SIGNAL_EFFECTS = ("stop", "snapshot", "none")
# `caffe` takes each of these with any action, and scripts pass some that have no effect.
_ACTION_FLAGS = (
    *("solver", "model", "weights", "snapshot", "iterations", "phase", "level", "stage"),
    *("sigint_effect", "sighup_effect"),
)


def add_commands(command: Callable[[str, str], ArgumentParser]) -> None:
    parsers = {}
    for name, summary, add_flags in (
        ("train", "train a net as a solver file says", _add_train_flags),
        ("test", "score a trained net on its data layers", _add_test_flags),
        ("time", "time forward and backward passes", _add_time_flags),
        ("device_query", "describe the CPU and each GPU", _add_query_flags),
        ("convert_imageset", "store a list of photos in an LMDB", _add_imageset_flags),
        ("compute_image_mean", "average the images of an LMDB", _add_mean_flags),
        ("extract_features", "store blobs in LMDBs, as Caffe's tool does", _add_feature_flags),
    ):
        parsers[name] = command(name, summary)
        add_flags(parsers[name])
    for name, subject in _UPGRADES.items():
        parsers[name] = command(name, f"rewrite {subject} in the current form")
        parsers[name].add_argument("input")
        parsers[name].add_argument("output")
        parsers[name].set_defaults(module="upgrade")
    for name, parser in parsers.items():
        _add_log_flags(parser)
        for flag in _ACTION_FLAGS if name in ACTIONS else ():
            with suppress(ArgumentError):  # The action has its own use for it.
                parser.add_argument(f"--{flag}", dest="unused", help=SUPPRESS)


def _add_train_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--solver", required=True, help="the solver's prototxt")
    parser.add_argument("--snapshot", metavar="STATE", help="a .solverstate to resume from")
    parser.add_argument(
        "--weights", type=flags.words, metavar="FILE,...", help="caffemodels to fine-tune from"
    )
    for signal, default in (("sigint", "stop"), ("sighup", "snapshot")):
        parser.add_argument(
            f"--{signal}_effect",
            choices=_SIGNAL_EFFECTS,
            default=default,
            help=f"default: {default}",
        )
    _add_state_flags(parser)
    parser.add_argument("--cpu", action="store_true", help="overrule solver_mode: GPU")
    flags.add_engine_flags(parser, calibration=False)


def _add_test_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="a prototxt with data layers")
    parser.add_argument("--weights", type=flags.unless_empty, help="its caffemodel")
    parser.add_argument("--iterations", type=flags.count, default=50, help="batches (default: 50)")
    _add_state_flags(parser)
    flags.add_engine_flags(parser)


def _add_time_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--iterations", type=flags.count, default=10, help="passes (default: 10)")
    parser.add_argument("--batch-size", type=flags.count, help="default: as the model declares")
    parser.add_argument("--phase", type=str.upper, choices=("TRAIN", "TEST"), default="TEST")
    parser.add_argument("--log", action="store_true", help="write the averages as Caffe's log")
    _add_state_flags(parser)
    flags.add_model_flags(parser, bare=True)


def _add_query_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--gpu", metavar="N,...", help="only these, or all")


def _add_imageset_flags(parser: ArgumentParser) -> None:
    parser.add_argument("root_folder", help="goes before each name in the list")
    parser.add_argument("list", help="lines such as: cats/1.jpg 7")
    parser.add_argument("database", help="the folder to make")
    for name, effect in _IMAGESET_SWITCHES.items():
        parser.add_argument(f"--{name}", action=BooleanOptionalAction, help=effect)
    for side in ("height", "width"):
        parser.add_argument(f"--resize_{side}", type=int, default=0, metavar="N")
    parser.add_argument(
        "--encode_type", default="", metavar="TYPE", help="such as png (default: each photo's own)"
    )
    _add_backend_flag(parser)


def _add_mean_flags(parser: ArgumentParser) -> None:
    parser.add_argument("database")
    parser.add_argument("output", nargs="?", help="the .binaryproto to write")
    _add_backend_flag(parser)


def _add_feature_flags(parser: ArgumentParser) -> None:
    parser.add_argument("weights")
    parser.add_argument("model", help="a prototxt with data layers")
    parser.add_argument("blobs", type=flags.words, help="names, with commas between")
    parser.add_argument("databases", type=flags.words, help="a folder to make for each blob")
    parser.add_argument("batches", type=flags.count)
    parser.add_argument("backend", help="lmdb")
    parser.add_argument("mode", nargs="?", type=str.upper, choices=("CPU", "GPU"))
    parser.add_argument("device_id", nargs="?", default="0", help="default: 0")
    flags.add_engine_flags(parser)


def _add_backend_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--backend", default="lmdb", help="only lmdb is supported")


def _add_state_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--level", type=int, help="for the layers' include and exclude rules")
    parser.add_argument("--stage", type=flags.words, metavar="NAME,...", help="likewise")


def _add_log_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--minloglevel", type=int, metavar="N", help="above 0, log nothing")
    for name in _LOG_SWITCHES:
        parser.add_argument(f"--{name}", action=BooleanOptionalAction, help=SUPPRESS)
    for names in (["--log_dir"], ["--stderrthreshold"], ["-v", "--v"]):
        parser.add_argument(*names, help=SUPPRESS)
