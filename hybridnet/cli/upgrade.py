"""The three ``upgrade_*`` tools: files of older Caffes, rewritten in the current form."""

from argparse import Namespace
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from hybridnet.errors import ModelError
from hybridnet.formats import schema
from hybridnet.formats.atomic import atomic_write
from hybridnet.formats.prototxt import read_definition, read_solver
from hybridnet.formats.upgrade import upgrade
from hybridnet.glog import log
from hybridnet.solver.settings import spell_type


def run(args: Namespace) -> int:
    message = _READERS[args.command](Path(args.input))
    is_text = args.command.endswith("_text")
    with atomic_write(args.output) as file:
        file.write(text_format.MessageToBytes(message) if is_text else message.SerializeToString())
    form = "text" if is_text else "binary"
    log(f"Wrote upgraded {type(message).__name__} {form} proto to {args.output}")
    return 0


def _net_text(path: Path) -> schema.Message:
    return read_definition(path).net


def _net_binary(path: Path) -> schema.Message:
    try:
        net = schema.NetParameter.FromString(path.read_bytes())
    except DecodeError:
        net = schema.NetParameter()
    if not net.layer and not net.layers:
        raise ModelError(f"{path}: this is not a binary caffemodel, or it is cut short.")
    if not net.input_dim and not net.input_shape:
        net.ClearField("input")  # Old weights name the inputs without their shapes.
    try:
        upgrade(net)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    return net


def _solver_text(path: Path) -> schema.Message:
    solver = read_solver(path)
    try:
        spell_type(solver)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    return solver


_READERS = {
    "upgrade_net_proto_text": _net_text,
    "upgrade_net_proto_binary": _net_binary,
    "upgrade_solver_proto_text": _solver_text,
}
