"""The parameters that every sliding-window kernel takes."""

from collections.abc import Mapping
from typing import Any

from hybridnet.plan.schedule import Call
from hybridnet.tensor import Shape


def window_of(call: Call) -> dict[str, Any]:
    """Return the ``Window`` struct for a call on channels-last images."""
    sizes = window_struct(call.value.operands[0].shape, call.out.shape, call.value.attributes)
    return sizes | {"out_pitch": call.out.strides[2]}


def window_struct(x: Shape, out: Shape, attributes: Mapping[str, Any]) -> dict[str, Any]:
    batch, height, width, channels = x
    _, out_height, out_width, out_channels = out
    return {
        "batch": batch,
        "height": height,
        "width": width,
        "channels": channels,
        "out_height": out_height,
        "out_width": out_width,
        "out_channels": out_channels,
        "out_pitch": out_channels,
        "kernel": attributes.get("kernel", (1, 1)),
        "stride": attributes.get("stride", (1, 1)),
        "dilation": attributes.get("dilation", (1, 1)),
        "pad": attributes.get("pad", (0, 0, 0, 0)),
    }
