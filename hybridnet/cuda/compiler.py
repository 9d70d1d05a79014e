"""Compiling a kernel for one architecture, and keeping the result on disk.

Numba's own cache would serve stale code after a helper in another file had changed.
"""

import functools
import hashlib
import os
import re
import threading
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import types
from numba.cuda.extending import register_jitable

from hybridnet.cuda import intrinsics, language  # noqa: F401 (intrinsics registers)
from hybridnet.cuda.language import THREADS, Kernel, cuda, kernel_names
from hybridnet.formats.atomic import atomic_write

_DIGEST_SIZE = hashlib.sha256().digest_size
_lock = threading.Lock()


class Compiled(NamedTuple):
    entry: str
    cubin: bytes


def signature_of(operand_count: int, parameters: Any) -> tuple[Any, ...]:
    return types.UniTuple(types.CPointer(types.float32), operand_count), _type_of(parameters)


def _type_of(value: Any) -> Any:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_type_of(item) for item in value], type(value))
    return {np.float32: types.float32, np.uint32: types.uint32}.get(type(value), types.int32)


def to_ptx(kernel: Kernel, signature: tuple[Any, ...], capability: tuple[int, int]) -> str:
    # Few enough registers for two blocks at once, so that one hides the other's waits.
    bounds = THREADS, 1 if kernel in language.needs_all_registers else 2
    with _lock:
        while language.device_functions:
            register_jitable(forceinline=True)(language.device_functions.pop())
        ptx, _ = cuda.compile_ptx(kernel, signature, cc=capability, launch_bounds=bounds)
    return str(ptx)


def assemble(ptx: str, capability: tuple[int, int]) -> tuple[Compiled, str]:
    """Return the machine code, and the assembler's report of registers and spills."""
    options = LinkerOptions(arch="sm_{}{}".format(*capability), verbose=True, ptxas_options=["-v"])
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    cubin = bytes(linker.link("cubin").code)
    (entry,) = re.findall(r"\.entry (\w+)", ptx)
    return Compiled(entry, cubin), linker.get_info_log()


def compiled(kernel: Kernel, signature: tuple[Any, ...], capability: tuple[int, int]) -> Compiled:
    key = repr((kernel_names[kernel], signature, capability, _toolchain()))
    path = cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.kernel"
    with suppress(OSError):
        stored = path.read_bytes()
        digest, content = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
        if hashlib.sha256(content).digest() == digest:  # The driver trusts a cubin's own sizes.
            entry, _, cubin = content.partition(b"\n")
            return Compiled(entry.decode(), cubin)
    result, _ = assemble(to_ptx(kernel, signature, capability), capability)
    content = result.entry.encode() + b"\n" + result.cubin
    with suppress(OSError):  # A read-only home only costs time.
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(hashlib.sha256(content).digest() + content)
    return result


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(home, "hybridnet", "kernels")


@functools.cache
def _toolchain() -> str:
    """All that a kernel's code depends on: this package's source, and the compilers' versions."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    versions = {x.name: x.version for x in metadata.distributions()}
    compilers = (x for x in versions.items() if re.match(r"numba|llvmlite|nvidia.(nv|cuda)", x[0]))
    return repr((digest.hexdigest(), sorted(compilers)))
