"""The package `h5py`, which is optional on a Python that it has no wheel for."""

import importlib
from types import ModuleType

from hybridnet.errors import HybridnetError


def import_h5py() -> ModuleType:
    try:
        return importlib.import_module("h5py")
    except ImportError as error:
        raise HybridnetError(
            f"HDF5 files need the package h5py: pip install 'hybridnet[hdf5]'. ({error})"
        ) from error
