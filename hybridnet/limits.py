"""How large an input may be. Each limit is far above real use, and docs/limits.md states it."""

import math
from collections.abc import Sequence

from hybridnet.errors import ModelError, ShapeError

TEXT_BYTES = 2**26  # A prototxt or a solver file.
LIST_BYTES = 2**31  # A list of images or of labels.
MODEL_BYTES = 2**31 - 1  # A caffemodel or an ONNX file: the most that protobuf can parse.
NESTING = 64  # Messages within messages.
LAYERS = 100_000
UNROLLED_STEPS = 10_000  # That one layer records apart: times in a sequence, or taps of a window.
AXES = 32
DECLARED_VALUES = 2**40  # In a shape, which costs nothing until it is used.
TENSOR_VALUES = 2**31 - 1  # In memory. GPU kernels index with 32 bits.
TABLE_VALUES = 2**26  # That a layer works out from its shapes, such as prior boxes.
WINDOW_SPAN = 2**30  # A padded side, a window and its stride together, so that no sum overflows.
IMAGE_PIXELS = 2**28


def check_count(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise ModelError(f"it has {count:,} {things}, and the limit is {limit:,}.")


def check_tensor(shape: Sequence[int]) -> None:
    """Call it before taking the memory: the system may promise more than it has."""
    if (size := math.prod(shape)) > TENSOR_VALUES:
        raise ShapeError(
            f"Cannot allocate {4 * size / 2**30:,.1f} GiB for {size:,} values: a tensor holds "
            "fewer than 2**31. Use a smaller batch or input."
        )


def check_table(size: int, things: str) -> None:
    if size > TABLE_VALUES:
        raise ShapeError(f"its {things} take {size:,} values, and the limit is {TABLE_VALUES:,}.")
