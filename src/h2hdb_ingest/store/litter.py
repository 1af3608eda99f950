"""Our temporary files, and the removal of those that a killed process left behind."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

ARTIFACT_PREFIX = ".h2hdb-ingest-artifact-"
PROJECTION_PREFIX = ".h2hdb-ingest-projection-"
MARKER_PREFIX = ".h2hdb-ingest-state-"
STATE_PREFIX = ".h2hdb-ingest-state-db-"

_TEMPORARY = re.compile(r"(.*-)[0-9a-f]{32}\.tmp")


def remove_litter(store: Path, library: Path, age_seconds: float) -> int:
    """Blocks; hold the store's lock. A younger file may be another publisher's work."""
    cutoff = time.time() - age_seconds
    in_store = _sweep(store, cutoff, ARTIFACT_PREFIX, MARKER_PREFIX, STATE_PREFIX)
    return in_store + _sweep(library, cutoff, PROJECTION_PREFIX)


def _sweep(folder: Path, cutoff: float, any_depth: str, *top_only: str) -> int:
    removed = 0
    # An operator's folder that we may not read holds nothing of ours.
    with suppress(PermissionError, FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                removed += _sweep(Path(entry.path), cutoff, any_depth)
            elif (
                entry.is_file(follow_symlinks=False)
                and entry.name.startswith(".")
                and (match := _TEMPORARY.fullmatch(entry.name))
                and match[1] in (any_depth, *top_only)
                and entry.stat().st_mtime <= cutoff
            ):
                with suppress(OSError):  # On a read-only disk, it must not stop the pass.
                    os.unlink(entry.path)
                    removed += 1
    return removed
