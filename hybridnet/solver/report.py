"""Caffe's log lines about a net's outputs."""

from collections.abc import Mapping

from hybridnet.formats.names import one_line
from hybridnet.glog import log
from hybridnet.host_memory import Array
from hybridnet.net import Net


def log_outputs(role: str, net: Net, outputs: Mapping[str, Array]) -> None:
    weights = net.blob_loss_weights
    values = ((name, value) for name, array in outputs.items() for value in array.flat)
    for index, (name, value) in enumerate(values):
        log(f"    {role} net output #{index}: {described(name, value, weights[name])}")


def described(name: str, value: float, loss_weight: float) -> str:
    share = f" (* {loss_weight:g} = {loss_weight * value:g} loss)" if loss_weight else ""
    return f"{one_line(name)} = {value:g}{share}"
