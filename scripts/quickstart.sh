#!/usr/bin/env bash
# Usage: scripts/quickstart.sh [--help] [DOWNLOAD_DIR] [--into DIR]
# Installs the program and publishes a first library, by default into ./library.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

ensure_environment
exec "$venv/bin/h2hdb-ingest" quickstart "$@"
