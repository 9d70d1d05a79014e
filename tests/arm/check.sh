#!/bin/sh
# Cross-compiles the Arm builds on x86-64 Debian, and runs the kernel tests on them under QEMU.
# Arguments go to pytest in place of the default tests. QEMU_CPU picks the CPU, such as cortex-a72.
# It installs nothing on the system: delete .venv-arm to fetch its Python and packages afresh.
set -eu
cd "$(dirname "$0")/../.."
arm=$PWD/.venv-arm
root=$arm/root
host_python=$arm/bin/python

if ! command -v qemu-aarch64 >/dev/null || ! command -v aarch64-linux-gnu-gcc >/dev/null; then
    echo "This needs: apt-get install --install-recommends qemu-user gcc-aarch64-linux-gnu" >&2
    exit 1
fi

arm_python() { qemu-aarch64 -L "$root" "$root/usr/bin/python3" -s "$@"; }

# APT on the system's sources, as an arm64 machine that has nothing installed.
unpack_python() {
    mkdir -p "$arm/apt/lists/partial" "$arm/apt/archives/partial"
    cat >"$arm/apt.conf" <<END
#clear APT::Architectures;
#clear APT::Update;
APT::Architecture "arm64";
Dir { State "$arm/apt"; State::status "/dev/null"; Cache "$arm/apt"; };
END
    apt-get -qq -c "$arm/apt.conf" update
    apt-get -qq -c "$arm/apt.conf" install --download-only --no-install-recommends \
        python3 libpython3-dev libgomp1 libstdc++6
    for package in "$arm"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
    [ -e "$root/lib" ] || ln -s usr/lib "$root/lib" # From Debian 13 on, all is under /usr.
}

requirements() {
    "$host_python" -c 'import sys, tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))[sys.argv[1]][sys.argv[2]], sep="\n")' "$@"
}

install_packages() {
    "${PYTHON:-python3}" -m venv "$arm"
    requirements build-system requires | "$host_python" -m pip install --quiet -r /dev/stdin
    requirements project dependencies | "$host_python" -m pip install --quiet -r /dev/stdin \
        hypothesis pytest --target "$arm/wheels" --upgrade --python-version "$version" \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all:
}

[ -e "$arm/unpacked" ] || { unpack_python; touch "$arm/unpacked"; }
version=$(arm_python -c 'import sysconfig; print(sysconfig.get_python_version())')
[ "$arm/installed" -nt pyproject.toml ] || { install_packages; touch "$arm/installed"; }

# Two files of the C library have one name for every CPU, so the host's are put back afterwards.
kept=$(mktemp -d)
find hybridnet/capi \( -name libhybridnet.so -o -name python.txt \) -exec mv {} "$kept" \;
trap 'rm -f hybridnet/capi/libhybridnet.so hybridnet/capi/python.txt
    cp -R "$kept/." hybridnet/capi; rm -r "$kept"' EXIT

# The host's Python runs setup.py with the Arm one's compiler, flags and file names.
cp "$root/usr/lib/python$version/_sysconfigdata__aarch64-linux-gnu.py" "$arm/arm_settings.py"
PYTHONPATH=$arm _PYTHON_SYSCONFIGDATA_NAME=arm_settings _PYTHON_HOST_PLATFORM=linux-aarch64 \
    CPPFLAGS="-I$root/usr/include/python$version -idirafter $root/usr/include" \
    CC=aarch64-linux-gnu-gcc "$host_python" setup.py --quiet build_ext --inplace

export PYTHONPATH="$arm/wheels"

# The tests skip a precision that is not offered, so they would miss a fault in its detection.
expect_precisions() (
    export QEMU_CPU="$1" HYBRIDNET_ISA=neon
    offered=$(arm_python -c 'from hybridnet import cpu; print(*cpu.precisions("cpu"))')
    [ "$offered" = "$2" ] || { echo "QEMU's CPU $1 offers '$offered', not '$2'." >&2; exit 1; }
)
expect_precisions max "fp32 bf16 int8"
expect_precisions cortex-a72 fp32

[ $# -gt 0 ] || set -- tests/kernels tests/plan
arm_python -m pytest "$@"
