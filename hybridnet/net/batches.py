"""Running any number of samples through a net's own blobs, a batch at a time."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from hybridnet.blob import Blob
from hybridnet.errors import ShapeError
from hybridnet.host_memory import Array
from hybridnet.tensor import as_numbers

Arrays = dict[str, Array]


def in_batches(
    run: Callable[[Arrays], Sequence[Arrays]],
    blobs: Mapping[str, Blob],
    given: Mapping[str, ArrayLike],
) -> list[Arrays]:
    """Pad the last batch with zeros, and join each result along its first axis without them."""
    arrays = {name: np.atleast_1d(as_numbers(values)) for name, values in given.items()}
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) != 1 or 0 in counts.values():
        raise ShapeError(f"Expected the same number of samples for each blob, not {counts}.")
    size, parts = max(blobs[next(iter(arrays))].num, 1), defaultdict(list)
    for start in range(0, max(counts.values()), size):
        batch = {name: np.zeros((size, *x.shape[1:]), np.float32) for name, x in arrays.items()}
        for name, array in arrays.items():
            real = len(samples := array[start : start + size])
            batch[name][:real] = samples
        results = run(batch)
        for index, result in enumerate(results):
            for name, x in result.items():
                parts[index, name].append(
                    np.array(x[:real] if x.shape[:1] == (size,) else x, ndmin=1)
                )
    return [{name: np.concatenate(parts[i, name]) for name in x} for i, x in enumerate(results)]
