# What .ci/windows and .ci/arm share. Each defines `emulated`, which runs its machine's Python.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ -n "${GRAMIAN_CI_KEEP:-}" ]; then
    work=$(realpath -m "$GRAMIAN_CI_KEEP/$(basename "$0")") && mkdir -p "$work"
else
    work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT
fi
version=3.13
unset PYTHONPATH PYTHONPYCACHEPREFIX PYTHONDONTWRITEBYTECODE OPENBLAS_CORETYPE

# A command, then the Debian packages that bring it.
need() {
    command -v "$1" >/dev/null && return
    local root=()
    [ "$(id -u)" -eq 0 ] || root=(sudo)
    "${root[@]}" apt-get update -qq
    "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${@:2}"
}

# conda's name for a platform, then any packages besides Python.
install_python() {
    command -v micromamba >/dev/null || { echo "this needs micromamba on the PATH" >&2 && exit 1; }
    [ -d "$work/python" ] || CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --no-pyc \
        --platform "$1" --prefix "$work/python" --channel conda-forge "python=$version" "${@:2}"
}

# uv's name for a platform, then where that Python keeps its packages.
install_wheels() {
    local uv=uv
    if ! command -v uv >/dev/null; then
        python3 -m pip install --quiet --upgrade --target "$work/uv" uv && uv=$work/uv/bin/uv
    fi
    "$uv" pip install --quiet --python-platform "$1" --python-version "$version" \
        --target "$work/python/$2" --reinstall-package gramian '.[test]'
}

# Takes pytest's arguments, which replace the usual choice of tests.
check() {
    local failed=0
    emulated -m gramian info
    if [ $# -gt 0 ]; then
        emulated -m pytest -q "$@" || failed=1
    else
        emulated -m pytest -q tests/engines/compiled || failed=1
        emulated -m pytest -q --sample 20 --ignore tests/engines/compiled || failed=1
    fi
    rm -rf "$work/report"
    (cd "$work" && emulated -m gramian bench --sizes 256 --dims 3 --dtypes float64 \
        --operations product --baselines numpy --out report)
    test -s "$work/report/report.html"
    return $failed
}
