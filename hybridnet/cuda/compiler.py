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

from hybridnet.cuda import intrinsics, language
from hybridnet.cuda.language import THREADS, Kernel, cuda, kernel_names
from hybridnet.formats.atomic import atomic_write

HOPPER = (9, 0)  # No other has warpgroup products. From here on, kernels can overlap.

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
    # Few enough registers for several blocks at once, so that one hides another's waits.
    bounds = THREADS, language.blocks_at_once.get(kernel, 2)
    with _lock:
        while language.device_functions:
            register_jitable(forceinline=True)(language.device_functions.pop())
        target = (*capability, "a") if capability == HOPPER else capability
        ptx, _ = cuda.compile_ptx(kernel, signature, cc=target, launch_bounds=bounds)
    if capability >= HOPPER:  # Rounding ties to even is then one instruction, where away is three.
        ptx = _overlapping(ptx).replace("cvt.rna.tf32", "cvt.rn.tf32")
    return str(ptx)


def _overlapping(ptx: str) -> str:
    """Let a kernel be launched while the one before it is still flushing its writes.

    Letting it start sooner is slower: its blocks crowd onto the first multiprocessors to come free.
    """
    wait = "griddepcontrol.wait;"
    if intrinsics.WAITING_PLACE in ptx:
        return ptx.replace(intrinsics.WAITING_PLACE, wait)
    body = ptx.index("{", ptx.index(".entry")) + 1
    return ptx[:body] + wait + ptx[body:]


def assemble(ptx: str) -> tuple[Compiled, str]:
    """Return the machine code, and the assembler's report of registers and spills."""
    (architecture,) = re.findall(r"\.target (\w+)", ptx)
    options = LinkerOptions(arch=architecture, verbose=True, ptxas_options=["-v"])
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
    result, _ = assemble(to_ptx(kernel, signature, capability))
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
