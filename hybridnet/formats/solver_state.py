"""Caffe's .solverstate files, binary and HDF5."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from hybridnet.errors import ModelError
from hybridnet.formats import lookalikes, schema
from hybridnet.formats.atomic import atomic_write
from hybridnet.formats.caffemodel import blob_from_proto, encode_blob
from hybridnet.formats.hdf5_package import import_h5py
from hybridnet.formats.wire import as_field
from hybridnet.limits import MODEL_BYTES

_HISTORY = schema.SolverState.HISTORY_FIELD_NUMBER


class SolverState(NamedTuple):
    iter: int
    learned_net: str  # The path of the weights.
    current_step: int
    history: Sequence[NDArray[np.float32]]
    progress: str = ""  # Caffe's files have none.


def read_solver_state(path: str | os.PathLike[str]) -> SolverState:
    lookalikes.refuse_failed_download(path)
    state = None
    # Most are h5py's.
    with suppress(DecodeError, OSError, KeyError, RuntimeError, TypeError, ValueError):
        state = _read_hdf5(path) if lookalikes.is_hdf5(path) else _read_binary(path)
    if state is None or not state.learned_net or state.iter < 0:
        raise ModelError(
            f"{path}: this is not a solver state, or it is cut short. Resume from a .solverstate; "
            "a .caffemodel only gives the weights to start from."
        )
    return state


def _read_binary(path: str | os.PathLike[str]) -> SolverState | None:
    if Path(path).stat().st_size > MODEL_BYTES:
        return None
    state = schema.SolverState.FromString(Path(path).read_bytes())
    history = [blob_from_proto(blob).values for blob in state.history]
    if not state.HasField("iter"):
        return None
    return SolverState(state.iter, state.learned_net, state.current_step, history, state.progress)


def _read_hdf5(path: str | os.PathLike[str]) -> SolverState:
    h5py = import_h5py()

    with Path(path).open("rb") as content, h5py.File(content, "r") as file:
        history = [file["history"][str(i)][()] for i in range(len(file["history"]))]
        learned_net, progress = (
            file[x][()].decode() if x in file else "" for x in ("learned_net", "progress")
        )
        return SolverState(
            int(file["iter"][0]), learned_net, int(file["current_step"][0]), history, progress
        )


def write_solver_state(path: str | os.PathLike[str], state: SolverState) -> None:
    scalars: dict[str, Any] = state._asdict()
    history = scalars.pop("history")
    with atomic_write(path) as file:
        file.write(schema.SolverState(**scalars).SerializeToString())
        for array in history:
            file.writelines(as_field(_HISTORY, encode_blob(array)))


def write_hdf5_solver_state(path: str | os.PathLike[str], state: SolverState) -> None:
    h5py = import_h5py()

    with atomic_write(path) as draft, h5py.File(draft, "w") as file:
        for name in ("iter", "current_step"):
            file[name] = np.array([getattr(state, name)], "<i4")
        for name in ("learned_net", "progress"):  # Caffe reads up to a zero byte.
            text = getattr(state, name).encode()
            file[name] = np.array(text, f"S{len(text) + 1}")
        history = file.create_group("history")
        for index, array in enumerate(state.history):
            history.create_dataset(str(index), data=array, dtype="<f4")
