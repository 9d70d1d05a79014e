"""Choosing a product's tile, and how far to split it along its depth, from its sizes alone."""

from typing import NamedTuple

from hybridnet.cuda.tile import Tile
from hybridnet.rounding import ceil_div

SHAPES = ((128, 128), (128, 64), (128, 32), (64, 64), (64, 32))  # Rows and columns.
_MOST_ROUNDS = 6  # Of blocks on each multiprocessor, in a split product.


class Tiling(NamedTuple):
    tile: Tile
    share_steps: int  # The steps that one block takes.


class _Costs(NamedTuple):
    """In microseconds, fitted to every layer of the benchmark nets on an H100."""

    arithmetic: float  # One step of a million sums.
    loading: float  # A million words.
    storing: float  # A million sums.
    step_latency: float  # Blocks that run at once overlap these two.
    block_latency: float


_WITH_FLOATS = _Costs(135, 130, 60, 0.3, 1.0)
_WITH_TENSOR_CORES = _Costs(0, 45, 50, 0.3, 1.4)
# A split product has a second launch, in which each thread reads one sum of every share.
_SUMMING_LATENCY, _SHARE_LATENCY, _SUMMING = 2.0, 0.05, 1.0


def choose(
    pixels: int, outputs: int, groups: int, steps: int, precision: str, multiprocessors: int
) -> Tiling:
    """Small tiles load more, and large ones leave multiprocessors idle or are partly empty."""
    costs = _WITH_FLOATS if precision == "fp32" else _WITH_TENSOR_CORES
    times = {}
    for tile in (Tile(*shape, precision) for shape in SHAPES):
        tiles = ceil_div(pixels, tile.rows) * ceil_div(outputs, tile.columns) * groups
        for rounds in range(_MOST_ROUNDS + 1):
            share_steps = ceil_div(steps, max(rounds * multiprocessors // tiles, 1))
            shares = ceil_div(steps, share_steps)
            time = _time(costs, tile, ceil_div(tiles * shares, multiprocessors), share_steps)
            if shares > 1:
                sums = pixels * outputs * groups / 1e6
                time += _SUMMING_LATENCY + shares * (_SHARE_LATENCY + sums * _SUMMING)
            times[Tiling(tile, share_steps)] = time
    return min(times, key=times.__getitem__)


def _time(costs: _Costs, tile: Tile, blocks: int, steps: int) -> float:
    """How long a multiprocessor takes over its blocks."""
    sums, words = tile.rows * tile.columns / 1e6, tile.stage_size / 1e6
    work = steps * (sums * costs.arithmetic + words * costs.loading) + sums * costs.storing
    latency = steps * costs.step_latency + costs.block_latency
    return blocks * work + ceil_div(blocks, tile.blocks_at_once) * latency
