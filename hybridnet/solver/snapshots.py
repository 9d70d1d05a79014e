"""Saving a run, and taking it up again."""

import functools
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hybridnet.errors import ModelError, TrainingError
from hybridnet.formats import schema
from hybridnet.formats.caffemodel import write_weights
from hybridnet.formats.hdf5_package import import_h5py
from hybridnet.formats.hdf5_weights import write_hdf5_weights
from hybridnet.formats.names import one_line
from hybridnet.formats.solver_state import (
    SolverState,
    read_solver_state,
    write_hdf5_solver_state,
    write_solver_state,
)
from hybridnet.glog import log
from hybridnet.layers.fillers import pass_generator
from hybridnet.limits import MODEL_BYTES
from hybridnet.net.trainable import Trainable
from hybridnet.solver.rates import drops_so_far
from hybridnet.tensor import Tensor


class Snapshots:
    def __init__(
        self,
        param: schema.Message,
        path: Path | None,
        nets: Sequence[Trainable],
        history: Sequence[Tensor],
    ) -> None:
        self._param, self._nets, self._history = param, nets, history
        self._solver_stem = path.with_suffix("") if path else Path("solver")
        self._own_state: Path | None = None  # The last that was saved or restored.

    @property
    def _prefix(self) -> str:
        """Without one, or with a folder, files are named after the solver file."""
        prefix: str = self._param.snapshot_prefix
        if prefix and Path(prefix).is_dir():
            return str(Path(prefix, self._solver_stem.name))
        return prefix or str(self._solver_stem)

    def check_writable(self) -> None:
        if self._param.snapshot_format == self._param.HDF5:
            import_h5py()
        elif 4 * sum(tensor.size for tensor in self._history) > MODEL_BYTES:
            raise ModelError(
                "A snapshot would exceed the 2 GiB that a binary one can hold. Set "
                "snapshot_format: HDF5."
            )
        folder = Path(f"{self._prefix}_").parent
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            message = f"{error.strerror}, so snapshots cannot be written to this folder"
            raise OSError(error.errno, message, str(folder)) from None

    def save(self, iteration: int, followers: Sequence[dict[str, Any]] = ()) -> None:
        """The state comes second, so that whenever it exists its weights do.

        ``followers`` has the progress of each replica but the root.
        """
        net, param = self._nets[0].net, self._param
        if problem := net._parameters.diverged():
            raise TrainingError(
                f"At iteration {iteration}, {problem}, so no snapshot was written. Lower base_lr, "
                "or set clip_gradients."
            )
        is_hdf5 = param.snapshot_format == param.HDF5
        kind, ending = ("HDF5", ".h5") if is_hdf5 else ("binary proto", "")
        weights, state = (
            f"{self._prefix}_iter_{iteration}.{x}{ending}" for x in ("caffemodel", "solverstate")
        )
        if Path(state).resolve() != self._own_state:
            Path(state).unlink(missing_ok=True)  # Another run's must not get this run's weights.
        log(f"Snapshotting to {kind} file {one_line(weights)}")
        layers = net.layers if param.snapshot_diff else []
        diffs = [[blob.gradient.read() for blob in layer.blobs] for layer in layers]
        write_net = write_hdf5_weights if is_hdf5 else write_weights
        net._save(functools.partial(write_net, diffs=diffs), weights)
        log(f"Snapshotting solver state to {kind} file {one_line(state)}")
        progress = self.progress() | {"type": param.type, "followers": list(followers)}
        history = [tensor.read() for tensor in self._history]
        write = write_hdf5_solver_state if is_hdf5 else write_solver_state
        write(
            state,
            SolverState(
                iteration, weights, drops_so_far(param, iteration), history, json.dumps(progress)
            ),
        )
        self._own_state = Path(state).resolve()

    def restore(self, path: str | os.PathLike[str]) -> tuple[int, list[dict[str, Any]]]:
        """Return the iteration, and the progress of any followers."""
        state = read_solver_state(path)
        if [x.size for x in state.history] != [x.size for x in self._history]:
            raise ModelError(
                f"{path}: its {len(state.history)} histories do not fit the {len(self._history)} "
                f"that {self._param.type} has for this net. Is it from another net or solver type?"
            )
        try:
            progress: dict[str, Any] = json.loads(state.progress or "{}")
        except ValueError:
            raise ModelError(f"{path}: the file is damaged.") from None
        types = {progress.get("type", self._param.type), self._param.type}
        if len(types) > 1 and types != {"SGD", "Nesterov"}:  # Those two keep the same history.
            raise ModelError(
                f"{path}: {self._param.type} cannot go on from the history of {progress['type']}. "
                "Start from the snapshot's weights instead."
            )
        # The twin beside it is the right one even if the folder has been moved or copied.
        beside = Path(path).with_name(Path(state.learned_net).name)
        self._nets[0].net.copy_from(beside if beside.exists() else state.learned_net)
        for tensor, values in zip(self._history, state.history, strict=True):
            tensor.assign(values.reshape(tensor.shape))
        if progress:
            self.resume(progress)
        self._own_state = Path(path).resolve()
        return state.iter, progress.get("followers", [])

    def progress(self) -> dict[str, Any]:
        """Return all that a pass moves on, other than weights."""
        return {
            "random": pass_generator().bit_generator.state,
            "nets": [x.progress() for x in self._nets],
        }

    def resume(self, progress: dict[str, Any]) -> None:
        pass_generator().bit_generator.state = progress["random"]
        for net, own in zip(self._nets, progress["nets"], strict=False):
            net.resume(own)
