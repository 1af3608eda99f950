#!/usr/bin/env bash
# Checks the style of all code, and the types and layers of the source.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

ensure_environment dev
cd "$repository"
"$venv/bin/ruff" check .
"$venv/bin/ruff" format --check .
"$venv/bin/mypy"
"$venv/bin/lint-imports"
