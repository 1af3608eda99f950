"""Inspecting books on disk, and removing stale temporary files. These functions block."""

import errno
import hashlib
import os
import re
import stat
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from h2hdb_ingest.model import Artifact, Signature
from h2hdb_ingest.policy.names import artifact_sha256
from h2hdb_ingest.runtime import durable

IS_LINKED = "is a symbolic link, which could lead out of its root"
LINK_REMEDY = "Put a real folder in its place, or mount the other one there."
ARTIFACT_PREFIX = ".h2hdb-ingest-artifact-"
PROJECTION_PREFIX = ".h2hdb-ingest-projection-"
MARKER_PREFIX = ".h2hdb-ingest-state-"
STATE_PREFIX = ".h2hdb-ingest-state-db-"

_TEMPORARY = re.compile(r"(.*-)[0-9a-f]{32}\.tmp")


def is_linked(folder: Path) -> bool:
    return os.path.realpath(folder) != str(folder)


def make_real_folder(folder: Path) -> None:
    if is_linked(folder):
        raise OSError(errno.ELOOP, f"{folder} {IS_LINKED}", str(folder))
    durable.make_folder(folder)


def regular_file(path: str | Path) -> os.stat_result | None:
    try:
        status = os.lstat(path)
    except OSError:  # What is out of reach is one book's trouble, like what is missing.
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def signature_at(path: Path) -> Signature | None:
    status = regular_file(path)
    return Signature.of(status) if status else None


def describe(path: Path, name: str) -> Artifact | None:
    status = regular_file(path)
    return status and as_artifact(name, status)


def as_artifact(name: str, status: os.stat_result) -> Artifact:
    return Artifact(name, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))


def holds_artifact(path: Path, name: str) -> bool:
    """Is `path` a regular file with exactly the bytes that the artifact's name promises?"""
    with suppress(OSError):  # A bad sector is one book's damage, and must stop no other.
        if regular_file(path):
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == artifact_sha256(name)
    return False


def remove_stale_temporary_files(store: Path, library: Path, age_seconds: float) -> int:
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
