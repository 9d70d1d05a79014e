"""The Solver class: pycaffe's interface, and the loop that trains."""

import math
import os
import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from hybridnet.errors import HybridnetError, ModelError, TrainingError
from hybridnet.formats import schema
from hybridnet.formats.image_list import locate
from hybridnet.formats.names import one_line
from hybridnet.formats.prototxt import read_solver
from hybridnet.glog import log
from hybridnet.host_memory import Array
from hybridnet.layers.fillers import set_random_seed
from hybridnet.net import Net, debug_info
from hybridnet.net.trainable import Trainable
from hybridnet.plan import Target
from hybridnet.solver.nets import check_sources, device_of, nets_for_testing, training_net
from hybridnet.solver.optimiser import Optimiser
from hybridnet.solver.passes import run_passes
from hybridnet.solver.rates import learning_rate
from hybridnet.solver.report import log_outputs
from hybridnet.solver.settings import method_of, settle
from hybridnet.solver.snapshots import Snapshots

FilePath = str | os.PathLike[str]


class Solver:
    """Trains the net that a solver file, or a SolverParameter, names.

    ``device`` overrides ``solver_mode``, and ``weights`` the file's own. ``level`` and ``stages``
    go into the training net's state. With ``will_restore``, the weights are read only if a test net
    has layers of its own, which no snapshot holds.
    """

    method: ClassVar[str | None] = None  # In place of the file's type.

    def __init__(
        self,
        source: FilePath | schema.Message,
        device: str | None = None,
        threads: int | None = None,
        precision: str = "fp32",
        level: int | None = None,
        stages: Sequence[str] | None = None,
        weights: Sequence[FilePath] | FilePath | None = None,
        will_restore: bool = False,
    ) -> None:
        param = self.param = read_solver(source)
        path = Path(source) if isinstance(source, str | os.PathLike) else None
        try:
            settle(param, self.method)
            check_sources(param)
            device = device or device_of(param)
        except HybridnetError as error:
            raise type(error)(f"{path or 'solver'}: {error}") from None
        param.train_state.MergeFrom(schema.NetState(level=level, stage=stages))
        if weights is None:
            weights = [locate(x.strip(), path) for names in param.weights for x in names.split(",")]
        if param.random_seed >= 0:
            set_random_seed(param.random_seed)

        files = [weights] if isinstance(weights, str | os.PathLike) else weights
        self.net = self._build_training_net(path, device, threads, precision)
        for file in files if self._is_root and not will_restore else ():
            self.net.copy_from(file)
        trained = Trainable(self.net)
        self.test_nets = nets_for_testing(param, path, trained, files) if self._is_root else []
        self._nets = [trained, *map(Trainable, self.test_nets)]
        self._nets[0].start_training()
        self._optimiser = Optimiser(param, self._nets[0].learnables())
        self._snapshots = Snapshots(param, path, self._nets, self._optimiser.history)
        if param.snapshot and self._is_root:
            self._snapshots.check_writable()
        for net in self._nets:
            net.check_labels()

        self.iter = 0
        self.was_stopped = False
        self._losses: deque[float] = deque(maxlen=param.average_loss)
        self._callbacks: list[tuple[Callable[[], Any], Callable[[], Any]]] = []
        self._requests: set[str] = set()
        self._displayed = self.iter, time.perf_counter()

    @property
    def lr(self) -> float:
        """The learning rate of the next update."""
        return learning_rate(self.param, self.iter)

    @property
    def loss(self) -> float:
        """The mean over the last ``average_loss`` iterations; NaN before the first."""
        return statistics.fmean(self._losses or [math.nan])

    def add_callback(
        self, on_start: Callable[[], Any], on_gradients_ready: Callable[[], Any]
    ) -> None:
        """Have one called before each iteration's passes, and the other before its update."""
        self._callbacks.append((on_start, on_gradients_ready))

    def request(self, action: Literal["stop", "snapshot"]) -> None:
        """Act after the present iteration, so that signal handlers may call it.

        A stop snapshots first, and cuts short the tests between iterations.
        """
        if action not in ("stop", "snapshot"):
            raise ModelError(f"A solver can be asked to 'stop' or to 'snapshot', not {action!r}.")
        self._requests.add(action)

    def share_weights(self, net: Net) -> None:
        """Make another net use the very weights that are being trained."""
        net.share_with(self.net)

    def solve(self, resume_file: FilePath | None = None) -> None:
        """Train until ``max_iter``, or until asked to stop."""
        param = self.param
        if not param.HasField("max_iter"):
            raise ModelError("solve needs a max_iter in the solver file.")
        if self._is_root:
            self._snapshots.check_writable()  # A stop may ask for a snapshot at any time.
        for net in self.test_nets if param.test_interval else ():
            net._parameters.check_filled(net._structure.layers)
        log(f"Solving {one_line(self.net.name)}")
        log(f"Learning Rate Policy: {param.lr_policy}")
        if resume_file is not None:
            log(f"Restoring previous solver status from {one_line(str(resume_file))}")
            self.restore(resume_file)
        self.step(param.max_iter - self.iter)
        if self.was_stopped:
            log("Optimization stopped early.")
            return
        if param.snapshot_after_train and not self._is_due(param.snapshot):
            self.snapshot()
        if self._is_due(param.display) and self._losses:
            log(f"Iteration {self.iter}, loss = {self.loss:g}")
        if self._is_due(param.test_interval) and not self._test_all():
            self._answer_requests()
        log("Optimization stopped early." if self.was_stopped else "Optimization Done.")

    def step(self, iterations: int) -> None:
        param, self.was_stopped = self.param, False
        for _ in range(iterations):
            is_tested = self._is_due(param.test_interval) and (
                self.iter or param.test_initialization
            )
            if not is_tested or self._test_all():
                self._compute_gradients()
                self.apply_update()
            self._answer_requests()
            if self.was_stopped:
                return

    def apply_update(self) -> None:
        """Update the weights from their diffs, which then hold the step, and count an iteration."""
        if self._is_due(self.param.display):
            log(f"Iteration {self.iter}, lr = {self.lr:g}")
        self._update()
        self.iter += 1

    def test(self, index: int = 0) -> dict[str, Array]:
        """Run a test net for its ``test_iter`` batches, and return the mean of each output."""
        if index not in range(len(self.test_nets)):
            raise ModelError(f"There is no test net {index}: the solver has {len(self.test_nets)}.")
        return self._test(index, may_stop=False)

    def _test(self, index: int, may_stop: bool) -> dict[str, Array]:
        log(f"Iteration {self.iter}, Testing net (#{index})")
        net, batches = self.test_nets[index], self.param.test_iter[index]
        loss, means = 0.0, dict.fromkeys(net.outputs, np.zeros(()))
        for _ in range(batches):
            if may_stop and "stop" in self._requests:
                return {}
            loss += self._nets[1 + index].forward() / batches
            means = {
                name: np.asarray(x + net.blobs[name].get() / np.float64(batches))
                for name, x in means.items()
            }
        if self.param.test_compute_loss:
            log(f"Test loss: {loss:g}")
        log_outputs("Test", net, means)
        return means

    def snapshot(self) -> None:
        self._snapshots.save(self.iter)

    def restore(self, path: FilePath) -> None:
        """Go on from a .solverstate."""
        self.iter, _ = self._snapshots.restore(path)
        self._restart_averages()

    def _restart_averages(self) -> None:
        self._losses.clear()
        self._displayed = self.iter, time.perf_counter()

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self.iter % interval == 0

    def _answer_requests(self) -> None:
        requests = self._take_requests()
        if requests or self._is_due(self.param.snapshot):
            self.snapshot()
        self.was_stopped = "stop" in requests

    def _test_all(self) -> bool:
        """Return False if a stop cut them short. They are undone, as resuming runs them again."""
        before = self._snapshots.progress()
        for index in range(len(self.test_nets)):
            self._test(index, may_stop=True)
            if "stop" in self._requests:
                self._snapshots.resume(before)
                return False
        return True

    def _compute_gradients(self) -> None:
        structure = self.net._structure
        self._clear_diffs()
        for on_start, _ in self._callbacks:
            on_start()
        try:
            self._losses.append(self._run_passes())
        except TrainingError:
            if self.param.debug_info:  # It shows the layer where the values left their range.
                debug_info.log_forward(structure, structure.layers)
            raise
        if self._is_due(self.param.display):
            if self.param.debug_info:
                debug_info.log_forward(structure, structure.layers)
                debug_info.log_backward(structure, structure.layers)
            self._display()
        for _, on_gradients_ready in self._callbacks:
            on_gradients_ready()

    def _display(self) -> None:
        (then, started), self._displayed = self._displayed, (self.iter, time.perf_counter())
        seconds = self._displayed[1] - started
        pace = f"{(self.iter - then) / seconds:g} iter/s, {seconds:g}s/{self.param.display} iters"
        log(f"Iteration {self.iter} ({pace}), loss = {self.loss:g}")
        log_outputs("Train", self.net, self._outputs())

    # What a solver with several replicas does in its own way.

    @property
    def _is_root(self) -> bool:
        """Whether this process is the one that reads weights, tests and snapshots."""
        return True

    def _build_training_net(
        self, path: Path | None, device: str | None, threads: int | None, precision: str
    ) -> Net:
        return training_net(self.param, path, device=device, threads=threads, precision=precision)

    def _clear_diffs(self) -> None:
        self.net.clear_param_diffs()

    def _run_passes(self) -> float:
        return run_passes(self._nets[0], self.iter, self.param.iter_size)

    def _update(self) -> None:
        target = Target(self.net.device, self.net.threads)
        self._optimiser.update(target, self.lr, self._optimiser.diff_factor(target), self.iter)

    def _outputs(self) -> dict[str, Array]:
        return {name: self.net.blobs[name].get() for name in self.net.outputs}

    def _take_requests(self) -> set[str]:
        requests, self._requests = self._requests, set()
        return requests


class SGDSolver(Solver):
    method = "SGD"


class NesterovSolver(Solver):
    method = "Nesterov"


class AdaGradSolver(Solver):
    method = "AdaGrad"


class RMSPropSolver(Solver):
    method = "RMSProp"


class AdaDeltaSolver(Solver):
    method = "AdaDelta"


class AdamSolver(Solver):
    method = "Adam"


def get_solver(source: FilePath | schema.Message, **options: Any) -> Solver:
    """Return a solver of the type that the file names."""
    method = method_of(read_solver(source))
    return next((x for x in Solver.__subclasses__() if x.method == method), Solver)(
        source, **options
    )
