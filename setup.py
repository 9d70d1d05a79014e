"""Builds hybridnet/_core.pyx once for each instruction set of the target architecture."""

import os
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

AVX2 = ["-mavx2", "-mfma", "-mbmi"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512"]

# -O3 keeps a tile's sums in registers and -ffp-contract fuses its multiply-adds. There is no
# -ffast-math: NaN and infinity must keep their meaning.
FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-fno-wrapv", "-g0"]
FLAGS += ["-Wno-unused-function"]  # Cython makes converters for every struct.
# The kernels are specialised by passing constants to inline functions, so inlining is not a hint.
ALWAYS_INLINE = ("CYTHON_INLINE", "inline __attribute__((always_inline))")
# Apple's Clang takes OpenMP only by this route, with Homebrew's libomp.
OPENMP_COMPILE, OPENMP_LINK = (
    (["-Xpreprocessor", "-fopenmp"], ["-lomp"])
    if sys.platform == "darwin"
    else (["-fopenmp"], ["-fopenmp"])
)


def builds() -> dict[str, list[str]]:
    """Return the compiler flags of each build, by name."""
    platform = sysconfig.get_platform()
    if platform.endswith("x86_64"):
        return {"baseline": [], "avx2": AVX2, "avx512": AVX512}
    if platform.endswith(("aarch64", "arm64")):
        return {"baseline": [], "neon": []}
    return {"baseline": []}


def extension(build: str, flags: list[str]) -> Extension:
    name = "hybridnet._core" if build == "baseline" else f"hybridnet._core_{build}"
    (module,) = cythonize([Extension(name, ["hybridnet/_core.pyx"])], build_dir=f"build/{build}")
    # Set afterwards, because cythonize gives all builds of one source the macros of the first.
    module.define_macros = [(f"BUILD_{build}", None), ALWAYS_INLINE]
    module.include_dirs = ["hybridnet/cpu"]
    module.depends = ["setup.py", *map(str, Path("hybridnet/cpu").glob("*.h"))]
    module.extra_compile_args = FLAGS + OPENMP_COMPILE + flags
    module.extra_link_args = OPENMP_LINK
    return module


setup(
    ext_modules=[extension(build, flags) for build, flags in builds().items()],
    options={"build_ext": {"parallel": os.cpu_count()}},
)
