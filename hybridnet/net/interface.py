"""The Net class: pycaffe's interface, and hybridnet's additions to it."""

import itertools
import math
import operator
import os
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hybridnet.device import (
    check_device,
    check_precision,
    check_trainable,
    default_device,
    thread_count,
)
from hybridnet.errors import ModelError, ShapeError, UnknownNameError
from hybridnet.forks import PerProcess, own_lock
from hybridnet.formats import schema
from hybridnet.formats.caffemodel import weights_read_ahead, write_weights
from hybridnet.formats.calibration import Calibration, read_calibration, write_calibration
from hybridnet.formats.hdf5_weights import write_hdf5_weights
from hybridnet.formats.lookalikes import is_onnx
from hybridnet.formats.prototxt import Definition, read_definition
from hybridnet.formats.stored import StoredLayer
from hybridnet.host_memory import Array, Version
from hybridnet.layers.python import PythonLayer
from hybridnet.layers.sources import MemoryData
from hybridnet.net import debug_info
from hybridnet.net.batches import Arrays, in_batches
from hybridnet.net.calibration import measure, weights_checksum
from hybridnet.net.contents import Contents
from hybridnet.net.detached import Inputs, checked_inputs, run_on_arrays
from hybridnet.net.engine import Engine, record
from hybridnet.net.live import LiveBlobs
from hybridnet.net.live_diffs import LiveDiffs
from hybridnet.net.parameters import Parameters
from hybridnet.net.rerun import rerun_of
from hybridnet.net.route import Route, Stage
from hybridnet.net.structure import Place, Structure
from hybridnet.net.trace import Trace
from hybridnet.plan import StepTime, Target
from hybridnet.tensor import Shape, Tensor, as_input, check_shape

if TYPE_CHECKING:
    from hybridnet.onnx.importing import Imported
    from hybridnet.preprocess import Recipe

FilePath = str | os.PathLike[str]


class LayerSummary(NamedTuple):
    name: str
    type: str
    shapes: list[Shape]  # Of its tops.
    parameters: int
    flops: int  # Two for each multiply-add of a convolution or a dense layer.


class Net:
    """A net, from ``Net(model, phase, weights=...)`` or ``Net(model, weights, phase)``.

    The model is the path of a prototxt or of an .onnx file, or a NetParameter. Without weights, the
    net runs on its fillers. Without a ``device``, it follows `set_mode_cpu` and `set_mode_gpu`.
    """

    _pass_lock = own_lock()
    # Counted at a forked child's first pass, by when a server has given it its own cores.
    _threads = PerProcess(lambda net: thread_count(net._asked_threads))

    def __init__(
        self,
        network_file: FilePath | schema.Message,
        *arguments: int | FilePath,
        phase: int | None = None,
        weights: FilePath | None = None,
        level: int = 0,
        stages: Sequence[str] | None = None,
        device: str | None = None,
        precision: str = "fp32",
        threads: int | None = None,
        calibration: FilePath | None = None,
    ) -> None:
        self.phase, weights = _phase_and_weights([*arguments, phase, weights])
        self.threads, self.precision = threads, precision
        self._device = None if device is None else check_device(device)
        check_precision(precision, self.device)
        self.class_names: list[str] | None = None
        self.calibration: Calibration | None = None  # For int8.
        with weights_read_ahead(weights if self.threads > 1 else None) as begun:
            self._define(network_file, level, _names(stages))
            if weights is not None:
                self._load(weights, begun)
        if calibration is not None:
            self.load_calibration(calibration)

    def _define(self, model: FilePath | schema.Message, level: int, stages: Sequence[str]) -> None:
        imported = _import_onnx(model) if is_onnx(model) else None
        definition = imported.definition if imported else read_definition(model)
        self.name: str = definition.net.name
        self.model_path = definition.path
        self.weights_paths: list[Path] = imported.files if imported else []
        self.recipe: Recipe | None = imported.recipe if imported else None  # For its photos.
        self._build(definition, self.phase, level, stages)
        if imported:
            self._parameters.take(imported.weights)
        self._move_to(self.device)

    def _build(self, definition: Definition, phase: int, level: int, stages: Sequence[str]) -> None:
        """Set the attributes that follow from the definition, which a copy builds again."""
        settings = set(vars(self))
        self._built_from = definition, phase, level, stages
        structure = self._structure = Structure(definition, phase, level, stages)
        self._parameters = Parameters(structure, phase)
        self._live = LiveBlobs(structure)
        self._diffs = LiveDiffs(structure, self._live)
        self._is_training = False  # A solver sets it.
        self._has_debug_info = definition.net.debug_info  # As in Caffe, a solver's overrides it.
        layers = structure.layers
        self.layers = [layer.exposed for layer in layers]
        self.layer_specs = [layer.spec for layer in layers]
        self.inputs, self.outputs = list(structure.inputs), list(structure.outputs)
        self.feeds = list(structure.feeds)  # The inputs, and the tops of any data layers.
        self.blobs = OrderedDict(structure.blobs)
        self.layer_dict = OrderedDict((x.name, x.exposed) for x in layers)
        self.params = OrderedDict((x.name, x.blobs) for x in layers if x.blobs)
        self.top_names = OrderedDict((x.name, list(x.top_names)) for x in layers)
        self.bottom_names = OrderedDict((x.name, list(x.bottom_names)) for x in layers)
        self._layer_names = [layer.name for layer in layers]
        self._blob_names, self._blobs = list(self.blobs), list(self.blobs.values())
        self._blob_ids = {name: index for index, name in enumerate(self.blobs)}
        self._inputs, self._outputs = self._ids(self.inputs), self._ids(self.outputs)
        self._rebuilt = {*vars(self).keys() - settings, "_rebuilt", "_engine"}

    def __getstate__(self) -> tuple[Any, ...]:
        left_out = {*self._rebuilt, "_pass_lock", "_threads"}
        with self._pass_lock:
            attributes = {name: x for name, x in vars(self).items() if name not in left_out}
            return self._built_from, Contents.of(self._structure, self._parameters), attributes

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        built_from, contents, attributes = state
        self._build(*built_from)
        contents.put_in(self._structure, self._parameters)
        vars(self).update(attributes, weights_paths=list(attributes["weights_paths"]))
        self._move_to(self.device)

    @property
    def threads(self) -> int:
        """How many threads a pass uses. Assign None to count the available cores again."""
        return self._threads

    @threads.setter
    def threads(self, count: int | None) -> None:
        self._asked_threads = None if count is None else thread_count(count)
        vars(self).pop("_threads", None)

    @property
    def device(self) -> str:
        return self._device or default_device()

    def to(self, device: str | int) -> Self:
        """Run on that device from now on, whatever the mode. Values follow when they are needed."""
        self._move_to(name := check_device(device))
        self._device = name
        return self

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: Place = None,
        end: Place = None,
        **inputs: ArrayLike,
    ) -> dict[str, Array]:
        """Run the layers from ``start`` to ``end`` on the net's blobs, as pycaffe does.

        Keywords are copied into the input blobs. The result has live views, which the next pass
        overwrites, of the net's outputs (or the tops of ``end``) and of ``blobs``.
        """
        with self._pass_lock:
            engine = self._current_engine()
            route = engine.route_between(start, end, _names(blobs))
            self._parameters.check_filled(route.layers)
            self._live.run(engine, route, self._checked(inputs, route))
            if self._has_debug_info and not self._is_training:
                debug_info.log_forward(self._structure, route.layers)
            return {name: self._live.blobs[name].data for name in route.outputs}

    def backward(
        self,
        diffs: Iterable[str] | None = None,
        start: Place = None,
        end: Place = None,
        **top_diffs: ArrayLike,
    ) -> dict[str, Array]:
        """Run the layers from ``start`` back to ``end``, as pycaffe does.

        Keywords are copied into those blobs' diffs. Blobs' diffs are overwritten, and weights'
        are added to. The result has live views of the diffs of the net's inputs (or the bottoms of
        ``end``) and of ``diffs``.
        """
        with self._pass_lock:
            engine, blobs = self._current_engine(), self._live.blobs
            route = engine.backward_route(start, end, _names(diffs))
            self._parameters.check_filled(self._structure.between(end, start))
            self._structure.check_blobs(top_diffs)
            given = {name: _fitted(values, blobs[name].shape) for name, values in top_diffs.items()}
            for name, array in given.items():
                if array.shape != blobs[name].shape:
                    raise ShapeError(
                        f"The diff for {name!r} is {array.shape}, not {blobs[name].shape}."
                    )
            for name, array in given.items():
                blobs[name].gradient.assign(array)
            self._diffs.run(engine, route)
            if self._has_debug_info and not self._is_training:
                debug_info.log_backward(self._structure, self._structure.between(end, start))
            return self._diffs.views(route.outputs)

    def forward_all(self, blobs: Iterable[str] | None = None, **inputs: ArrayLike) -> Arrays:
        """Run `forward` on any number of samples, a batch at a time, and return copies."""

        def run(batch: dict[str, Any]) -> list[Arrays]:
            return [self.forward(blobs, **batch)]

        self._structure.check_blobs(inputs)
        with self._pass_lock:
            (outputs,) = in_batches(run, self.blobs, inputs)
        return outputs

    def forward_backward_all(
        self,
        blobs: Iterable[str] | None = None,
        diffs: Iterable[str] | None = None,
        **given: ArrayLike,
    ) -> tuple[Arrays, Arrays]:
        """As `forward_all`, with a `backward` after each batch. Further keywords are diffs."""

        def run(batch: dict[str, Any]) -> list[Arrays]:
            inputs = {name: batch.pop(name) for name in self.inputs if name in batch}
            return [self.forward(blobs, **inputs), self.backward(diffs, **batch)]

        self._structure.check_blobs(given)
        with self._pass_lock:
            outputs, gradients = in_batches(run, self.blobs, given)
        return outputs, gradients

    def clear_param_diffs(self) -> None:
        with self._pass_lock:
            for layer in self._structure.layers:
                for blob in layer.blobs:
                    blob.gradient.storage.clear()

    def share_with(self, other: "Net") -> None:
        """Use the very weights of another net's layers of the same names."""
        with self._pass_lock:
            self._parameters.share_with(other._parameters)
            self._move_to(self.device)

    def run(
        self, inputs: Inputs, outputs: Iterable[str] | None = None, end: str | None = None
    ) -> dict[str, Array]:
        """Return fresh arrays of the blobs in ``outputs``, for inputs of any batch or size.

        ``inputs`` is the first input, or arrays by name. Only the layers that the outputs need
        are run, and none past ``end``. The net's blobs stay as they are; threads may call at once.
        """
        engine, request = (
            self._current_engine(),
            (None if outputs is None else _names(outputs), end),
        )
        if (rerun := engine.rerun) and (results := rerun(request, inputs)):
            return results
        engine.rerun = rerun = None  # It may be all that holds the old packed weights.
        doubts, route = Version.doubts, engine.route_to(*request)
        arrays = self._checked_for(route, inputs)
        results = run_on_arrays(engine, route, arrays)
        engine.rerun = rerun_of(engine, request, route, arrays, doubts)
        return results

    def profile(self, inputs: Inputs, repeats: int = 10) -> list[StepTime]:
        """Return the median time of each step of ``run(inputs)``."""
        passes: list[list[StepTime]] = [[] for _ in range(repeats + 1)]
        engine = self._current_engine()
        route = engine.route_to(None, None)
        for times in passes:
            run_on_arrays(engine, route, self._checked_for(route, inputs), times)
        return [
            steps[0]._replace(seconds=float(np.median([step.seconds for step in steps])))
            for steps in zip(*passes[1:], strict=False)
        ]

    def calibrate(self, batches: Iterable[Inputs]) -> None:
        """Prepare ``precision="int8"`` on typical inputs, each as `run` takes them."""
        self._parameters.check_filled(self._structure.layers)
        batches = [batches] if isinstance(batches, Mapping | np.ndarray | Tensor) else batches
        layers = measure(self._structure, batches, self.threads)
        self._use_calibration(Calibration(layers, weights_checksum(self._structure)))

    def save_calibration(self, path: FilePath) -> None:
        if not self.calibration:
            raise ModelError("There is no calibration to save. Call calibrate first.")
        write_calibration(path, self.calibration)

    def load_calibration(self, path: FilePath) -> None:
        """Use a calibration that was saved with these very weights."""
        self._use_calibration(read_calibration(path, weights_checksum(self._structure)))

    def reshape(self) -> None:
        """Give every blob the shape that follows from those of the inputs."""
        with self._pass_lock:
            self._live.reshape(self._current_engine())

    def shapes(self, inputs: Mapping[str, Sequence[int]] | None = None) -> dict[str, Shape]:
        """Return the shape that each blob would have for these shapes of the inputs."""
        given = self._feed_shapes()
        self._structure.check_blobs(inputs or ())
        given |= {name: check_shape(shape) for name, shape in (inputs or {}).items()}
        return record(self._structure, self._structure.layers, given).shapes

    def describe(self) -> list[LayerSummary]:
        trace, summaries = Trace(self._structure.memory_of, self._feed_shapes()), []
        for layer in self._structure.layers:
            with self._structure.blaming(layer.spec):
                flops = sum(x.op.flops(x) for x in trace.add(layer) if x.op and x.op.flops)
            shapes = [trace.shapes[name] for name in layer.top_names]
            parameters = sum(blob.size for blob in layer.blobs)
            summaries.append(LayerSummary(layer.name, layer.type, shapes, parameters, flops))
        return summaries

    def copy_from(self, weights: FilePath) -> None:
        """Load a caffemodel's weights into the layers of the same names."""
        self._load(weights, None)

    def _load(self, weights: FilePath, begun: Callable[[], list[StoredLayer]] | None) -> None:
        # The second lock makes a `run` on another thread see all of the file or none of it.
        with self._pass_lock, self._engine._lock:
            try:
                self._parameters.load(weights, begun)
            finally:
                Version.doubts += 1  # Even a file that fails to load can forbid a rerun.
        self.weights_paths.append(Path(weights))

    load_hdf5 = copy_from

    def save(self, path: FilePath) -> None:
        """Write the weights as a caffemodel."""
        self._save(write_weights, path)

    def save_hdf5(self, path: FilePath) -> None:
        self._save(write_hdf5_weights, path)

    def set_input_arrays(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Give the first layer, a MemoryData, the samples that it hands out batch by batch."""
        layer = self._structure.layers[0]
        with self._structure.blaming(layer.spec):
            if not isinstance(layer, MemoryData):
                raise ModelError("set_input_arrays needs MemoryData as the first layer.")
            layer.reset(data, labels)

    @property
    def blob_loss_weights(self) -> OrderedDict[str, float]:
        weights = OrderedDict.fromkeys(self._blob_names, 0.0)
        for layer in self._structure.layers:
            weights.update(zip(layer.top_names, layer.loss_weights, strict=True))
        return weights

    def get_attr(self) -> dict[str, Any]:
        """Return the net's parts by index, as matcaffe does."""
        return {
            "layers": list(self.layers),
            "blobs": list(self.blobs.values()),
            "input_blob_indices": list(self._inputs),
            "output_blob_indices": list(self._outputs),
            "layer_names": list(self._layer_names),
            "blob_names": list(self._blob_names),
        }

    # Private in pycaffe too, and yet scripts call them.

    def _forward(self, start: Place, end: Place) -> float:
        """Return the weighted loss of those layers."""
        self.forward(None, start, end)
        return self._diffs.loss_of(self._structure.between(start, end))

    def _backward(self, start: int, end: int) -> None:
        self.backward(None, start, end)

    _set_input_arrays = set_input_arrays

    @property
    def _blob_loss_weights(self) -> list[float]:
        return list(self.blob_loss_weights.values())

    def _bottom_ids(self, layer: int) -> list[int]:
        return self._ids(self._structure.layers[layer].bottom_names)

    def _top_ids(self, layer: int) -> list[int]:
        return self._ids(self._structure.layers[layer].top_names)

    def _ids(self, blobs: Iterable[str]) -> list[int]:
        return [self._blob_ids[name] for name in blobs]

    def _save(self, write: Callable[..., None], path: FilePath) -> None:
        layers = self._structure.layers
        if complaint := self._parameters.complaint_about(layers):
            warnings.warn(f"Saving initial values: {complaint}", stacklevel=3)
        write(path, self.name, ((x.spec, [blob.read() for blob in x.blobs]) for x in layers))

    def _use_calibration(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self._move_to(self.device)

    def _current_engine(self) -> Engine:
        target = self._engine.target
        if target.device != self.device or target.threads != self._threads:
            self._move_to(self.device)
        return self._engine

    def _move_to(self, device: str) -> None:
        if self._is_training:
            check_trainable(self.precision)
        target = Target(device, self.threads, check_precision(self.precision, device))
        reaches = self.calibration.layers if self.calibration else {}
        with self._pass_lock:
            self._engine = Engine(self._structure, target, self._is_training, reaches)
            weights = (blob for layer in self._structure.layers for blob in layer.blobs)
            for blob in (*self._live.blobs.values(), *weights):
                blob.storage.device = device

    def _checked_for(self, route: Route, inputs: Inputs) -> dict[str, Array | Tensor]:
        with self._engine._lock:  # Or a file that is still loading would seem to lack weights.
            self._parameters.check_filled(route.layers)
        return checked_inputs(self._structure, inputs)

    def _feed_shapes(self) -> dict[str, Shape]:
        return {name: self._live.blobs[name].shape for name in self._structure.feeds}

    def _checked(self, inputs: Mapping[str, ArrayLike], route: Route) -> dict[str, Array | Tensor]:
        """Return arrays for the input blobs, once it is sure that the layers can take them."""
        blobs, arrays = self._live.blobs, {}
        for name, values in inputs.items():
            if name not in self._structure.inputs:
                raise UnknownNameError(f"{name!r} is not among the net's inputs, {self.inputs}.")
            arrays[name] = _fitted(values, blobs[name].shape)
        # A first stage is traced before any blob is written, and that needs no second recording.
        is_one_stage = len(route.steps) == 1 and isinstance(route.steps[0], Stage)
        if not is_one_stage and any(x.shape != blobs[name].shape for name, x in arrays.items()):
            shapes = {name: arrays.get(name, x).shape for name, x in blobs.items()}
            foreseeable = itertools.takewhile(
                lambda x: not isinstance(x, PythonLayer), route.layers
            )
            record(self._structure, foreseeable, shapes)
        return arrays


def _import_onnx(path: FilePath) -> "Imported":
    from hybridnet.onnx.importing import import_onnx  # It builds on nets.

    return import_onnx(path)


def _fitted(values: ArrayLike, shape: Shape) -> Array | Tensor:
    """Give an array the leading axes of size 1 that it lacks."""
    array = as_input(values)
    lacks_ones = array.shape == shape[len(shape) - len(array.shape) :] != shape
    return np.reshape(array, shape) if lacks_ones and array.size == math.prod(shape) else array


def _names(names: Iterable[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def _phase_and_weights(arguments: Sequence[Any]) -> tuple[int, FilePath | None]:
    paths = [x for x in arguments if isinstance(x, str | os.PathLike)]
    phases = [x for x in arguments if x is not None and x not in paths] or [schema.TEST]
    if len(paths) > 1 or phases not in ([schema.TRAIN], [schema.TEST]):
        given = ", ".join(repr(x) for x in arguments if x is not None)
        raise ModelError(
            f"A net takes one phase, TRAIN or TEST, and one weights file, not {given}."
        )
    return operator.index(phases[0]), paths[0] if paths else None
