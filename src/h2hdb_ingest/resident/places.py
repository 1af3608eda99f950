"""Noticing that a folder has gone, come back or been mounted over, which no watch reports."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from h2hdb_ingest.config import Config
from h2hdb_ingest.machine import mount_points
from h2hdb_ingest.runtime.durable import has_entries

type _Identity = tuple[int, int, bool] | None


class Places(NamedTuple):
    """What is at the configured paths. The kernel has all of it cached, so no disk wakes."""

    downloads: _Identity
    download_mounts: frozenset[str]
    store: _Identity
    komga: _Identity
    has_catalog: bool

    @classmethod
    def now(cls, config: Config) -> Places:
        """Look at the paths. This blocks."""
        paths, catalog = config.paths, config.sqlite_path
        inside = f"{paths.download_path}/"
        return cls(
            _identity(paths.download_path),
            frozenset(point for point in mount_points() if point.startswith(inside)),
            _identity(paths.artifact_store_path),
            _identity(paths.cbz_path),
            catalog is None or os.path.exists(catalog),
        )


def _identity(folder: Path | None) -> _Identity:
    with suppress(OSError):
        if folder:
            status = folder.stat()
            return status.st_dev, status.st_ino, has_entries(folder)
    return None
