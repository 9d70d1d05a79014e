"""One step of a block's matrix product, from shared memory to sums in registers.

A *stage* holds DEPTH values of each of the tile's rows of activations, and then of each of its
columns of weights. Each half of the block's threads owns half of the rows. The loops here have
constant bounds and no branches, or the sums would leave the registers.
"""

from collections.abc import Callable
from typing import NamedTuple

from hybridnet.cuda import language
from hybridnet.cuda.language import THREADS, Pointer, device_function, int32, load4, store4

DEPTH = 16
HALF = THREADS // 2


class Arithmetic(NamedTuple):
    multiply: Callable[[Pointer, int, Pointer, Pointer, int], None]
    spill: Callable[[Pointer, Pointer, int], None]  # Writes a half's sums to shared memory.


@device_function
def place(line: int, chunk: int) -> int:
    """Where four values of a line lie. Swizzled: any eight lines in a row use all 32 banks."""
    return int32(line * DEPTH + (chunk ^ (line >> 1) & 3) * 4)


def spill_pitch(columns: int) -> int:
    return columns + 8  # Four rows of tensor-core sums then lie in different banks.


def with_floats(rows: int, columns: int) -> Arithmetic:
    """A half is 8 x 16 threads, and each has every 8th row and every 16th column."""
    down, across, pitch = rows // 16, columns // 16, spill_pitch(columns)

    @device_function
    def multiply(shared: Pointer, stage: int, sums: Pointer, weights: Pointer, thread: int) -> None:
        row, column = thread // HALF * (rows // 2) + thread % HALF // 16, rows + thread % 16
        for chunk in range(DEPTH // 4):
            for j in range(across):
                values = load4(shared, stage + place(column, chunk) + j * 16 * DEPTH)
                store4(weights, 4 * j, values)
            for i in range(down):
                a = load4(shared, stage + place(row, chunk) + i * 8 * DEPTH)
                for j in range(across):
                    b, total = load4(weights, 4 * j), sums[i * across + j]
                    sums[i * across + j] = (
                        total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
                    )

    @device_function
    def spill(shared: Pointer, sums: Pointer, thread: int) -> None:
        first = thread % HALF // 16 * pitch + thread % 16
        for i in range(down):
            for j in range(across):
                shared[first + 8 * i * pitch + 16 * j] = sums[i * across + j]

    return Arithmetic(multiply, spill)


def with_tensor_cores(rows: int, columns: int, is_bf16: bool) -> Arithmetic:
    """A half is four warps side by side, and each has pieces of 16 rows by 8 columns."""
    down, across, pitch = rows // 32, columns // 32, spill_pitch(columns)

    @device_function
    def multiply(shared: Pointer, stage: int, sums: Pointer, weights: Pointer, thread: int) -> None:
        lane = thread % 32
        row = thread // HALF * (rows // 2) + lane % 16
        column = rows + thread % HALF // 32 * (columns // 4) + lane % 8
        for j in range(across):
            b = language.load_matrices(shared, stage + place(column, lane // 8) + j * 8 * DEPTH)
            store4(weights, 4 * j, b)
        for i in range(down):
            near = language.load_matrices(shared, stage + place(row, lane // 16) + i * 16 * DEPTH)
            far = language.load_matrices(
                shared, stage + place(row, lane // 16 + 2) + i * 16 * DEPTH
            )
            for j in range(across):
                b, total = load4(weights, 4 * j), load4(sums, 4 * (i * across + j))
                if is_bf16:  # Any order along the depth will do, if both operands have it.
                    a = (
                        language.to_bf16_pair(near[0], far[0]),
                        language.to_bf16_pair(near[1], far[1]),
                        language.to_bf16_pair(near[2], far[2]),
                        language.to_bf16_pair(near[3], far[3]),
                    )
                    pairs = language.to_bf16_pair(b[0], b[2]), language.to_bf16_pair(b[1], b[3])
                    total = language.mma_bf16(a, pairs, total)
                else:
                    total = language.mma_tf32(near, (b[0], b[1]), total)
                    total = language.mma_tf32(far, (b[2], b[3]), total)
                store4(sums, 4 * (i * across + j), total)

    @device_function
    def spill(shared: Pointer, sums: Pointer, thread: int) -> None:
        first = thread % 32 // 4 * pitch + thread % HALF // 32 * (columns // 4) + thread % 4 * 2
        for i in range(down):
            for j in range(across):
                at, total = first + 16 * i * pitch + 8 * j, load4(sums, 4 * (i * across + j))
                shared[at], shared[at + 1] = total[0], total[1]
                shared[at + 8 * pitch], shared[at + 8 * pitch + 1] = total[2], total[3]

    return Arithmetic(multiply, spill)
