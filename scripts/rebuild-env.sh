#!/usr/bin/env bash
# Replaces .venv with a fresh one that has the program, editable, and the test tools.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

rm -rf "$venv"
ensure_environment dev
echo "Ready: $venv"
