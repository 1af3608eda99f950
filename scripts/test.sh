#!/usr/bin/env bash
# Usage: scripts/test.sh [PYTEST_ARGUMENTS]
set -euo pipefail
source "$(dirname "$0")/environment.sh"

ensure_environment dev
cd "$repository"
# More processes than two cores, because many tests wait for a lease or a server.
exec "$venv/bin/pytest" --numprocesses 4 --dist worksteal "$@"
