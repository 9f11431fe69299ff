#!/usr/bin/env bash
# Creates .venv if it is missing or out of date, then runs the pipeline.
#
#   ./run_all.sh [options]          the six notebooks; --help lists the options
#   ./run_all.sh --test [options]   the tests; the options go to pytest
#   ./run_all.sh --setup            only create .venv
#   ./run_all.sh --lab              open the notebooks in JupyterLab
#
# PYTHON names the interpreter that creates .venv.
set -eo pipefail

# Resolve relative paths against the caller's working directory, before changing it.
for name in ADVT_DATA ADVT_RUNS; do
  case "${!name:-/}" in /* | "~"*) ;; *) export "$name=$PWD/${!name}" ;; esac
done
arguments=() previous_argument=
for argument in "$@"; do
  case "$previous_argument $argument" in
    "--dataset "/* | "--weights "/*) ;;
    "--dataset "*[./]* | "--weights "*) [ ! -e "$argument" ] || argument="$PWD/$argument" ;;
  esac
  arguments+=("$argument") previous_argument=$argument
done
set -- ${arguments[@]+"${arguments[@]}"}
cd "$(dirname "${BASH_SOURCE[0]}")"

# Reinstall if the dependencies have changed or the checkout has moved.
expected_stamp="$(pwd -P; cat .python-version pyproject.toml)"
if [ ! -x .venv/bin/python ] || [ "$expected_stamp" != "$(cat .venv/installed-from 2>/dev/null)" ]; then
  version="$(cat .python-version)"
  for python in ${PYTHON:+"$PYTHON"} "python$version" python3 ""; do
    [ -n "$python" ] || { echo "AdvT needs Python $version. Set PYTHON to its path." >&2; exit 1; }
    case "$("$python" --version 2>/dev/null)" in "Python $version".*) break ;; esac
  done
  echo "Installing into .venv. The first time takes a few minutes." >&2
  # Delete .venv only if it has another Python version, to keep packages that the user installed.
  [ -d ".venv/lib/python$version" ] || rm -rf .venv
  "$python" -m venv .venv
  .venv/bin/python -m pip install --quiet --editable ".[dev]"
  printf '%s\n' "$expected_stamp" > .venv/installed-from
fi

# The tests run in two processes, whose idle OpenMP threads must not busy-wait.
case "${1:-}" in
  --setup) echo "Ready. To use advt and jupyter directly: source .venv/bin/activate" ;;
  --test) OMP_WAIT_POLICY=passive exec .venv/bin/python -m pytest -n 2 --dist worksteal "${@:2}" ;;
  --lab) PATH="$PWD/.venv/bin:$PATH" exec .venv/bin/python -m jupyterlab notebooks "${@:2}" ;;
  -h | --help) sed -n '4,9s/^# \{0,1\}//p' run_all.sh; exec .venv/bin/python -m advt_lib run --help ;;
  *) exec .venv/bin/python -m advt_lib run "$@" ;;
esac
