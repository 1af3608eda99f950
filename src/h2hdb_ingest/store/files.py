"""Inspecting books on disk and removing stale temporary files, with blocking I/O."""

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

SYMLINK_CAUSE = "is a symbolic link, which could lead out of its root"
SYMLINK_REMEDY = "Put a real folder in its place, or mount the other one there."
ARTIFACT_PREFIX = ".h2hdb-ingest-artifact-"
PROJECTION_PREFIX = ".h2hdb-ingest-projection-"
SMALL_FILE_PREFIX = ".h2hdb-ingest-state-"
STATE_PREFIX = ".h2hdb-ingest-state-db-"

_TEMPORARY_NAME = re.compile(r"(.*-)[0-9a-f]{32}\.tmp")


def has_symlink(folder: Path) -> bool:
    return os.path.realpath(folder) != str(folder)


def make_real_folder(folder: Path) -> None:
    if has_symlink(folder):
        raise OSError(errno.ELOOP, f"{folder} {SYMLINK_CAUSE}", str(folder))
    durable.make_folder(folder)


def replace_file(path: Path, content: bytes) -> None:
    """Write a small owner-only file atomically and durably."""
    durable.make_folder(path.parent)
    temporary_file = durable.temporary_path(path.parent, SMALL_FILE_PREFIX)
    with durable.private_file(temporary_file) as file:
        file.write(content)
    durable.rename(temporary_file, path)
    durable.sync_folders([path.parent])


def regular_file(path: str | Path) -> os.stat_result | None:
    try:
        status = os.lstat(path)
    except OSError:  # An unreachable file counts as missing, so that it stops no other book.
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def signature_at(path: Path) -> Signature | None:
    status = regular_file(path)
    return Signature.of(status) if status else None


def artifact_at(path: Path, name: str) -> Artifact | None:
    status = regular_file(path)
    return status and as_artifact(name, status)


def as_artifact(name: str, status: os.stat_result) -> Artifact:
    return Artifact(name, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))


def sha256_of(path: Path) -> str | None:
    """Return a regular file's digest, or None if there is none or it cannot be read."""
    with suppress(OSError):  # A bad sector damages one book, and must not stop the others.
        if regular_file(path):
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def holds_artifact(path: Path, name: str) -> bool:
    """True if `path` is a regular file whose SHA-256 is the one in the artifact's name."""
    return (digest := sha256_of(path)) is not None and digest == artifact_sha256(name)


def remove_stale_temporary_files(store: Path, library: Path, age_seconds: float) -> int:
    """Delete our temporary files older than `age_seconds`, and return their count.

    Hold the store's lock. A newer file may belong to another publisher that is still writing it.
    """
    cutoff = time.time() - age_seconds
    in_store = _remove_stale(store, cutoff, ARTIFACT_PREFIX, SMALL_FILE_PREFIX, STATE_PREFIX)
    return in_store + _remove_stale(library, cutoff, PROJECTION_PREFIX)


def _remove_stale(folder: Path, cutoff: float, any_depth: str, *top_only: str) -> int:
    removed = 0
    # A folder that cannot be read is reported if a book is to go there.
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                removed += _remove_stale(Path(entry.path), cutoff, any_depth)
            elif (
                entry.is_file(follow_symlinks=False)
                and entry.name.startswith(".")
                and (match := _TEMPORARY_NAME.fullmatch(entry.name))
                and match[1] in (any_depth, *top_only)
                and entry.stat().st_mtime <= cutoff
            ):
                with suppress(OSError):  # A read-only disk must not stop the pass.
                    os.unlink(entry.path)
                    removed += 1
    return removed
