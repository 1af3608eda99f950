#!/usr/bin/env bash
# Usage: scripts/benchmark.sh [--help] [SUITE ...]
set -euo pipefail
source "$(dirname "$0")/environment.sh"

ensure_environment dev
PYTHONPATH=$repository:$repository/tests exec "$venv/bin/python" -m benchmarks "$@"
