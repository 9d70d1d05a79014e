"""Weights as a file holds them, whatever its format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hybridnet.formats import schema

# What the writers take: each LayerParameter with its arrays.
LayerWeights: TypeAlias = Iterable[tuple[schema.Message, Sequence[NDArray[Any]]]]
LayerDiffs: TypeAlias = Sequence[Sequence[NDArray[Any]]]  # For the same layers, or for none.


@dataclass(frozen=True, eq=False)
class StoredBlob:
    """An array from a file. ``values`` may be read-only."""

    values: NDArray[np.float32]
    padded_to_4d: bool = False  # Old files give every blob num, channels, height and width.

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether Caffe would load these values into a parameter of that shape."""
        padding = (1,) * (4 - len(shape)) if self.padded_to_4d else ()
        return self.values.shape == (*padding, *shape)


@dataclass(frozen=True, eq=False)
class StoredLayer:
    """The weights that a file holds for one layer."""

    name: str
    blobs: list[StoredBlob | None]  # Caffe writes a shared blob to HDF5 for its owner alone.
