"""Step 8, continued: bring Komga's folder level with what is published, and tell Komga."""

import errno
import itertools
import math
import os
import time
from pathlib import Path

from anyio import to_thread
from pydantic import TypeAdapter

from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.komga.obstacles import Shortfall
from h2hdb_ingest.komga.projection import CANNOT_PLACE, apply_changes
from h2hdb_ingest.komga.rescan import request_scan
from h2hdb_ingest.komga.survey import find_changes
from h2hdb_ingest.machine import mount_points
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.results import Projection
from h2hdb_ingest.store.artifacts import Store

# Komga drops a request that comes during a scan, so one more follows when that should be over.
REPEAT_SECONDS = 60
_BOOKS_SCANNED_A_SECOND = 100
_NOW = "yes"
_SHORTFALL = TypeAdapter(Shortfall)


async def project(run: Pass, store: Store, revision: int) -> Projection:
    """Hold the store's lock."""
    run.progress.begin("checking Komga")
    books, inodes = run.index.published.placements(run.paths.cbz_grouping), run.paths.trust_inodes
    intent = await find_changes(store, books, inodes=inodes)
    changes = await intent.count_changes()
    if await _is_unmounted(run.index, store.library):
        error = OSError(errno.ENOMEDIUM, "it is empty, and the disk that it was on is not mounted")
        (shortfall := Shortfall()).add(CANNOT_PLACE, store.library, error, changes)
    else:
        if changes:
            await run.index.notes.remember("Komga is owed a scan", _NOW)
        shortfall = await apply_changes(store, intent, revision, run.progress, inodes=inodes)
    await run.index.notes.remember("obstacles v1", _SHORTFALL.dump_json(shortfall).decode())
    await store.history.update(run.index.published.artifacts())
    return Projection(revision, changes - shortfall.count, shortfall)


async def last_shortfall(index: Index) -> Shortfall:
    return _SHORTFALL.validate_json(await index.notes.recall("obstacles v1") or "{}")


def require_room(run: Pass, projection: Projection) -> None:
    if (shortfall := projection.shortfall).disk_is_full:
        raise IngestError(
            f"The disk of {run.paths.cbz_path} is full; books left to copy: {shortfall.count}",
            "Make room, or remove galleries; the next pass copies them.",
        )


async def tell_komga(run: Pass) -> float | None:
    """When to ask it again. None if a request failed."""
    notes = run.index.notes
    if not (run.config.komga and (owed := await notes.recall("Komga is owed a scan"))):
        return math.inf
    if owed != _NOW and float(owed) > time.time():
        return float(owed)
    if not await request_scan(run.config.komga):
        return None
    if owed != _NOW:
        await notes.remember("Komga is owed a scan", None)
        return math.inf
    _, books = await run.index.published.size()
    again_at = time.time() + REPEAT_SECONDS + books / _BOOKS_SCANNED_A_SECOND
    await notes.remember("Komga is owed a scan", str(again_at))
    return again_at


async def _is_unmounted(index: Index, library: Path) -> bool:
    """Copies made now would fill the disk below the mount point, and be hidden later."""
    mounts = {as_text(mount) for mount in mount_points() if library.is_relative_to(mount)}
    noted = await index.notes.recall("Komga's mount v1")
    if (
        noted
        and library.is_relative_to(noted)
        and noted not in mounts
        and await to_thread.run_sync(_is_empty, library)
    ):
        return True
    await index.notes.remember("Komga's mount v1", max(mounts, key=len, default=None))
    return False


def _is_empty(folder: Path) -> bool:
    return not any(names or files for _, names, files in itertools.islice(os.walk(folder), 1))
