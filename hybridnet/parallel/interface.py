"""The ParallelSolver class: one training run, on several replicas of the net."""

import operator
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hybridnet.blob import Blob
from hybridnet.device import CPU, backend_module, default_device
from hybridnet.errors import DeviceError, ModelError, ShapeError, UnknownNameError, did_you_mean
from hybridnet.formats import schema
from hybridnet.host_memory import Array
from hybridnet.layers.shares import as_replica
from hybridnet.net import Net
from hybridnet.net.trainable import Trainable
from hybridnet.parallel.crew import Crew
from hybridnet.parallel.job import claim_devices, claim_threads, disagreement, join_job
from hybridnet.parallel.replica import Replica
from hybridnet.parallel.tree import Meeting
from hybridnet.solver.interface import FilePath, Solver
from hybridnet.solver.nets import training_net
from hybridnet.solver.optimiser import Optimiser

# The settings in which ranks may differ.
_OWN_FIELDS = (
    *("solver_mode", "device_id", "random_seed", "weights", "snapshot_prefix"),
    *("net", "net_param", "train_net", "train_net_param", "test_net", "test_net_param"),
)
# Likewise in a layer: where its files are, and what a Python layer is told.
_OWN_LINES = re.compile(r"^ *(source|root_folder|mean_file|file_name|param_str): .*\n", re.M)


class ParallelSolver(Solver):
    """Trains a replica on each device, and keeps them identical by averaging their gradients.

    A device may repeat, and the replicas divide ``threads``. Other options are those of `Solver`.
    Under mpiexec, the replicas of all ranks train together, and every rank makes the same calls.
    """

    def __init__(
        self,
        source: FilePath | schema.Message,
        devices: Sequence[str | int] | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> None:
        if devices is not None and (isinstance(devices, str | int) or not len(devices)):
            raise DeviceError(f"devices is a list such as ['cuda:0', 'cuda:1'], not {devices!r}.")
        if "device" in options:
            raise DeviceError(f"A ParallelSolver takes a list: devices=[{options['device']!r}].")
        self._job, self._devices = join_job(), devices
        self.rank = self._job.rank  # Of this process. Only rank 0 logs, tests and snapshots.
        super().__init__(source, None if devices is None else CPU, threads, **options)
        followers = list(map(Trainable, self.nets[1:]))
        optimisers = [self._optimiser, *(Optimiser(self.param, x.learnables()) for x in followers)]
        replicas = [
            Replica(net, optimiser, self._meeting, index)
            for index, (net, optimiser) in enumerate(
                zip([self._nets[0], *followers], optimisers, strict=True)
            )
        ]
        self._check_agreement(replicas[0])
        self._crew = Crew(replicas, self._meeting.barrier)

    @property
    def replica_count(self) -> int:
        """Of all ranks together."""
        return self._meeting.shares[0].replicas

    @property
    def gradient_bytes(self) -> int:
        """The size of the buffer that each iteration sums over the replicas."""
        return 4 * self._crew.replicas[0].flat.values.size

    def set_data(self, blob: str | int, arrays: Sequence[NDArray[np.float32]]) -> None:
        """Copy a float32 array, of the blob's shape or flat, into each of ``nets`` or into none."""
        blobs = self._blobs(blob)
        if not isinstance(arrays, Sequence | np.ndarray) or np.isscalar(arrays):
            raise ShapeError(f"set_data takes a list of arrays, not {type(arrays).__name__}.")
        if len(arrays) != len(blobs):
            raise ShapeError(f"There are {len(arrays)} array(s) for {len(blobs)} replica(s).")
        for index, (target, array) in enumerate(zip(blobs, arrays, strict=True)):
            _check_fit(f"The array for blob {blob!r} of replica {index}", array, target)
        if any(x.storage.host.is_exposed for x in blobs):  # One may be a view of another replica.
            arrays = list(map(np.copy, arrays))
        for target, array in zip(blobs, arrays, strict=True):
            target.overwrite(array.reshape(target.shape))
            target.storage.read(target.device, target.size)

    def get_data(self, blob: str | int) -> list[Array]:
        """Return a copy of the blob from each of ``nets``."""
        return [x.get() for x in self._blobs(blob)]

    def snapshot(self) -> None:
        own = [x.trainable.progress() for x in self._crew.replicas]
        everyone = [x for of_rank in self._job.collect(own) for x in of_rank]
        if self.rank == 0:
            self._snapshots.save(self.iter, everyone[1:])

    def restore(self, path: FilePath) -> None:
        """Go on from a .solverstate of any number of replicas. Only rank 0 reads it."""
        iteration, followers = (0, []) if self.rank else self._snapshots.restore(path)
        self.iter, progress = self._job.announce(
            (iteration, [self._nets[0].progress(), *followers])
        )
        self._restart_averages()
        self._crew.run(lambda replica: replica.resume(progress))

    def _check_agreement(self, replica: Replica) -> None:
        """Each machine reads its own files. Ranks whose files differ would wait for each other."""
        net = replica.trainable
        own = {
            x.name: str(value) for x, value in self.param.ListFields() if x.name not in _OWN_FIELDS
        }
        own["net's weights"] = str([(x.blob.shape, x[1:]) for x in net.learnables()])
        own["net's gradients"] = str([x.values.size for x in replica.flat.buckets])
        for spec in self.net.layer_specs:
            name = f"layer {spec.name!r}"  # Names may repeat.
            own[name] = own.get(name, "") + _OWN_LINES.sub("", str(spec))
        if difference := disagreement(self._job, own):
            raise ModelError(f"{difference}. All ranks need the same solver file and net.")

    def _blobs(self, key: str | int) -> list[Blob]:
        names = list(self.net.blobs)
        if isinstance(key, int | np.integer) and not isinstance(key, bool):
            if key not in range(len(names)):
                raise UnknownNameError(f"There is no blob {key}: the net has {len(names)}.")
            key = names[operator.index(key)]
        if key not in names:
            raise UnknownNameError(f"The net has no blob {key!r}.{did_you_mean(str(key), names)}")
        return [net.blobs[key] for net in self.nets]

    def _build_training_net(
        self, path: Path | None, device: str | None, threads: int | None, precision: str
    ) -> Net:
        if self._devices is None:
            devices = claim_devices(self._job, _starting_with(device or default_device()))[:1]
        else:
            devices = claim_devices(self._job, self._devices)
        self._meeting = Meeting(len(devices), self._job)
        counts = claim_threads(self._job, threads, devices.count(CPU) or 1)
        self.nets: list[Net] = []
        for name, share in zip(devices, self._meeting.shares, strict=True):
            count = counts.pop(0) if name == CPU else 1
            with as_replica(share, np.random.default_rng()):
                options = {"device": name, "threads": count, "precision": precision}
                self.nets.append(training_net(self.param, path, **options))
        return self.nets[0]

    @property
    def _is_root(self) -> bool:
        return self.rank == 0

    def _clear_diffs(self) -> None:
        for net in self.nets:
            net.clear_param_diffs()

    def _run_passes(self) -> float:
        arguments = self.iter, self.param.iter_size, bool(self._callbacks)
        return self._crew.run(lambda replica: replica.compute_gradients(*arguments))

    def _update(self) -> None:
        self._crew.run(lambda replica: replica.update(self.lr, self.iter))

    def _outputs(self) -> dict[str, Array]:
        """The mean over the replicas; or the root's values, if the shapes differ."""
        own = [{name: net.blobs[name].get() for name in net.outputs} for net in self.nets]
        everyone = [x for of_rank in self._job.collect(own) for x in of_rank] or own
        outputs = {name: [x[name] for x in everyone] for name in self.net.outputs}
        return {
            name: np.asarray(
                np.mean(arrays, 0) if len({x.shape for x in arrays}) == 1 else arrays[0]
            )
            for name, arrays in outputs.items()
        }

    def _test_all(self) -> bool:
        return self._job.announce(super()._test_all())

    def _take_requests(self) -> set[str]:
        return set().union(*self._job.gather(super()._take_requests()))


def _starting_with(device: str) -> list[str]:
    """A solver file names one GPU, so the ranks of a machine take that and the next ones."""
    if device == CPU:
        return [CPU]
    first, count = int(device.removeprefix("cuda:")), backend_module("cuda").gpu_count()
    return [f"cuda:{(first + index) % count}" for index in range(count)]


def _check_fit(what: str, array: object, blob: Blob) -> None:
    if not isinstance(array, np.ndarray) or array.dtype != np.float32:
        kind = array.dtype if isinstance(array, np.ndarray) else type(array).__name__
        raise ShapeError(f"{what} must be a float32 array, not {kind}.")
    is_flat = array.shape == (blob.size,)
    if not is_flat and array.squeeze().shape != tuple(n for n in blob.shape if n != 1):
        raise ShapeError(f"{what} is {array.shape}, but the blob is {blob.shape}.")
