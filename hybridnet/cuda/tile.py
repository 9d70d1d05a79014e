"""One step of a block's matrix product, from shared memory to sums in registers.

A *stage* has a line of DEPTH values for each of the tile's rows of activations, and then one for
each of its columns of weights. The loops here have constant bounds and no branches, or the sums
would leave the registers.
"""

from collections.abc import Callable
from typing import NamedTuple

from hybridnet.cuda import language
from hybridnet.cuda.language import Pointer, Quad, device_function, int32, load4, store4
from hybridnet.cuda.packing import pair4

DEPTH = 32
PAIRED = "paired"  # As bf16, but the activations come in pairs too, and count as half as many.
HELD = 32  # The most operands that a thread keeps in registers.
# A block's shared memory, if 2 or 3 are to fit on an H100's multiprocessor. One fits on any other.
_SHARED_WORDS = {2: 96 * 256, 3: 72 * 256}


class Tile(NamedTuple):
    rows: int
    columns: int
    precision: str  # Or PAIRED.

    @property
    def blocks_at_once(self) -> int:
        """On a multiprocessor: as many as have the registers that they need."""
        few_sums = self.rows * self.columns <= (4096 if self.precision == "fp32" else 8192)
        return 3 if few_sums else 2

    @property
    def stages(self) -> int:
        """One is in use while the others are on their way."""
        return _SHARED_WORDS[self.blocks_at_once] // self.stage_size

    @property
    def weight_words(self) -> int:
        """In a line."""
        return DEPTH // 2 if self.precision == "bf16" else DEPTH

    @property
    def stage_size(self) -> int:
        return self.rows * DEPTH + self.columns * self.weight_words

    @property
    def spill_pitch(self) -> int:
        return self.columns + 8  # Four rows of sums then lie in different banks.


class Arithmetic(NamedTuple):
    multiply: Callable[[Pointer, int, Pointer, Pointer, int], None]
    spill: Callable[[Pointer, Pointer, int], None]  # Writes the sums to shared memory, by rows.


@device_function
def place(line: int, quad: int, words: int) -> int:
    """Where a quad lies among lines of 16 or 32 words.

    Any eight lines in a row use all 32 banks. Hopper's tensor cores expect this very swizzle.
    """
    return int32(line * words + (quad ^ (line * words >> 5) & (words // 4 - 1)) * 4)


def with_floats(tile: Tile) -> Arithmetic:
    """The block is 16 x 16 threads, and each has every 16th row and column."""
    rows, down, across, pitch = tile.rows, tile.rows // 16, tile.columns // 16, tile.spill_pitch

    @device_function
    def position(thread: int) -> tuple[int, int]:
        """Lanes in Z order: shared memory is twice as fast if pairs of them read the same quad."""
        row = thread >> 1 & 1 | thread >> 3 & 2 | thread >> 4 & 12
        return row, thread & 1 | thread >> 1 & 6 | thread >> 2 & 8

    @device_function
    def multiply(shared: Pointer, stage: int, sums: Pointer, held: Pointer, thread: int) -> None:
        row, column = position(thread)
        for quad in range(DEPTH // 4):
            for j in range(across):
                at = stage + place(column, quad, DEPTH) + (rows + 16 * j) * DEPTH
                store4(held, 4 * j, load4(shared, at))
            for i in range(down):
                a = load4(shared, stage + place(row, quad, DEPTH) + 16 * i * DEPTH)
                for j in range(across):
                    b, total = load4(held, 4 * j), sums[i * across + j]
                    sums[i * across + j] = (
                        total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
                    )

    @device_function
    def spill(shared: Pointer, sums: Pointer, thread: int) -> None:
        row, column = position(thread)
        for i in range(down):
            for j in range(across):
                shared[(row + 16 * i) * pitch + column + 16 * j] = sums[i * across + j]

    return Arithmetic(multiply, spill)


def with_tensor_cores(tile: Tile, by_warpgroups: bool) -> Arithmetic:
    """A warp has 16 rows. If the tile has only 64, two warps share the columns.

    Weights were rounded before, and float32 activations are on their way through the registers.
    With warpgroups, ``multiply`` only begins the work: `language.wait_for_products` ends it.
    """
    rows, words, pitch = tile.rows, tile.weight_words, tile.spill_pitch
    is_bf16, pairs_here = tile.precision != "tf32", tile.precision == "bf16"
    warps_down, slices = rows // 16, words // 8
    width = tile.columns * warps_down // 8

    @device_function
    def corner(thread: int) -> tuple[int, int]:
        return thread // 32 % warps_down * 16, thread // 32 // warps_down * width

    @device_function
    def rounded(shared: Pointer, stage: int, line: int, half: int, index: int) -> Quad:
        """Return the lane's part of a slice of the activations: 8 words of 16 rows."""
        if pairs_here:
            a = language.load_matrices(shared, stage + place(line, 4 * index + half, DEPTH))
            b = language.load_matrices(shared, stage + place(line, 4 * index + half + 2, DEPTH))
            return pair4(a, b)
        a = language.load_matrices(shared, stage + place(line, 2 * index + half, DEPTH))
        if is_bf16:
            return a
        nearest = language.to_tf32
        return nearest(a[0]), nearest(a[1]), nearest(a[2]), nearest(a[3])

    @device_function
    def multiply(shared: Pointer, stage: int, sums: Pointer, held: Pointer, thread: int) -> None:
        (row, column), lane = corner(thread), thread % 32
        weights = int32(stage + rows * DEPTH + column * words)
        for i in range(slices):
            store4(held, 4 * i, rounded(shared, stage, row + lane % 16, lane // 16, i))
        if by_warpgroups:
            language.begin_products()
            for i in range(slices):
                a = load4(held, 4 * i)
                language.warpgroup_mma(a, shared, weights + 8 * i, sums, width, words, is_bf16)
            language.commit_products()
            return
        for i in range(slices):
            first = weights + place(lane // 16 * 8 + lane % 8, 2 * i + lane // 8 % 2, words)
            for j in range(width // 16):
                a, b = load4(held, 4 * i), language.load_matrices(shared, first + 16 * j * words)
                for half in range(2):
                    at, pair = 8 * j + 4 * half, (b[2 * half], b[2 * half + 1])
                    if is_bf16:
                        store4(sums, at, language.mma_bf16(a, pair, load4(sums, at)))
                    else:
                        store4(sums, at, language.mma_tf32(a, pair, load4(sums, at)))

    @device_function
    def spill(shared: Pointer, sums: Pointer, thread: int) -> None:
        row, column = corner(thread)
        first = (row + thread % 32 // 4) * pitch + column + thread % 4 * 2
        for j in range(width // 8):
            at, total = first + 8 * j, load4(sums, 4 * j)
            shared[at], shared[at + 1] = total[0], total[1]
            shared[at + 8 * pitch], shared[at + 8 * pitch + 1] = total[2], total[3]

    return Arithmetic(multiply, spill)
