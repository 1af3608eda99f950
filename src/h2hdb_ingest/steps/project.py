"""Step 8, continued: bring Komga's folder level with what is published."""

import errno
import itertools
import json
import os
from pathlib import Path

from anyio import to_thread
from pydantic import TypeAdapter

from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.komga.journal import find_changes
from h2hdb_ingest.komga.layout import Layout
from h2hdb_ingest.komga.projection import CANNOT_PLACE, CopyErrors, apply_changes
from h2hdb_ingest.machine import mount_points
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.rescan import owe_komga_a_scan
from h2hdb_ingest.steps.results import Projection
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.copies import Intent

_SHORTFALL = TypeAdapter(CopyErrors)


async def project(run: Pass, store: Store, revision: int) -> Projection:
    """Hold the store's lock."""
    run.progress.begin("checking Komga")
    intent, inodes = await intent_for_published(run, store), run.paths.trust_inodes
    changes = await intent.count_changes()
    if await _is_unmounted(run.index, store.library):
        error = OSError(errno.ENOMEDIUM, "it is empty, and the disk that it was on is not mounted")
        (copy_errors := CopyErrors()).add(CANNOT_PLACE, store.library, error, changes)
    else:
        if changes:
            await owe_komga_a_scan(run)
        copy_errors = await apply_changes(store, intent, revision, run.progress, inodes=inodes)
    await run.index.notes.remember("obstacles v1", _SHORTFALL.dump_json(copy_errors).decode())
    await store.history.update(run.index.published.artifacts())
    return Projection(revision, changes - copy_errors.count, copy_errors)


async def intent_for_published(run: Pass, store: Store) -> Intent:
    books = (await Layout.of(store, run.paths)).place(run.index.published.shelved())
    return await find_changes(store, books, inodes=run.paths.trust_inodes)


async def last_copy_errors(index: Index) -> CopyErrors:
    return _SHORTFALL.validate_json(await index.notes.recall("obstacles v1") or "{}")


def no_room_in_komga(run: Pass, projection: Projection) -> IngestError:
    left = projection.copy_errors.count
    return IngestError(
        f"The disk of {run.paths.cbz_path} is full; books left to copy: {left}",
        "Make room, or remove galleries; the next pass copies them.",
    )


async def _is_unmounted(index: Index, library: Path) -> bool:
    """Copies made now would fill the disk below the mount point, and be hidden later."""
    mounts = mount_points()
    place = max((place for place in mounts if library.is_relative_to(place)), default="/")
    now = [as_text(str(library)), as_text(place), as_text(mounts.get(place, ""))]
    folder, old_place, disk = json.loads(
        await index.notes.recall("Komga's mount v1") or json.dumps(now)
    )
    # A container's mount stays in place when the host's is missing, but it shows another disk.
    is_lost = folder == now[0] and old_place != "/" and as_text(mounts.get(old_place, "")) != disk
    if is_lost and await to_thread.run_sync(_is_empty, library):
        return True
    await index.notes.remember("Komga's mount v1", json.dumps(now))
    return False


def _is_empty(folder: Path) -> bool:
    return not any(names or files for _, names, files in itertools.islice(os.walk(folder), 1))
