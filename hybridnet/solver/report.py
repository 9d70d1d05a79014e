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
        share = f" (* {weights[name]:g} = {weights[name] * value:g} loss)" if weights[name] else ""
        log(f"    {role} net output #{index}: {one_line(name)} = {value:g}{share}")
