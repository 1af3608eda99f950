#!/usr/bin/env bash
# Usage: scripts/test.sh [--all] [PYTEST_ARGUMENTS]
set -euo pipefail
source "$(dirname "$0")/environment.sh"

ensure_environment dev
cd "$repository"
# Tests start hundreds of Pythons, which must not each compile the source anew.
unset PYTHONDONTWRITEBYTECODE
"$venv/bin/python" -m compileall -q src tests/support
# More processes than two cores, because many tests wait for a lease or a server.
exec "$venv/bin/pytest" --numprocesses 4 --dist worksteal "$@"
