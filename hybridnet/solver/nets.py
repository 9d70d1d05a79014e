"""Building the nets that a solver file names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hybridnet.device import CPU, check_device, default_device
from hybridnet.errors import DeviceError, ModelError
from hybridnet.formats import schema
from hybridnet.formats.image_list import locate
from hybridnet.formats.prototxt import read_definition
from hybridnet.glog import log
from hybridnet.net import Net
from hybridnet.net.trainable import Trainable

_TRAINING_SOURCES = ("net", "net_param", "train_net", "train_net_param")


def device_of(param: schema.Message) -> str | None:
    """Only an explicit ``solver_mode: GPU`` asks for one; otherwise nets follow the mode."""
    if not param.HasField("solver_mode") or param.solver_mode == param.CPU:
        return None
    if default_device() != CPU and not param.HasField("device_id"):
        return None
    try:
        return check_device(param.device_id)
    except DeviceError as error:
        raise DeviceError(
            f"it says solver_mode: GPU. {error} To train on the CPU, pass device='cpu' or --cpu."
        ) from None


def check_sources(param: schema.Message) -> None:
    if sum(map(param.HasField, _TRAINING_SOURCES)) != 1:
        raise ModelError(f"set exactly one of {', '.join(_TRAINING_SOURCES)}.")
    own, wanted = len(param.test_net_param) + len(param.test_net), len(param.test_iter)
    if wanted < own or (
        wanted > own and not (param.HasField("net") or param.HasField("net_param"))
    ):
        raise ModelError(f"it has {wanted} test_iter for {own} test net(s).")
    if len(param.test_state) not in (0, wanted):
        raise ModelError(f"it has {len(param.test_state)} test_state for {wanted} test net(s).")


def training_net(param: schema.Message, path: Path | None, **options: Any) -> Net:
    return _build(_training_source(param), path, schema.TRAIN, param.train_state, options)


def nets_for_testing(
    param: schema.Message, path: Path | None, trained: Trainable, weights: Sequence[Any]
) -> list[Net]:
    """They share the trained net's weights. The files are only for layers of their own."""
    shared = [_training_source(param)] * len(param.test_iter)
    sources = [*param.test_net_param, *param.test_net, *shared]
    states = param.test_state or [schema.NetState()] * len(param.test_iter)
    nets = []
    for source, state in zip(sources, states, strict=False):
        nets.append(net := _build(source, path, schema.TEST, state, trained.options))
        for file in weights if net.params.keys() - trained.net.params.keys() else ():
            net.copy_from(file)
        net.share_with(trained.net)
        if own := net._parameters.unfilled():
            log(f"Test net (#{len(nets) - 1}) gets no weights from the training net for {own}.")
    return nets


def _training_source(param: schema.Message) -> Any:
    return getattr(param, next(filter(param.HasField, _TRAINING_SOURCES)))


def _build(
    source: Any, path: Path | None, phase: int, state: schema.Message, options: dict[str, Any]
) -> Net:
    source = locate(source, path) if isinstance(source, str) else source
    level = state.level if state.HasField("level") else read_definition(source).net.state.level
    phase = state.phase if state.HasField("phase") else phase
    return Net(source, phase, level=level, stages=list(state.stage), **options)
