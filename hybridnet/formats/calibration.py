"""The file that keeps a net's calibration for int8."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hybridnet.errors import ModelError
from hybridnet.formats.atomic import atomic_write
from hybridnet.formats.text import read_json

_FORMAT = "hybridnet calibration 1"


class Calibration(NamedTuple):
    # For each layer, the largest size of its inputs and whether any was negative; None for float32.
    layers: Mapping[str, tuple[float, bool] | None]
    weights_crc32: int
    pixels: Mapping[str, Any] | None = None  # How photos were made into inputs, if that is known.


def write_calibration(path: str | os.PathLike[str], calibration: Calibration) -> None:
    layers = {
        name: x and {"peak": x[0], "is_signed": x[1]} for name, x in calibration.layers.items()
    }
    content = {"format": _FORMAT, **calibration._asdict(), "layers": layers}
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=1).encode())


def is_calibration(path: str | os.PathLike[str]) -> bool:
    with Path(path).open("rb") as file:
        return _FORMAT.encode() in file.read(256)


def read_calibration(path: str | os.PathLike[str], checksum: int) -> Calibration:
    """Refuse one that was measured with weights of another checksum."""
    content = read_json(path, "a calibration")
    try:
        if content["format"] != _FORMAT:
            raise ValueError(f"its format is {content['format']!r}")
        layers = {name: _reach(name, entry) for name, entry in content["layers"].items()}
        calibration = Calibration(layers, content["weights_crc32"], content["pixels"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{path} is not a calibration that can be used: {error!r}") from None
    if calibration.weights_crc32 != checksum:
        raise ModelError(f"{path} was measured with other weights. Calibrate again.")
    return calibration


def _reach(name: str, entry: Mapping[str, float] | None) -> tuple[float, bool] | None:
    if entry is None:
        return None
    if not (1e-30 < entry["peak"] < 1e30 and isinstance(entry["is_signed"], bool)):
        raise ValueError(f"the layer {name!r} has {entry}")
    return float(entry["peak"]), entry["is_signed"]
