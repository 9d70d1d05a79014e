#!/bin/sh
# Installs hybridnet in each way that is named, into a new environment outside the checkout, and
# uses it there. Each way compiles the kernels once. It needs PyPI, the Hugging Face hub,
# and a Python with a shared library.
#   wheel  built from the sdist and repaired, which leaves both in dist/; used without a compiler
#   sdist  pip install hybridnet-*.tar.gz
#   git    pip install git+file://..., which takes the last commit
set -eu
cd "$(dirname "$0")/../.."
checkout=$PWD
python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
unset PYTHONPATH
cd "$work"
tools=$work/tools/bin

make_wheel() {
    "$tools/pip" wheel --quiet --no-deps --no-cache-dir --wheel-dir raw ./*.tar.gz
    PATH=$tools:$PATH auditwheel repair --wheel-dir . raw/*.whl
    "$python" -m zipfile --extract ./*.whl unpacked
    prefix=$("$python" -c 'import sys; print(sys.base_prefix)')
    # pip builds in a temporary folder of its own.
    if grep -rlF -e "$checkout/" -e "$work" -e "${TMPDIR:-/tmp}/pip-" -e "$prefix/lib" unpacked; then
        echo "These files of the wheel name a folder of this machine." >&2
        exit 1
    fi
    mkdir -p "$checkout/dist"
    cp ./*.whl ./*.tar.gz "$checkout/dist"
}

use() (
    bin=$1/bin
    mkdir "$1.use" && cd "$1.use"
    cp "$checkout/tests/install/use.py" "$checkout/tests/jobs/tiny_models.py" \
        "$checkout/examples/c/run_net.c" "$checkout/examples/c/check.h" .
    PATH=$bin python use.py
    PATH=$bin hybridnet extract photos -o hub.npy
    "$bin/python" -c 'import numpy; assert numpy.load("hub.npy").shape == (5, 2048)'

    flags=$("$bin/hybridnet" config --cflags --libs)
    eval "cc run_net.c -o run_net $flags"
    env -i ./run_net net.prototxt net.caffemodel | grep '^output prob: 0\.' >/dev/null

    # Without the package's types mypy would find no mistake, and so refuse the comments.
    cat >typed.py <<END
import caffe
import hybridnet as hn

hn.load(1)  # type: ignore[arg-type]
text: str = caffe.Net("net.prototxt", caffe.TEST).blobs["data"].data  # type: ignore[assignment]
END
    "$tools/mypy" --strict --python-executable "$bin/python" typed.py
)

"$python" -m venv tools
"$tools/pip" install --quiet auditwheel build mypy patchelf
(cd "$checkout" && "$tools/pyproject-build" --quiet --sdist --outdir "$work")

printf '#!/bin/sh\ncase "$*" in *-fopenmp*) exit 1;; esac\nexec cc "$@"\n' >cc-without-openmp
chmod +x cc-without-openmp
CC=$work/cc-without-openmp "$tools/pip" wheel --no-deps --no-cache-dir ./*.tar.gz 2>&1 |
    grep 'needs a C compiler with OpenMP'

[ $# -gt 0 ] || set -- wheel sdist git
for way; do
    "$python" -m venv "$way"
    case $way in
    wheel) make_wheel; PATH=$work/wheel/bin pip install --quiet --only-binary :all: ./*.whl ;;
    sdist) sdist/bin/pip install --quiet ./*.tar.gz ;;
    git) git/bin/pip install --quiet "git+file://$checkout" ;;
    *) echo "usage: $0 [wheel] [sdist] [git]" >&2; exit 2 ;;
    esac
    use "$work/$way"
    echo "The $way install works on $("$python" --version)."
done
