"""The package `h5py`, which is optional on a Python that it has no wheel for."""

from types import ModuleType

from hybridnet.errors import HybridnetError
from hybridnet.forks import import_before_fork


def import_h5py() -> ModuleType:
    try:
        return import_before_fork("h5py")
    except ImportError as error:
        raise HybridnetError(
            f"HDF5 files need the package h5py: pip install 'hybridnet[hdf5]'. ({error})"
        ) from error
