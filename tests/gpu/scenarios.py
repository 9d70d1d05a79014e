"""Checks that each need a fresh process: ``python -m tests.gpu.scenarios NAME FOLDER``."""

import gc
import itertools
import os
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import hybridnet as hn
from hybridnet import ops
from tests.gpu.stand_in_driver import Driver
from tests.net.definitions import classifier, definition

X = np.random.default_rng(0).standard_normal((2, 3, 8, 8), np.float32)
PRECISIONS = ("fp32", "tf32", "bf16")


def check_a_net_and_an_op():
    net = hn.Net(definition(classifier()), hn.TEST)
    expected = net.run(X)["prob"]
    np.testing.assert_allclose(net.to("cuda:0").forward(data=X)["prob"], expected, 1e-4)
    a, b = hn.Tensor(X), hn.Tensor(X)
    a.move_to_gpu()
    np.testing.assert_array_equal(ops.add(a, b).get(), 2 * X)
    return net, expected


def simulator(folder):
    check_a_net_and_an_op()
    with pytest.raises(hn.DeviceError, match="'tf32' is not available"):
        hn.Net(definition(classifier()), hn.TEST, device="cuda", precision="tf32")


def cpu_only(folder):
    hn.Net(definition(classifier()), hn.TEST).forward(data=X)
    assert not [x for x in sys.modules if re.match(r"numba|cuda|llvmlite|hybridnet\.cuda", x)]
    for missing in ("numba", "cuda.bindings"):
        with (
            mock.patch.dict(sys.modules, {missing: None}),
            pytest.raises(hn.DeviceError, match=r"hybridnet\[cuda13\]"),
        ):
            hn.set_mode_gpu()


def no_driver(folder):
    with pytest.raises(hn.DeviceError, match="NVIDIA's driver"):
        hn.Tensor(X).move_to_gpu()


def no_device(folder):
    _driver = Driver(folder, devices=0)
    with pytest.raises(hn.DeviceError, match="no device cuda:0: this machine has 0"):
        hn.Net(definition(classifier()), hn.TEST, device="cuda:0")


def stand_in(folder):
    os.environ["XDG_CACHE_HOME"] = str(folder)
    fake = Driver(folder)
    from hybridnet.cuda import driver

    def compiled(kernel, signature, capability, original=driver.compiled):
        result = original(kernel, signature, capability)
        fake.kernels[result.entry] = kernel, signature
        return result

    driver.compiled = compiled
    return fake


def launches(folder):
    fake = stand_in(folder)
    net, expected = check_a_net_and_an_op()
    for run in (lambda: net.forward(data=X), lambda: net.run(X)):
        run()
        fake.calls.clear()
        np.testing.assert_allclose(run()["prob"], expected, 1e-4)
        work = {k: n for k, n in fake.calls.items() if not re.match("cuCtx|cuEvent", k)}
        assert work == {"cuMemcpyHtoDAsync": 1, "cuGraphLaunch": 1, "cuMemcpyDtoHAsync": 1}, work
    assert all(step.seconds > 0 for step in net.profile(X, 1))

    large = np.arange(1_700_001, dtype=np.int32)  # More than both staging buffers hold.
    tensor = hn.Tensor()
    tensor.set(large, force_gpu=True)
    np.testing.assert_array_equal(tensor.get(), large)
    with pytest.raises(hn.DeviceError, match="out of memory"):
        hn.Tensor.zeros([2**29]).move_to_gpu()

    fake.calls.clear()
    net = tensor = None
    gc.collect()
    assert fake.calls["cuMemFreeAsync"] and fake.calls["cuGraphExecDestroy"]
    assert not fake.errors and not fake.contexts, (fake.errors, fake.contexts)


def cached_launches(folder):
    """After ``launches``, in the same folder."""
    fake = stand_in(folder)
    from hybridnet.cuda import compiler

    stored = sorted(compiler.cache_folder().iterdir())
    stored[0].write_bytes(stored[0].read_bytes()[:-100])
    compilations, original = [], compiler.to_ptx
    compiler.to_ptx = lambda *arguments: compilations.append(1) or original(*arguments)
    check_a_net_and_an_op()
    assert len(compilations) == 1 < len(stored) and not fake.errors


def exchange(folder):
    fake = stand_in(folder)
    ours = hn.Tensor(X.copy())
    assert not hasattr(ours, "__cuda_array_interface__")
    ours.move_to_gpu()
    address = ours.__cuda_array_interface__["data"][0]

    class ByInterface:
        __cuda_array_interface__ = ours.__cuda_array_interface__

    class ByOldInterface:
        __cuda_array_interface__ = ours.__cuda_array_interface__ | {"version": 2}
        del __cuda_array_interface__["stream"]

    class ByDLPack:
        __dlpack__, __dlpack_device__ = ours.__dlpack__, ours.__dlpack_device__

    for foreign in (ByInterface(), ByOldInterface(), ByDLPack()):
        theirs = hn.Tensor(foreign)
        assert (theirs.device, theirs.shape) == ("cuda:0", X.shape)
        assert theirs.__cuda_array_interface__["data"][0] == address
        before = ours.get()
        ops.add(theirs, theirs, out=theirs)
        np.testing.assert_array_equal(ours.get(), 2 * before)
    np.asarray(ours)[...] = 1
    ops.add(theirs, theirs, out=theirs)
    assert (ours.get() == 2).all()
    assert ours.__dlpack__(dl_device=(2, 0), copy=True) is not None
    empty = hn.Tensor()
    empty.move_to_gpu()
    assert empty.__dlpack__() is not None
    ByInterface.__cuda_array_interface__["strides"] = (4, 8, 24, 192)
    with pytest.raises(hn.ShapeError, match="C-contiguous"):
        hn.Tensor(ByInterface())
    assert not fake.errors, fake.errors


def peer_copies(folder):
    fake = Driver(folder)
    from hybridnet.device import gpu_for
    from hybridnet.gpu import GpuArray
    from hybridnet.parallel.arithmetic import copy

    source, target = (GpuArray.empty(gpu_for(x), 5) for x in ("cuda:0", "cuda:1"))
    fake.contexts.append("the caller's")
    values, result = np.arange(5, dtype=np.float32), np.empty(5, np.float32)
    for first_read in (target, source):  # Each order shows the lack of one of the two waits.
        values += 1
        source.upload(values)
        copy(target, source)
        source.gpu.fill(source, 0)
        first_read.download(result)
        target.download(result)
        np.testing.assert_array_equal(result, values)
    assert fake.calls["cuMemcpyPeerAsync"] == 2 and fake.calls["cuMemPoolSetAccess"] == 1
    assert not fake.errors and fake.contexts == ["the caller's"], (fake.errors, fake.contexts)


def compilation(folder):
    """Every kernel, for two architectures. It uses none of the CPU's kernels."""
    _driver = Driver(folder)
    from hybridnet.cuda import compiler, steps
    from hybridnet.cuda.language import kernel_names

    launches = every_launch()
    assert {kernel for kernel, _ in launches} == set(kernel_names)
    for capability in ((8, 0), (9, 0)):
        for (kernel, signature), launch in launches.items():
            name, precision = kernel_names[kernel], "fp32"
            if is_tiled(kernel):
                _, tile, by_warpgroups, _ = name
                precision = tile.precision.replace("paired", "bf16")
                if precision != "fp32" and by_warpgroups != (capability == compiler.HOPPER):
                    continue
            ptx = compiler.to_ptx(kernel, signature, capability)
            _, log = compiler.assemble(ptx)
            assert ".f64" not in ptx, name
            assert " 0 bytes stack frame, 0 bytes spill stores" in log, (name, log)
            assert "Performance Loss" not in log, (name, log)  # Such as products in single file.
            products = set(re.findall(r"mma\S*\.sync\S*\.(tf32|bf16)", ptx))
            assert products == {"tf32", "bf16"} & {precision}, name
            assert ptx.count("griddepcontrol.wait") == (capability >= compiler.HOPPER), name
            declared = re.findall(
                r"\.param \.\w(\d+)", ptx[ptx.index(".entry") :].partition(")")[0]
            )
            numbers = list(steps.flattened(launch.parameters))
            assert declared == ["64"] * len(launch.operands) + ["32"] * len(numbers), name
    print(f"{len(launches)} kernels compile under NumPy {np.__version__}")


def is_tiled(kernel):
    return kernel.__name__ == "multiply_tile"


def every_launch():
    from hybridnet.cuda import (
        compiler,
        convolution,
        elementwise,
        implicit_gemm,
        steps,
        tiling,
        walk,
    )
    from hybridnet.cuda.tile import PAIRED, Tile
    from tests.kernels.cases import CASES
    from tests.planned import Planned

    found = []
    for case, precision in itertools.product(CASES, PRECISIONS):
        plan = Planned(case.function, case.arrays(), 0, 1, "cuda:0", precision).plan
        found += plan.executable.launches
    gemv = next(x for x in found if x.kernel is convolution.dot_products(False))
    found.append(gemv._replace(kernel=convolution.dot_products(True)))
    product = next(x for x in found if is_tiled(x.kernel))
    for shape, precision in itertools.product(tiling.SHAPES, (*PRECISIONS, PAIRED)):
        for by_warpgroups in {False, precision != "fp32"}:
            function = implicit_gemm.tiled_product(Tile(*shape, precision), by_warpgroups, False)
            found.append(product._replace(kernel=function))
    formula = next(
        x for x in found if isinstance(x.parameters, elementwise.Chain) and len(x.operands) == 4
    )
    for op in elementwise.FORMULAS:
        body = elementwise.chain_body(((op, (0, 1, 2)),), 3, 4)
        found.append(formula._replace(kernel=steps.grid_stride(body)))
    # The code for each rank is the same in all formulas, so one stands for them.
    for launch in {type(x.parameters): x for x in found}.values():
        for field in {"axes", "outer_axes"}.intersection(launch.parameters._fields):
            for rank in walk.RANKS:
                parameters = launch.parameters._replace(**{field: walk.axes_of([(2, ())] * rank)})
                found.append(launch._replace(parameters=parameters))
    return {(x.kernel, compiler.signature_of(len(x.operands), x.parameters)): x for x in found}


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
