"""The primitives that a warp's lanes call together. Each number is an array over the lanes."""

import numpy as np

from hybridnet.cuda.language import WARP

QUAD = np.arange(4)[:, None]


def load4(source, index):
    if source.ndim == 2:  # A local array, with a column for each lane.
        assert index % 4 == 0
        quad = source[index : index + 4].copy()
    else:
        assert not np.count_nonzero(index & 3)
        quad = source.take(index + QUAD)
    return quad[0], quad[1], quad[2], quad[3]


def load_matrices(shared, index):
    return np.transpose(load4(shared, index)).reshape(4, WARP)


def values_in(words, is_bf16):
    """Add a last axis for the values in a word."""
    words = np.ascontiguousarray(words, np.float32)[..., None]
    if is_bf16:
        return (words.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    assert not (words.view(np.uint32)[~np.isnan(words)] & 0x1FFF).any(), "not rounded"
    return words


def product(a, b, is_bf16):
    """Return each lane's part of a @ b.T, given each lane's part of a, and all of b."""
    a = values_in(a, is_bf16).reshape(2, 2, 8, 4, -1).transpose(1, 2, 0, 3, 4).reshape(16, -1)
    whole = a.astype(np.float64) @ values_in(b, is_bf16).reshape(len(b), -1).T
    return whole.reshape(2, 8, -1, 4, 2).transpose(2, 0, 4, 1, 3).reshape(-1, WARP)


def mma(is_bf16, a, b, sums):
    b = np.reshape(b, (2, 8, 4)).transpose(1, 0, 2).reshape(8, 8)
    return (sums + product(a, b, is_bf16)).astype(np.float32)


def warpgroup_mma(a, shared, at, sums, columns, words, is_bf16):
    (at,) = set(at.tolist())
    assert at % (8 * words) + 8 <= words
    # The swizzle works on addresses: bits 7 and up of one flip its bits 4 and up.
    places = at + words * np.arange(columns)[:, None] + np.arange(8)
    sums += product(a, shared[places ^ (places >> 5) % (words // 4) << 2], is_bf16)
