"""Builds the kernels for each instruction set, two modules of plain Python, and the C library."""

import os
import re
import shlex
import sys
import sysconfig
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError, PlatformError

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
DIRECTIVES = {"annotation_typing": False}  # A module's annotations are for mypy alone.
OPENMP_PROBE = "#include <omp.h>\nint main(void) { return omp_get_num_procs(); }\n"
NO_OPENMP = """\
hybridnet needs a C compiler with OpenMP, and '{}' cannot build a small OpenMP program.
  Debian, Ubuntu:  apt-get install gcc libc6-dev    (for Clang, libomp-dev)
  Fedora, RHEL:    dnf install gcc                  (for Clang, libomp-devel)
  macOS:           brew install libomp; p=$(brew --prefix libomp)
                   export CPPFLAGS=-I$p/include LDFLAGS=-L$p/lib
To choose another compiler, set CC, as in: CC=gcc pip install ."""

CAPI = Path("hybridnet/capi")
HEADER = CAPI / "hybridnet.h"
FORWARDERS = Path("build/capi/forwarders.inc")
LIBRARY = "libhybridnet.so"
PARAMETER = re.compile(r" (\*?)(\w+)(?:,|$)")  # In C: a star if it is a pointer, and its name.
LIBRARY_LINK, MODULE_LINK = (
    ([f"-Wl,-install_name,@rpath/{LIBRARY}"], ["-undefined", "dynamic_lookup"])
    if sys.platform == "darwin"
    else ([f"-Wl,-soname,{LIBRARY}", "-ldl", "-lm", "-pthread"], [])
)


def builds() -> dict[str, list[str]]:
    """Return the compiler flags of each build, by name."""
    platform = sysconfig.get_platform()
    if platform.endswith("x86_64"):
        return {"baseline": [], "avx2": AVX2, "avx512": AVX512}
    if platform.endswith(("aarch64", "arm64")):
        return {"baseline": [], "neon": []}
    return {"baseline": []}


def kernels(build: str, flags: list[str]) -> Extension:
    return Extension(
        "hybridnet._core" if build == "baseline" else f"hybridnet._core_{build}",
        ["hybridnet/_core.pyx"],
        depends=["setup.py", *map(str, Path("hybridnet/cpu").glob("*.h"))],
        include_dirs=["hybridnet/cpu"],
        define_macros=[(f"BUILD_{build}", None), ALWAYS_INLINE],
        extra_compile_args=FLAGS + OPENMP_COMPILE + flags,
        extra_link_args=OPENMP_LINK + MODULE_LINK,
    )


def compiled(module: str) -> Extension:
    """For a module in plain Python, which the compiled one then hides."""
    source = f"{module.replace('.', '/')}.py"
    return Extension(module, [source], extra_compile_args=["-g0"], extra_link_args=MODULE_LINK)


def forwarders(header: str) -> str:
    """Return C that defines each function of the header as a use of loader.c's ``call``."""
    lines = []
    for match in re.finditer(r"^(\w[\w *]*?)(hybridnet_\w+)\(([^)]*)\)", header, re.MULTILINE):
        result, name, parameters = match.groups()
        if name == "hybridnet_last_error":
            continue
        words = [f"(intptr_t){x}" if star else x for star, x in PARAMETER.findall(parameters)]
        call = f'call("{name}", (int64_t[]){{{", ".join(words) or 0}}}, {len(words)})'
        body = f"pointer({call})" if "*" in result else call
        lines.append(f"{match[0]} {{ {'' if result == 'void ' else 'return '}{body}; }}\n")
    return "".join(lines)


def c_interface() -> list[Extension]:
    """Return libhybridnet, and the module that it loads once it has loaded Python."""
    bridge = Extension(
        "hybridnet.capi._bridge",
        [f"{CAPI}/_bridge.pyx"],
        define_macros=[("CYTHON_PEP489_MULTI_PHASE_INIT", "0")],  # It initialises itself.
        extra_compile_args=["-g0"],
        extra_link_args=MODULE_LINK,
    )
    library = Extension(
        "hybridnet.capi.libhybridnet",
        [f"{CAPI}/loader.c"],
        depends=["setup.py", str(HEADER)],
        include_dirs=[str(FORWARDERS.parent)],
        define_macros=[
            ("PYTHON_VERSION", f'"{sysconfig.get_python_version()}"'),
            ("BRIDGE", f'"_bridge{sysconfig.get_config_var("EXT_SUFFIX")}"'),
        ],
        extra_compile_args=["-g0", "-fvisibility=hidden"],
        extra_link_args=LIBRARY_LINK,
    )
    return [bridge, library]


class Build(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        path = Path(super().get_ext_filename(fullname))
        return str(path.with_name(LIBRARY) if fullname.endswith("libhybridnet") else path)

    def build_extensions(self) -> None:
        # Python's own link command may name this machine's folders, which a wheel must not keep.
        flags = shlex.split(" ".join(os.environ.get(x, "") for x in ("CFLAGS", "LDFLAGS")))
        self.compiler.linker_so = [*self.compiler.linker_exe, "-shared", *flags]
        self.require_openmp(flags)
        FORWARDERS.parent.mkdir(parents=True, exist_ok=True)
        FORWARDERS.write_text(forwarders(HEADER.read_text()))
        for module in self.extensions:
            # On a bare twin, since cythonize gives all builds of one source the first one's macros.
            twin = Extension(module.name, module.sources)
            options = {"build_dir": f"build/{module.name}", "compiler_directives": DIRECTIVES}
            module.sources = cythonize(twin, **options)[0].sources
        super().build_extensions()

    def require_openmp(self, link_flags: list[str]) -> None:
        """The probe is linked but not run, so that cross-compiling works."""
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "openmp.c")
            source.write_text(OPENMP_PROBE)
            try:
                objects = self.compiler.compile(
                    [str(source)], folder, extra_postargs=OPENMP_COMPILE
                )
                self.compiler.link_executable(
                    objects, "openmp", folder, extra_postargs=link_flags + OPENMP_LINK
                )
            except (CompileError, LinkError) as error:
                raise PlatformError(NO_OPENMP.format(self.compiler.compiler_so[0])) from error

    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        (CAPI / "python.txt").write_bytes(os.fsencode(sys.executable))  # For loader.c.


setup(
    ext_modules=[
        *(kernels(build, flags) for build, flags in builds().items()),
        *map(compiled, ("hybridnet.graph", "hybridnet.ops")),
        *c_interface(),
    ],
    cmdclass={"build_ext": Build},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
