# Sourced by the other scripts: a scratch folder, and the oldest and newest Python 3.9+ here.
scratch=$(mktemp -d)
# One run of the suite on a real disk is enough. The others are quicker in memory, if there is room.
in_memory=$scratch
if [ "$(df --output=avail /dev/shm 2>/dev/null | tail -n 1)" -gt 4000000 ] 2>/dev/null; then
    in_memory=$(mktemp -d -p /dev/shm)
fi
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$scratch" "$in_memory"' EXIT
export PYTHONDONTWRITEBYTECODE=1

step() { printf '\n== %s (%s)\n' "$*" "$(date +%T)"; }

make_venv() { # PYTHON FOLDER PACKAGE...
    "$1" -m venv --clear "$2"
    "$2/bin/pip" install -qq "${@:3}"
}

from_conda_forge() { # FOLDER ARGUMENT...
    command -v micromamba >/dev/null || { echo "This check needs micromamba on PATH." >&2; exit 1; }
    flock "${TMPDIR:-/tmp}/postit-ci-micromamba.lock" micromamba create -q -y -p "$1" -c conda-forge "${@:2}" >/dev/null
}

pythons=$(
    for python in "${PYENV_ROOT:-$HOME/.pyenv}"/versions/*/bin/python3 $(type -aP python3 python3.{9..20}); do
        "$python" -c 'import ensurepip, sys
if sys.version_info >= (3, 9): print(sys.version_info[1], sys.executable)' 2>/dev/null || true
    done | sort -n | cut -d ' ' -f 2-
)
oldest=$(head -n 1 <<<"$pythons")
newest=$(tail -n 1 <<<"$pythons")
