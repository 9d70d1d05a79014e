"""The functions of ``hybridnet.h``, which documents them, without their prefix."""

import gc
import itertools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NewType, TypeVar

import numpy as np
from numpy.typing import DTypeLike

import hybridnet
from hybridnet.capi.handles import BlobHandle, Handle, LayerHandle, NetHandle, SolverHandle
from hybridnet.device import CPU, backend_module
from hybridnet.errors import HybridnetError, ShapeError, UnknownNameError, did_you_mean
from hybridnet.formats import schema
from hybridnet.host_memory import Array, aligned_empty
from hybridnet.limits import AXES
from hybridnet.parallel import ParallelSolver
from hybridnet.tensor import Shape, Tensor, check_shape
from hybridnet.zoo import open_model

Address = NewType("Address", int)
Item = TypeVar("Item")

settings = SimpleNamespace(allows_python_layers=False)

# The process


def version() -> str:
    return hybridnet.__version__


def allow_python_layers(allowed: int) -> None:
    settings.allows_python_layers = bool(allowed)


def set_random_seed(seed: int) -> None:
    if seed < 0:
        raise HybridnetError(f"A seed is 0 or more, not {seed}.")
    hybridnet.set_random_seed(seed)


def set_log_level(level: int) -> None:
    hybridnet.init_log(_at(range(5), level, "log level"))


def gpu_count() -> int:
    return int(backend_module("cuda").gpu_count())


# Nets


def net_create(model: str, weights: str | None) -> NetHandle:
    return net_create_with(model, weights, schema.TEST, None, None, 0)


def net_create_with(
    model: str,
    weights: str | None,
    phase: int,
    device: str | None,
    precision: str | None,
    threads: int,
) -> NetHandle:
    # MATLAB has no NULL for a string, so an empty one means the same.
    net = open_model(
        model,
        weights or None,
        phase=phase,
        device=device or CPU,
        precision=precision or "fp32",
        threads=threads or None,
    )
    return NetHandle(net)


def net_free(net: NetHandle | None) -> None:
    _free(net)


def net_name(net: NetHandle) -> str:
    return net.target.name


def net_device(net: NetHandle) -> str:
    return net.target.device


def net_set_device(net: NetHandle, device: str) -> None:
    _check_unowned(net, "move it")
    net.target.to(device)


def net_copy_from(net: NetHandle, weights: str) -> None:
    net.target.copy_from(weights)


def net_save(net: NetHandle, path: str) -> None:
    net.target.save(path)


def net_blobs_size(net: NetHandle) -> int:
    return len(net.target.blobs)


def net_blob(net: NetHandle, index: int) -> BlobHandle:
    name = _at(net.target._blob_names, index, "blob")
    return net.part(BlobHandle, index, net.target.blobs[name], name)


def net_blob_by_name(net: NetHandle, name: str) -> BlobHandle:
    return net_blob(net, _index(net.target._blob_names, name, "blob"))


def net_layers_size(net: NetHandle) -> int:
    return len(net.target.layers)


def net_layer(net: NetHandle, index: int) -> LayerHandle:
    return net.part(LayerHandle, index, index, _at(net.target._layer_names, index, "layer"))


def net_layer_by_name(net: NetHandle, name: str) -> LayerHandle:
    return net_layer(net, _index(net.target._layer_names, name, "layer"))


def net_inputs_size(net: NetHandle) -> int:
    return len(net.target.inputs)


def net_input_blob_index(net: NetHandle, input: int) -> int:
    return _at(net.target._inputs, input, "input")


def net_outputs_size(net: NetHandle) -> int:
    return len(net.target.outputs)


def net_output_blob_index(net: NetHandle, output: int) -> int:
    return _at(net.target._outputs, output, "output")


def net_set_input_arrays(
    net: NetHandle, values: Address, count: int, labels: Address, samples: int
) -> None:
    shape = check_shape((samples, *net_blob(net, 0).target.shape[1:]))
    arrays = _values(values, count, shape, "The data"), _array(labels, shape[:1])
    net.target.set_input_arrays(*map(np.copy, arrays))


def net_reshape(net: NetHandle) -> None:
    net.target.reshape()


def net_forward(net: NetHandle) -> None:
    net.target.forward()


def net_backward(net: NetHandle) -> None:
    net.target.backward()


def net_clear_param_diffs(net: NetHandle) -> None:
    net.target.clear_param_diffs()


# Layers


def layer_name(layer: LayerHandle) -> str:
    return layer.name


def layer_type(layer: LayerHandle) -> str:
    return str(layer.net.layers[layer.target].type)


def layer_blobs_size(layer: LayerHandle) -> int:
    return len(layer.net.layers[layer.target].blobs)


def layer_blob(layer: LayerHandle, index: int) -> BlobHandle:
    blob = _at(layer.net.layers[layer.target].blobs, index, "weight")
    return layer.part(BlobHandle, index, blob, f"{layer.name}[{index}]")


def layer_bottoms_size(layer: LayerHandle) -> int:
    return len(layer.net._bottom_ids(layer.target))


def layer_bottom_blob_index(layer: LayerHandle, bottom: int) -> int:
    return _at(layer.net._bottom_ids(layer.target), bottom, "bottom")


def layer_tops_size(layer: LayerHandle) -> int:
    return len(layer.net._top_ids(layer.target))


def layer_top_blob_index(layer: LayerHandle, top: int) -> int:
    return _at(layer.net._top_ids(layer.target), top, "top")


# Blobs


def blob_name(blob: BlobHandle) -> str:
    return blob.name


def blob_device(blob: BlobHandle) -> str:
    return blob.target.device


def blob_count(blob: BlobHandle) -> int:
    return blob.target.count


def blob_num_axes(blob: BlobHandle) -> int:
    return len(blob.target.shape)


def blob_shape(blob: BlobHandle, axis: int) -> int:
    return _at(blob.target.shape, axis, "axis")


def blob_reshape(blob: BlobHandle, shape: Address, num_axes: int) -> None:
    if blob.is_weight:
        raise ShapeError(f"{blob.name!r} is a weight, whose shape its layer decides.")
    if not 0 <= num_axes <= AXES:
        raise ShapeError(f"A blob has from 0 to {AXES} axes, not {num_axes}.")
    blob.target.resize(_array(shape, (num_axes,), np.int64).tolist())


def blob_set_data(blob: BlobHandle, values: Address, count: int) -> None:
    array, target = _blob_values(blob, values, count), blob.target
    if _may_take_new_memory(blob):
        # The last pass holds on to its inputs, so writing over one would first copy it.
        np.copyto(fresh := aligned_empty(array.shape), array)
        target.set(fresh)
    else:
        target.assign(array)


def blob_get_data(blob: BlobHandle, values: Address, count: int) -> None:
    _copy_out(blob.target, _blob_values(blob, values, count))


def blob_set_diff(blob: BlobHandle, values: Address, count: int) -> None:
    blob.target.gradient.assign(_blob_values(blob, values, count))


def blob_get_diff(blob: BlobHandle, values: Address, count: int) -> None:
    _copy_out(blob.target.gradient, _blob_values(blob, values, count))
    blob.target.warn_of_missing_gradient()


# Solvers


def solver_create(solver_file: str, devices: str | None) -> SolverHandle:
    return solver_create_with(solver_file, devices, None, None, 0)


def solver_create_with(
    solver_file: str, devices: str | None, weights: str | None, precision: str | None, threads: int
) -> SolverHandle:
    solver = ParallelSolver(
        solver_file,
        [name.strip() for name in devices.split(",")] if devices else None,
        weights=weights or None,
        precision=precision or "fp32",
        threads=threads or None,
    )
    return SolverHandle(solver)


def solver_free(solver: SolverHandle | None) -> None:
    _free(solver)


def solver_replicas_size(solver: SolverHandle) -> int:
    return len(solver.target.nets)


def solver_net(solver: SolverHandle, replica: int) -> NetHandle:
    return solver.part(NetHandle, replica, _at(solver.target.nets, replica, "replica"))


def solver_test_nets_size(solver: SolverHandle) -> int:
    return len(solver.target.test_nets)


def solver_test_net(solver: SolverHandle, index: int) -> NetHandle:
    return solver.part(NetHandle, ("test", index), _at(solver.target.test_nets, index, "test net"))


def solver_set_data(solver: SolverHandle, name: str, values: Address, count: int) -> None:
    solver.target.set_data(name, _shares(solver, name, values, count))


def solver_get_data(solver: SolverHandle, name: str, values: Address, count: int) -> None:
    for net, share in zip(solver.target.nets, _shares(solver, name, values, count), strict=True):
        _copy_out(net.blobs[name], share)


def solver_set_data_by_index(solver: SolverHandle, index: int, values: Address, count: int) -> None:
    solver_set_data(solver, net_blob(solver_net(solver, 0), index).name, values, count)


def solver_get_data_by_index(solver: SolverHandle, index: int, values: Address, count: int) -> None:
    solver_get_data(solver, net_blob(solver_net(solver, 0), index).name, values, count)


def solver_step(solver: SolverHandle, iterations: int) -> None:
    if iterations < 0:
        raise HybridnetError(f"A solver cannot make {iterations} iterations.")
    solver.target.step(iterations)


def solver_solve(solver: SolverHandle) -> None:
    solver.target.solve()


def solver_iter(solver: SolverHandle) -> int:
    return solver.target.iter


def solver_loss(solver: SolverHandle, loss: Address) -> None:
    _array(loss, (1,))[0] = solver.target.loss


def solver_snapshot(solver: SolverHandle) -> None:
    solver.target.snapshot()


def solver_restore(solver: SolverHandle, path: str) -> None:
    solver.target.restore(path)


# What they share


def _at(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        choices = f"use 0 to {len(items) - 1}" if items else "there is none at all"
        raise HybridnetError(f"There is no {what} {index}: {choices}.")
    return items[index]


def _index(names: Sequence[str], name: str, what: str) -> int:
    if name not in names:
        raise UnknownNameError(f"The net has no {what} {name!r}.{did_you_mean(name, names)}")
    return names.index(name)


def _array(address: Address, shape: Shape, dtype: DTypeLike = np.float32) -> Array:
    """Return a view of the caller's memory, which must not outlive the call."""
    if 0 in shape:
        return np.empty(shape, dtype)
    if not address:
        raise HybridnetError("The array is NULL.")
    layout = {
        "version": 3,
        "data": (address, False),
        "shape": shape,
        "typestr": np.dtype(dtype).str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=layout))


def _values(address: Address, count: int, shape: Shape, what: str) -> Array:
    if count != math.prod(shape):
        raise ShapeError(f"{what} is {shape}, which is {math.prod(shape)} values, not {count}.")
    return _array(address, shape)


def _blob_values(blob: BlobHandle, address: Address, count: int) -> Array:
    return _values(address, count, blob.target.shape, f"The blob {blob.name!r}")


def _shares(solver: SolverHandle, name: str, address: Address, count: int) -> list[Array]:
    """Cut the caller's array into one for each replica, whose shapes may differ."""
    replicas = range(solver_replicas_size(solver))
    blobs = [net_blob_by_name(solver_net(solver, x), name).target for x in replicas]
    ends = list(itertools.accumulate(blob.count for blob in blobs))
    if count != ends[-1]:
        raise ShapeError(
            f"The blob {name!r} has {ends[-1]} values on {len(blobs)} replica(s), not {count}."
        )
    shares = np.split(_array(address, (count,)), ends[:-1])
    return [share.reshape(blob.shape) for share, blob in zip(shares, blobs, strict=True)]


def _may_take_new_memory(blob: BlobHandle) -> bool:
    """Not if a Python layer has a view of the old, or if an alias has yet to shrink with it."""
    net, storage, size = blob.owner, blob.target.storage, blob.target.size
    if not isinstance(net, NetHandle) or storage.device != CPU or storage.host.is_exposed:
        return False
    aliases = (x for x in net.target.blobs.values() if x.storage is storage)
    return size == storage.host.size or all(x.size <= size for x in aliases)


def _copy_out(tensor: Tensor, array: Array) -> None:
    """As `Tensor.get`, into the caller's memory."""
    tensor.storage.was_read = True
    np.copyto(array, tensor.read())


def _check_unowned(handle: Handle[Any], action: str) -> None:
    if handle.owner:
        raise HybridnetError(
            f"The {handle.kind} belongs to a {handle.owner.kind}, so you cannot {action}."
        )


def _free(handle: Handle[Any] | None) -> None:
    if handle:
        _check_unowned(handle, "free it")
        handle.release()
        gc.collect()  # A net has cycles, and the host may never allocate enough to collect them.
