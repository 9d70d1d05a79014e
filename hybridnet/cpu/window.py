"""The parameters that every sliding-window kernel takes."""

from typing import Any

from hybridnet.plan.schedule import Call


def window_of(call: Call) -> dict[str, Any]:
    """Return the ``Window`` struct for a call on channels-last images."""
    attributes = call.value.attributes
    batch, height, width, channels = call.value.operands[0].shape
    _, out_height, out_width, out_channels = call.out.shape
    return {
        "batch": batch,
        "height": height,
        "width": width,
        "channels": channels,
        "out_height": out_height,
        "out_width": out_width,
        "out_channels": out_channels,
        "out_pitch": call.out.strides[2],
        "kernel": attributes.get("kernel", (1, 1)),
        "stride": attributes.get("stride", (1, 1)),
        "dilation": attributes.get("dilation", (1, 1)),
        "pad": attributes.get("pad", (0, 0, 0, 0)),
    }
