"""Project: sync Komga's folder with the accepted plan, and acknowledge a build to the catalog."""

import errno
import time
from functools import partial
from pathlib import Path

from anyio import to_thread
from pydantic import TypeAdapter

from h2hdb_ingest.catalog.builds import Build, receipt_of
from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.catalog.published import active_build_id, current_revision
from h2hdb_ingest.errors import LeaseLostError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.index.rebuild import confirm_published
from h2hdb_ingest.komga.api import request_scan
from h2hdb_ingest.komga.journal import find_changes
from h2hdb_ingest.komga.layout import Layout
from h2hdb_ingest.komga.modes import change_modes
from h2hdb_ingest.komga.projection import CANNOT_PLACE, CopyErrors, apply_changes
from h2hdb_ingest.machine import mount_points
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime.durable import has_entries
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.scan import Scan
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.copies import Intent
from h2hdb_ingest.store.state_file import EDIT_INSTEAD

# Komga drops a request that comes during a scan, so one more follows when that should be over.
RESCAN_SECONDS = 60
_BOOKS_SCANNED_A_SECOND = 100
# Otherwise the index holds the time at which the second request is due.
_SCAN_DUE_NOW = "yes"
_COPY_ERRORS = TypeAdapter(CopyErrors)


async def project(run: Pass, build: Build) -> None:
    """Show a published build in Komga, and acknowledge it. The caller holds the store's lock."""
    # Another publisher may have committed while we were paused or waiting for the lock.
    receipt = await receipt_of(run.catalog, build.id)
    if receipt is None or await active_build_id(run.catalog) != build.id:
        raise LeaseLostError("Another publisher has published a newer build")
    run.summary.revision = receipt.revision
    is_shown = run.config.is_komga_first and receipt.acknowledged  # By `project_ahead`.
    if run.store and not is_shown:
        await _sync_folder(run, run.store, receipt.revision)
    if not receipt.acknowledged:
        await build.acknowledge(receipt.revision)
    if run.store:
        await run.store.release(build.id, published=True)


async def project_ahead(run: Pass, scan: Scan, plan: Plan) -> None:
    """Accept a plan that the catalog lacks, and show it in Komga. The caller holds the lock."""
    run.summary.revision = revision = await current_revision(run.catalog)
    # Copies that failed earlier may be of any gid, so then the whole folder is synced.
    is_partial = scan.is_partial and not (await last_copy_errors(run.index)).count
    gids = await run.index.affected.gids() if is_partial else None
    if not plan.is_reused:
        run.state.is_komga_ahead = True  # Cleaning up finds out whether it really is.
        await run.save_state()
        await plan.accept()
        await run.index.affected.refresh_known()
    if run.store:
        await _sync_folder(run, run.store, revision, gids)
    await ask_komga_to_scan(run)


async def finish_interrupted_projection(run: Pass, turn: Turn) -> None:
    # This comes first, since a build that a newer one overtakes can never be acknowledged.
    active = await Build.active(turn)
    receipt = await receipt_of(run.catalog, active.id) if active else None
    if active and receipt and not receipt.acknowledged:
        log.info("Finishing an interrupted publication", revision=receipt.revision)
        async with run.lock_store():
            await project(run, active)


async def intent_for(run: Pass, store: Store, gids: list[int] | None = None) -> Intent:
    """Compare Komga's folder with the accepted plan, for these gids or else for all."""
    layout = await Layout.of(store, run.config, run.edits)
    books = layout.place(run.index.accepted.layout_inputs(gids=gids))
    return await find_changes(store, books, gids, inodes=run.paths.trust_inodes)


async def last_copy_errors(index: Index) -> CopyErrors:
    return _COPY_ERRORS.validate_json(await index.get("copy errors") or "{}")


async def ask_komga_to_scan(run: Pass) -> None:
    """Send the scan request that is due, if any, and schedule the next."""
    if not (run.config.komga and (due := await run.index.get("Komga scan due"))):
        return
    if due != _SCAN_DUE_NOW and float(due) > time.time():
        run.summary.rescan_at = float(due)
        return
    run.summary.komga_error = await request_scan(run.config.komga)
    if run.summary.komga_error:
        run.summary.should_retry = True
    elif due == _SCAN_DUE_NOW:
        _, books = await run.index.accepted.size()
        run.summary.rescan_at = time.time() + RESCAN_SECONDS + books / _BOOKS_SCANNED_A_SECOND
        await run.index.set("Komga scan due", str(run.summary.rescan_at))
    else:
        await run.index.set("Komga scan due", None)


async def _sync_folder(
    run: Pass, store: Store, revision: int, gids: list[int] | None = None
) -> None:
    run.progress.begin("checking Komga")
    intent, inodes = await intent_for(run, store, gids), run.paths.trust_inodes
    if (changes := await intent.count_changes()) and gids is None:
        await confirm_published(run.index.database, run.catalog)
    if await _is_unmounted(run, store.library):
        # Copies made now would fill the disk below the mount point, and be hidden later.
        error = OSError(errno.ENOMEDIUM, "it is empty, and the disk that it was on is not mounted")
        (errors := CopyErrors()).add(CANNOT_PLACE, store.library, error, changes)
    else:
        if changes:
            await run.index.set("Komga scan due", _SCAN_DUE_NOW)
        errors = await apply_changes(
            store,
            intent,
            revision,
            run.progress,
            partial(_report_replaced, run, store),
            inodes=inodes,
            mode=run.paths.copy_mode,
        )
        if run.state.copy_mode != run.paths.copy_mode:
            await _change_modes(run, store, errors)
    await run.index.set("copy errors", _COPY_ERRORS.dump_json(errors).decode())
    if gids is None:
        await store.history.update(run.index.published.artifacts())
    run.summary.komga_changes += max(0, changes - errors.count)
    run.summary.copy_errors = errors.count


async def _change_modes(run: Pass, store: Store, errors: CopyErrors) -> None:
    run.progress.begin("changing the mode of Komga's copies")
    failures = await change_modes(store, run.paths.copy_mode, inodes=run.paths.trust_inodes)
    for path, error in failures.items():
        errors.add("Cannot change a book's mode", store.library / path, error)
    if not errors.count:
        run.state.copy_mode = run.paths.copy_mode


async def _report_replaced(run: Pass, store: Store, paths: set[str]) -> None:
    for path in sorted(paths):
        log.warning(
            "Discarded a change to a book in Komga", path=store.library / path, remedy=EDIT_INSTEAD
        )
    if paths:
        run.state.note_changed_copies(paths)
        await run.save_state()


async def _is_unmounted(run: Pass, library: Path) -> bool:
    """True if Komga's folder is empty and has lost its mount. Otherwise that mount is noted."""
    mounts = mount_points()
    point = max((point for point in mounts if library.is_relative_to(point)), default="/")
    current = as_text(str(library)), as_text(point), as_text(mounts.get(point, ""))
    folder, old_point, disk = run.state.komga_mount or current
    # A container's mount stays in place when the host's is missing, but it shows another disk.
    has_other_disk = old_point != "/" and as_text(mounts.get(old_point, "")) != disk
    has_lost_disk = folder == current[0] and has_other_disk
    if has_lost_disk and not await to_thread.run_sync(has_entries, library):
        return True
    run.state.komga_mount = current
    await run.save_state()
    return False
