#!/usr/bin/env bash
# usage: lint.sh BUILD_FOLDER | --fix
set -euo pipefail
cd "$(dirname "$0")/.."
sources() { git ls-files --cached --others --exclude-standard -z -- "$@"; }

if [ "$1" = --fix ]; then
  sources '*.c' '*.h' '*.cpp' '*.hpp' '*.cu' '*.cuh' '*.cl' '*.inc' | xargs -0 clang-format -i
  ruff format --quiet
  exit
fi

sources '*.c' '*.h' '*.cpp' '*.hpp' '*.cu' '*.cuh' '*.cl' '*.inc' | xargs -0 clang-format --dry-run --Werror
ruff format --check --quiet
ruff check --quiet
mypy
python scripts/tidy.py "$1" "$1/peers" "$1/samples" "$1/wheel/$(python -c 'import sys; print(sys.implementation.cache_tag)')"
