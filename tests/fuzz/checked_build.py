"""The kernels in use, built again with AddressSanitizer and bounds checks. It takes GCC."""

import importlib.util
import subprocess
import sys
import sysconfig
from pathlib import Path

from hybridnet.device import instruction_set

ROOT = Path(__file__).parents[2]
HEADER = Path(__file__).with_name("checked.h")
SANITIZERS = "address,bounds,integer-divide-by-zero,signed-integer-overflow"


def build(folder):
    """Return the path of the module, which is compiled again if a source is newer."""
    name, package = instruction_set(), ROOT / "hybridnet"
    module = folder / f"{name}.so"
    sources = [Path(__file__), HEADER, package / "_core.pyx", *package.glob("cpu/*.pxi")]
    sources += package.glob("cpu/*.h")
    if module.exists() and all(x.stat().st_mtime < module.stat().st_mtime for x in sources):
        return module
    print(f"Building {module}", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    generated = module.with_suffix(".c")
    cython = [sys.executable, "-m", "cython", "-X", "boundscheck=True", package / "_core.pyx"]
    subprocess.run([*cython, "-o", generated], check=True)
    flags = ["-O1", "-g1", "-shared", "-fPIC", "-fopenmp", "-march=native", f"-DBUILD_{name}"]
    flags += [f"-fsanitize={SANITIZERS}", "-fno-sanitize-recover=all", "-D_GNU_SOURCE"]
    headers = ["-include", HEADER, "-I", package / "cpu", "-I", sysconfig.get_path("include")]
    subprocess.run(["gcc", *flags, *headers, generated, "-o", module], check=True)
    return module


def environment(largest_allocation):
    """What a process needs to load the module. Python itself is not built with the sanitizer."""
    # The second must be there from the start, or the first aborts on ONNX's C++ exceptions.
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    options = {
        "allocator_may_return_null": 1,
        "max_allocation_size_mb": largest_allocation // 2**20,
        "hard_rss_limit_mb": 4096,
        "quarantine_size_mb": 32,
        "detect_leaks": 0,
        "malloc_context_size": 0,
    }
    return {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": ":".join(f"{name}={value}" for name, value in options.items()),
    }


def load(path):
    """Put the module in the place of the ordinary builds, before anything has run."""
    spec = importlib.util.spec_from_file_location("hybridnet._core", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules["hybridnet._core"] = sys.modules[f"hybridnet._core_{path.stem}"] = module

    from hybridnet.cpu import core

    assert core() is module
