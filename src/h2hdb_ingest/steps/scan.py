"""Scan: walk the download folder, and read into the index only what has changed."""

import heapq
import os
import time
from dataclasses import dataclass, field
from functools import partial

from anyio import to_thread

from h2hdb_ingest import __version__
from h2hdb_ingest.errors import NotImportedError
from h2hdb_ingest.index.listing import Window
from h2hdb_ingest.index.scan import ScanResult
from h2hdb_ingest.machine import usable_memory
from h2hdb_ingest.model import Workload
from h2hdb_ingest.policy.costs import book_bytes
from h2hdb_ingest.policy.digests import digest_of
from h2hdb_ingest.policy.names import as_text, gid_hint
from h2hdb_ingest.policy.scope import build_scope, scan_scope
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.tasks import batches_from_thread
from h2hdb_ingest.scan.batches import FOLDERS_PER_BATCH, read_folders
from h2hdb_ingest.scan.folder import NO_METADATA_YET, Folder
from h2hdb_ingest.scan.limits import locator_problem
from h2hdb_ingest.scan.options import ScanOptions
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.steps.absences import classify_absences, hold_back_archived
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.disk_space import forecast_space
from h2hdb_ingest.steps.instalments import Quota, quota_for
from h2hdb_ingest.steps.local_ids import identify_local_books, release_copies

# Well within the 8,192 inotify watches that many NAS kernels allow, even during a handover.
WATCHED_FOLDERS = 2048
# An archive counts as one file until it is opened.
_USUAL_FILES = 25
_INCOMPLETE_EXAMPLES = Window(20)


@dataclass(frozen=True, slots=True)
class Scan:
    """What later steps need to know of a scan. Its galleries are in the index."""

    instalment: int
    # The new galleries that are left for later instalments, as far as the walk went.
    postponed: Workload
    # The gids that were taken whatever the instalment's size.
    required_gids: set[int]
    # True if only some folders were scanned.
    is_partial: bool

    @property
    def has_more(self) -> bool:
        return self.postponed.galleries > 0


@dataclass
class _Walk:
    has_gallery: bool = False
    queued: Workload = field(default_factory=Workload)
    # Galleries whose gids are not published, whether they are taken now or postponed.
    new: Workload = field(default_factory=Workload)
    postponed: Workload = field(default_factory=Workload)
    # True if a postponed gallery, or one that is still settling, has a gid that only reading tells.
    postponed_unknown_gid: bool = False
    settling_unknown_gid: bool = False


async def scan_downloads(
    run: Pass, instalment: int = 0, *, folders: frozenset[str] | None = None
) -> Scan:
    """Scan these folders alone if that is safe, or else the whole download folder."""
    started, index, allow_removals = time.monotonic(), run.index, run.options.allow_removals
    quota = await quota_for(run, instalment)
    walk = await _walk_and_read(run, quota, folders)
    if run.paths.local_books and folders is None and await release_copies(run):
        walk = await _walk_and_read(run, Quota())
    if is_partial := folders is not None:
        # Only the whole folder shows whether a gallery has moved, or a disk is missing.
        if await index.absences.any_vanished() or await index.absences.any_gid_replaced():
            return await scan_downloads(run)
    elif not (
        allow_removals
        or walk.has_gallery
        or walk.postponed.galleries
        or await index.scan.count_galleries()
    ):
        await index.scan.log_problems(run.tree.root)
        raise run.tree.no_galleries(await index.scan.record_skipped())
    await classify_absences(run, has_unknown_gids=walk.settling_unknown_gid)
    if walk.queued.galleries and not allow_removals:
        await hold_back_archived(run)
    await index.scan.log_problems(run.tree.root)
    await index.affected.add_found(with_hashes=is_partial)

    summary = run.summary
    summary.held_back_reason = await index.galleries.commonest_reason()
    summary.not_imported = await index.scan.record_skipped()
    incomplete = await index.galleries.problems(
        "not imported", _INCOMPLETE_EXAMPLES, NO_METADATA_YET.cause
    )
    summary.incomplete = incomplete.total
    summary.incomplete_examples = [problem.locator for problem in incomplete.items]
    log.info(
        "Scan done",
        galleries=await index.scan.count_galleries() + walk.postponed.galleries,
        read=walk.queued.galleries,
        not_imported=summary.not_imported,
        seconds=round(time.monotonic() - started, 1),
    )
    return Scan(instalment, walk.postponed, quota.required_gids, is_partial)


async def _walk_and_read(run: Pass, quota: Quota, folders: frozenset[str] | None = None) -> _Walk:
    """Walk the folders and read the changed ones. Repeat with more if the rest could matter."""
    index, allow_empty = run.index, run.options.allow_removals
    await to_thread.run_sync(lambda: run.tree.require_mounted(allow_empty=allow_empty))
    await index.scan.begin(scan_scope(run.config))
    await index.affected.begin(folders)
    free_bytes = await to_thread.run_sync(run.store.free_bytes) if run.store else 0
    await index.retries.retry_due(free_bytes, _build_limits(run))
    walk = await _walk(run, quota, folders)
    if walk.postponed_unknown_gid and (quota.requires_new_gid or await index.absences.exist()):
        # A gallery that has moved or is to be deleted may be among them, so none can wait.
        return await _walk_and_read(run, Quota())
    if walk.postponed.galleries and quota.is_unused:  # Each of them is larger than the quota.
        return await _walk_and_read(run, quota.grown())
    if walk.new.galleries:
        share = await index.accepted.size_ratio()
        size = walk.new.bytes * share if share else book_bytes(run.config.profile, walk.new.bytes)
        await forecast_space(run, to_store=size, to_komga=size, to_stage=walk.new)
    await _read_queued(run, walk)
    if run.paths.local_books:
        await identify_local_books(run, is_partial=folders is not None)
    if walk.postponed_unknown_gid and await index.absences.any_gid_replaced():
        return await _walk_and_read(run, Quota())  # As above, but only reading shows it.
    if folders and (others := await index.affected.same_gids_elsewhere()):
        return await _walk_and_read(run, quota, folders.union(others))  # It may have moved.
    return walk


def _build_limits(run: Pass) -> str:
    """Return a digest of everything but a gallery's own files that can make its book fail."""
    memory = run.paths.page_memory_mb, usable_memory(), run.paths.cbz_workers
    dropped = sorted(run.overrides.pages("drop-page"))
    return digest_of([__version__, build_scope(run.config), memory, dropped])


async def _walk(run: Pass, quota: Quota, only: frozenset[str] | None) -> _Walk:
    """List every folder and archive, and queue those that have to be read."""
    run.progress.begin("scanning", unit="folders")
    walk = _Walk()
    watched: list[tuple[bool, int, str]] = []
    folders = map(partial(_with_unique_locator, run.tree), run.tree.walk(only=only))
    async for batch in batches_from_thread(folders, FOLDERS_PER_BATCH):
        walk.has_gallery |= any(folder.is_gallery for folder in batch)
        watched = heapq.nlargest(WATCHED_FOLDERS, watched + _ranked_for_watching(batch))
        admitted = await _admit(run, await _skip_not_imported(run, batch), quota, walk)
        for folder in await _queue_changed(run, admitted):
            walk.queued = walk.queued.plus(folder.workload)
        run.progress.advance(len(batch))
        may_go_on = len(batch) == FOLDERS_PER_BATCH
        if may_go_on and quota.may_end_walk and quota.is_full and walk.postponed.galleries:
            break
    else:
        run.progress.later_galleries = walk.postponed.galleries
    run.progress.has_more_rounds = walk.postponed.galleries > 0
    run.summary.folders_to_watch = [locator for *_, locator in watched]
    return walk


def _with_unique_locator(tree: Tree, folder: Folder) -> Folder:
    # A path that is not UTF-8 is recorded with escapes, which may spell another folder's path.
    text = as_text(folder.locator)
    if text != folder.locator and os.path.lexists(tree.path(text)):
        folder.locator += " (not UTF-8)"
    return folder


def _ranked_for_watching(batch: list[Folder]) -> list[tuple[bool, int, str]]:
    # New galleries appear in folders that are not galleries, and edits come mostly to the newest.
    return [
        (not folder.is_candidate, folder.newest_ns, folder.locator)
        for folder in batch
        if not (folder.problem or folder.is_archive)
    ]


async def _skip_not_imported(run: Pass, batch: list[Folder]) -> list[Folder]:
    """Note what is known not to be a gallery. Return the candidates that remain."""
    scan, inodes = run.index.scan, run.paths.trust_inodes
    await scan.skip([ScanResult(f.locator, error=f.not_imported) for f in batch if f.not_imported])
    unchanged: set[str] = set()
    if others := [folder for folder in batch if folder.is_other_format]:
        stamps = await scan.stamps((folder.locator for folder in others), imported=False)
        unchanged = {f.locator for f in others if f.has_stamp(stamps.get(f.locator), inodes=inodes)}
        await scan.keep_skipped(unchanged)
    return [folder for folder in batch if folder.is_candidate and folder.locator not in unchanged]


async def _admit(run: Pass, folders: list[Folder], quota: Quota, walk: _Walk) -> list[Folder]:
    """Return the folders that this instalment takes: all known ones, and new ones while it can."""
    new = await run.index.scan.new_among(
        {
            as_text(folder.locator): gid_hint(folder.locator) if folder.is_gallery else None
            for folder in folders
            if folder.may_be_gallery
        }
    )
    admitted = []
    for folder in folders:
        if is_new := folder.locator in new:
            walk.new = walk.new.plus(folder.workload)
        if is_new and not quota.take(folder):
            walk.postponed = walk.postponed.plus(folder.workload)
            walk.postponed_unknown_gid |= not folder.is_gallery
        else:
            admitted.append(folder)
    return admitted


async def _queue_changed(run: Pass, folders: list[Folder]) -> list[Folder]:
    scan = run.index.scan
    await scan.mark_present(folder.locator for folder in folders)
    stamps = await scan.stamps((folder.locator for folder in folders), imported=True)
    queued, refused = [], []
    for folder in folders:
        if not folder.has_stamp(stamps.get(as_text(folder.locator)), inodes=run.paths.trust_inodes):
            if error := folder.problem or locator_problem(folder.locator):
                refused.append(ScanResult(folder.locator, folder.stamp, error=error))
            else:
                queued.append(folder)
    await scan.record(refused)
    await scan.queue(folder.locator for folder in queued)
    return queued


async def _read_queued(run: Pass, walk: _Walk) -> None:
    """Read the queued folders that have settled."""
    queued = walk.queued
    run.progress.begin("reading", queued.galleries, "galleries", work=queued.work)
    run.progress.count_other_instalments(run.summary.added, walk.postponed.galleries)
    scan = run.index.scan
    run.summary.settling = 0
    async for locators in scan.queued(max(queued.files, queued.galleries * _USUAL_FILES)):
        # They are listed again, since a long read leaves the walk hours behind.
        listed = await to_thread.run_sync(list, map(run.tree.inspect, locators))
        folders = [folder for folder in listed if folder and folder.is_candidate]
        await scan.mark_absent(set(locators) - {folder.locator for folder in folders})
        settling = await _settling(run, folders) if run.options.settle else set()
        await scan.record([ScanResult(locator) for locator in settling])
        run.summary.settling += len(settling)
        if run.options.folders is not None:
            run.summary.settling_folders += settling
        walk.settling_unknown_gid |= any(not f.is_gallery for f in folders if f.locator in settling)
        await _read(run, [folder for folder in folders if folder.locator not in settling])


async def _settling(run: Pass, folders: list[Folder]) -> set[str]:
    """Return the locators of the folders that have changed too recently to be read."""
    stamps, now = {folder.locator: folder.stamp for folder in folders}, time.time()
    waits = await run.index.retries.settling_seconds(stamps, run.options.settle)
    settling = set()
    for folder in folders:
        if abs(now - (changed_at := folder.newest_ns / 1e9)) < waits[folder.locator]:
            settling.add(folder.locator)
            run.summary.schedule(changed_at + waits[folder.locator])
    settled = {locator: stamp for locator, stamp in stamps.items() if locator not in settling}
    await run.index.retries.count_changes(settled, settling)
    return settling


async def _read(run: Pass, folders: list[Folder]) -> None:
    scan = run.index.scan
    async for batch in read_folders(run.tree, folders, run.index.hashes, _scan_options(run)):
        chunks = [chunk for _, chunk in batch if chunk]
        results = [
            ScanResult(r.folder.locator, r.folder.stamp, r.racy, r.problem, r.gid)
            for r, _ in batch
            if r.finished
        ]
        skipped = [result for result in results if isinstance(result.error, NotImportedError)]
        await scan.record([result for result in results if result not in skipped], chunks)
        # A transient error gets no stamp, so that the next pass reads the folder again.
        await scan.skip(
            [r._replace(stamp=None) if r.error and r.error.transient else r for r in skipped]
        )
        await scan.mark_absent(result.locator for result in skipped)

        files = [(file, reader) for reader, _ in batch for file in reader.listed]
        run.summary.files_hashed += sum(f.was_read for f, reader in files if f is not reader.info)
        done = Workload(len(results), len(files), sum(file.signature.size for file, _ in files))
        run.progress.advance(done.galleries, done.work)
        for chunk in chunks:
            for warning in chunk.warnings if chunk.seal else ():
                log.warning("Gallery warning", path=run.tree.path(chunk.locator), warning=warning)


def _scan_options(run: Pass) -> ScanOptions:
    return ScanOptions(
        batch_galleries=run.paths.scan_batch_galleries,
        batch_files=run.paths.scan_batch_files,
        hash_workers=run.paths.hash_workers,
        trust_inodes=run.paths.trust_inodes,
        max_gid=run.catalog.max_gid,
        page_memory_mb=run.paths.page_memory_mb,
    )
