"""What kernels are written in: Numba's ``cuda``, and the primitives that it lacks.

Kernels and their helpers are plain Python functions. ``intrinsics`` gives each primitive its PTX;
the bodies here say what it means, and are what the simulator runs.

Numba widens float32 to float64 next to any Python number, and integers to 64 bits in any
arithmetic. So every float literal is wrapped in ``float32``, and every index in ``int32``.
"""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
from numpy import float32

from hybridnet.rounding import ceil_div

if not hasattr(np, "row_stack"):  # numba-cuda still uses this name, which NumPy 2.5 removed.
    vars(np)["row_stack"] = np.vstack

from numba import config, cuda

__all__ = ["cuda", "float32"]

IS_SIMULATED = bool(config.ENABLE_CUDASIM)
THREADS = 256  # In every block.
WARP = 32
# In bytes. The simulator refuses to be told.
VECTOR_ALIGNMENT, SWIZZLE_ALIGNMENT = (None, None) if IS_SIMULATED else (16, 1024)
ZERO, ONE, INFINITY = float32(0), float32(1), float32(np.inf)
ZEROS = (ZERO, ZERO, ZERO, ZERO)

Pointer = Any  # To float32 values; a shared or local array will do too.
Operands = tuple[Pointer, ...]  # The output, then the inputs.
Float = Any
Quad = tuple[Float, Float, Float, Float]
Kernel = Callable[[Operands, Any], None]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Constants = ParamSpec("_Constants")

device_functions: list[Callable[..., Any]] = []
kernel_names: dict[Kernel, tuple[Hashable, ...]] = {}
blocks_at_once: dict[Kernel, int] = {}  # On a multiprocessor, if not 2. It limits the registers.


def device_function(function: _Function) -> _Function:
    """Let kernels call a function. It may not use ``cuda``: simulators swap only a kernel's."""
    device_functions.append(function)
    return function


def specialised(factory: Callable[_Constants, Kernel]) -> Callable[_Constants, Kernel]:
    """Make each kernel of a family once, and name it by its compile-time constants."""

    @functools.cache
    def make(*constants: Any) -> Kernel:
        kernel = factory(*constants)  # type: ignore[call-arg]
        kernel_names[kernel] = (factory.__name__, *(getattr(x, "__name__", x) for x in constants))
        return kernel

    return make  # type: ignore[return-value]


class Divisor(NamedTuple):
    """A GPU has no integer division, but a multiply and a shift give the same below 2**31."""

    value: int
    multiplier: np.uint32
    shift: int

    @classmethod
    def of(cls, value: int) -> "Divisor":
        value = max(value, 1)
        shift = 31 + (value - 1).bit_length()
        return cls(value, np.uint32(ceil_div(1 << shift, value)), shift)


@device_function
def divide(a: int, divisor: Divisor) -> tuple[int, int]:
    quotient = int32(wide_product(a, divisor.multiplier) >> divisor.shift)
    return quotient, int32(a - quotient * divisor.value)


def int32(x: Any) -> int:
    return x if type(x) is int and 0 <= x < 2**31 else (int(x) + 2**31) % 2**32 - 2**31


def is_within(index: int, size: int) -> bool:
    """One unsigned comparison."""
    return 0 <= index < size


def wide_product(a: int, b: np.uint32) -> int:
    return a * int(b)


def _quietly(function: Callable[..., Any]) -> Callable[..., Float]:
    """A GPU gives infinity or NaN where ``math`` would raise."""
    return lambda *arguments: np.errstate(all="ignore")(function)(*arguments)


exp, log, sqrt, tanh, power = map(_quietly, (np.exp, np.log, np.sqrt, np.tanh, np.power))


def erf(x: Float) -> Float:
    return float32(math.erf(x))


def load4(source: Pointer, index: int) -> Quad:
    """One 128-bit load, from a multiple of 16 bytes."""
    return source[index], source[index + 1], source[index + 2], source[index + 3]


def store4(target: Pointer, index: int, values: Quad) -> None:
    target[index : index + 4] = values


@device_function
def add4(a: Quad, b: Quad) -> Quad:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


def copy_async(
    shared: Pointer, at: int, source: Pointer, index: int, exists: bool, is_reused: bool
) -> None:
    """Begin to copy four values to shared memory; or four zeros, without reading the source.

    Going through the L1 cache is slower, unless they are reused, which must be a constant.
    """
    store4(shared, at, load4(source, index) if exists else ZEROS)


def commit_copies() -> None:
    """Make a group of this thread's copies since the last group."""


def wait_for_copies(pending: int) -> None:
    """Wait until all but a constant number of this thread's newest groups have arrived."""


def prefetch(source: Pointer, index: int) -> None:
    """Ask for a value's line to be brought to the L2 cache, where it cannot go stale."""


def wait_for_earlier_kernels() -> None:
    """A kernel may start before the last has ended, and must not touch operands until this.

    The compiler puts it first in each kernel that does not say where.
    """


def _bits_to_round(x: Float) -> Any:
    """Of a value or an array. Rounding some NaNs' own bits would make numbers of them."""
    return np.where(x == x, float32(x).view(np.uint32), 0x7FFF0000)[()]


def to_tf32(x: Float) -> Float:
    """Round to 10 bits of fraction, ties either way. Tensor cores truncate, and that adds up."""
    return ((_bits_to_round(x) + 0x1000) & 0xFFFFE000).view(float32)


def to_bf16_pair(low: Float, high: Float) -> Float:
    """Round both to bfloat16, ties to even, as the two halves of a word."""
    low, high = ((x + 0x7FFF + (x >> 16 & 1)) >> 16 for x in map(_bits_to_round, (low, high)))
    return (high << 16 | low).view(float32)


def from_bf16_pair(word: Float) -> tuple[Float, Float]:
    bits = int(word.view(np.uint32))
    low, high = (np.uint32(half & 0xFFFF0000).view(float32) for half in (bits << 16, bits))
    return low, high


# A warp's 32 lanes call these together, so the simulator cannot run them. Lane 4 * g + t holds
# (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4) of a 16 x 8 matrix of words `a`; the first and
# third of those of an 8 x 8 matrix `b`; and (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1) of
# the sums.


def load_matrices(shared: Pointer, index: int) -> Quad:
    """Load four 8 x 4 matrices, each lane naming one row. Lane 4 * g + t gets (g, t) of each."""
    raise NotImplementedError


def mma_tf32(a: Quad, b: tuple[Float, Float], sums: Quad) -> Quad:
    """sums + a @ b.T"""
    raise NotImplementedError


def mma_bf16(a: Quad, b: tuple[Float, Float], sums: Quad) -> Quad:
    """The same, with two values in each word."""
    raise NotImplementedError


# Hopper's tensor cores work in the background, for four warps at a time, and read `b` themselves.


def publish_copies() -> None:
    """Let the tensor cores see the copies that this thread has waited for, after a barrier."""


def begin_products() -> None:
    """Hand the registers that the next products use over to the tensor cores."""


def warpgroup_mma(
    a: Quad, shared: Pointer, at: int, sums: Pointer, columns: int, words: int, is_bf16: bool
) -> None:
    """Begin ``sums += a @ b.T``, with four sums for each 8 of a constant number of columns.

    ``b`` is 8 words of each of that many lines of 16 or 32 words, as ``tile.place`` lays them out.
    The first line is the first of its pattern of eight.
    """
    raise NotImplementedError


def commit_products() -> None:
    pass


def wait_for_products() -> None:
    """Until then, the sums are not ready and ``b`` is in use."""
