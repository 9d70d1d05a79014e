"""Bringing the gradient of 3x3 weights within Winograd's reach.

It is a convolution whose kernel is a whole image and whose result is 3x3. With that kernel cut into
tiles, which become channels, it is a convolution of single patches.
"""

from hybridnet.cpu.steps import core
from hybridnet.graph import Value
from hybridnet.primitives.elementwise import UNBOUNDED
from hybridnet.primitives.movement import pad, permute, reshape, take
from hybridnet.primitives.patches import Window, windows
from hybridnet.rounding import ceil_div

_TILE = 4
_PATCH = _TILE + 2
_PATCHES = Window((_PATCH, _PATCH), (_TILE, _TILE), (0, 0), (1, 1))
_MOST_CHANNELS = 256  # Of one part, so that its transformed tiles stay in cache.


def is_weight_gradient(value: Value) -> bool:
    if value.shape[1:3] != (3, 3):
        return False
    plain = {"stride": (1, 1), "dilation": (1, 1), "groups": 1, **UNBOUNDED}
    _, samples, *kernel = value.operands[1].shape
    fills_vectors = samples >= core().lanes // 2
    is_plain = plain.items() <= value.attributes.items() and len(value.inputs) == 2
    is_plain &= "formula" not in value.attributes  # It would apply to each part.
    return is_plain and min(kernel) > _TILE and fills_vectors


def in_tiles(value: Value) -> list[Value]:
    """Return convolutions that add up to it, each for a few rows of tiles."""
    (x, dy), pads = value.inputs, value.attributes["pad"]
    outputs, samples, *size = dy.shape
    down, across = tiles = [ceil_div(side, _TILE) for side in size]
    spare = [count * _TILE - side for count, side in zip(tiles, size, strict=True)]
    # Both are padded channels-last, as they lie.
    x = pad(permute(x, (3, 1, 2, 0)), {1 + i: (pads[i], pads[2 + i] + spare[i]) for i in (0, 1)})
    x = permute(windows(permute(x, (3, 0, 1, 2)), window=_PATCHES), (0, 2, 3, 4, 5, 1))
    dy = pad(permute(dy, (1, 2, 3, 0)), {1 + i: (0, spare[i]) for i in (0, 1)})
    dy = permute(reshape(dy, (samples, down, _TILE, across, _TILE, outputs)), (1, 3, 0, 2, 4, 5))

    parts, step = [], max(_MOST_CHANNELS // (across * samples), 1)
    for rows in (range(down)[top : top + step] for top in range(0, down, step)):
        channels = len(rows) * across * samples
        patches = reshape(take(x, {3: rows}), (x.shape[0], _PATCH, _PATCH, channels))
        kernel = permute(
            reshape(take(dy, {0: rows}), (channels, _TILE, _TILE, outputs)), (3, 0, 1, 2)
        )
        parts.append(value.replace(patches, kernel, None, None, None, pad=(0, 0, 0, 0)))
    return parts
