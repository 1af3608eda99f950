"""Step 2: walk the download folder, and read into the index only what changed."""

import heapq
import time

from anyio import to_thread

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index import folders
from h2hdb_ingest.index.folders import Sighting
from h2hdb_ingest.index.hashes import IndexedHashes
from h2hdb_ingest.index.readings import add_files, begin_readings, seal_readings
from h2hdb_ingest.model import GALLERYINFO
from h2hdb_ingest.policy.names import as_text, gid_of
from h2hdb_ingest.policy.scope import scan_scope
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.tasks import pages_from_thread
from h2hdb_ingest.scan.batches import FOLDERS_PER_HOP, read_folders
from h2hdb_ingest.scan.gallery import GalleryChunk, GalleryReader
from h2hdb_ingest.scan.options import ScanOptions
from h2hdb_ingest.scan.walk import Folder, Tree
from h2hdb_ingest.steps.context import Pass, Summary

# Well within the 8,192 inotify watches that many NAS kernels allow, even during a handover.
WATCHED_FOLDERS = 2048
_EXAMPLES = 20


async def scan_library(run: Pass) -> None:
    started = time.monotonic()
    run.progress.begin("scanning", unit="files")
    await to_thread.run_sync(lambda: run.tree.require_mounted(allow_empty=run.allow_removals))
    await folders.begin_scan(run.index, scan_scope(run.paths))
    galleries = read = 0
    run.summary.incomplete, run.summary.incomplete_examples = 0, []
    watched: list[tuple[bool, int, str]] = []
    async for page in pages_from_thread(run.tree.walk(), FOLDERS_PER_HOP):
        galleries += sum(folder.is_gallery for folder in page)
        read += await _take_changed(run, [folder for folder in page if folder.needs_account])
        _note_incomplete(run.summary, page)
        # New galleries appear in folders that are none; edits come mostly to the newest.
        ranked = [(not f.has_info, f.newest_ns, f.locator) for f in page if not f.problem]
        watched = heapq.nlargest(WATCHED_FOLDERS, watched + ranked)
    if not galleries and not run.allow_removals:
        await folders.announce_problems(run.index, run.tree.root)
        raise run.tree.no_galleries()
    async for locators in folders.unseen_published(run.index):
        remains = await to_thread.run_sync(what_remains, run.tree, locators)
        await folders.hold_back(run.index, remains)
    await folders.announce_problems(run.index, run.tree.root)
    run.summary.folders_to_watch = [locator for *_, locator in watched]
    seconds = round(time.monotonic() - started, 1)
    log.info("Scan done", galleries=galleries, read=read, seconds=seconds)


def what_remains(tree: Tree, locators: list[str]) -> dict[str, GalleryError]:
    """Why each of these unseen galleries cannot be taken as deleted. The rest are gone."""
    remains = {}
    for locator in locators:
        if not (folder := tree.look(locator)):
            continue
        if problem := folder.problem or folder.bad_entry:
            remains[locator] = problem
        elif folder.has_info:
            remains[locator] = GalleryError.changed("The folder")
        elif folder.file_count:
            remedy = "Restore it, or remove the whole folder."
            remains[locator] = GalleryError(f"{GALLERYINFO} is missing", remedy)
    return remains


def _note_incomplete(summary: Summary, page: list[Folder]) -> None:
    found = [
        as_text(f.locator) for f in page if f.file_count and not f.has_info and gid_of(f.locator)
    ]
    summary.incomplete += len(found)
    summary.incomplete_examples = sorted(summary.incomplete_examples + found)[:_EXAMPLES]


async def _changed_among(run: Pass, found: list[Folder]) -> list[Folder]:
    stamps = await folders.trusted_stamps(run.index, (as_text(f.locator) for f in found))
    inodes = run.paths.trust_inodes
    return [f for f in found if not f.has_stamp(stamps.get(as_text(f.locator)), inodes=inodes)]


async def _take_changed(run: Pass, found: list[Folder]) -> int:
    await folders.mark_present(run.index, (as_text(folder.locator) for folder in found))
    changed = await _changed_among(run, found)
    run.progress.advance(sum(f.file_count for f in found) - sum(f.file_count for f in changed))
    now, settle = time.time_ns(), run.settle_seconds * 10**9
    if restless := {f.locator for f in changed if abs(now - f.newest_ns) < settle}:
        async with run.index.transaction():
            await folders.record_sightings(run.index, [Sighting(locator) for locator in restless])
    settled = [folder for folder in changed if folder.locator not in restless]
    unsealed: dict[str, int] = {}
    async for batch in read_folders(run.tree, settled, IndexedHashes(run.index), _options(run)):
        async with run.index.transaction():
            await _record(run, batch, unsealed)
    return len(settled)


async def _record(
    run: Pass, batch: list[tuple[GalleryReader, GalleryChunk | None]], unsealed: dict[str, int]
) -> None:
    chunks = [chunk for _, chunk in batch if chunk]
    new = [chunk for chunk in chunks if chunk.locator not in unsealed]
    ids = await begin_readings(run.index, [(c.locator, c.header, c.warnings) for c in new])
    unsealed.update(zip((chunk.locator for chunk in new), ids, strict=True))
    await add_files(run.index, ((unsealed[c.locator], file) for c in chunks for file in c.files))
    await seal_readings(
        run.index, {unsealed[c.locator]: (c.header, c.seal) for c in chunks if c.seal}
    )
    sightings = []
    for reader, _ in batch:
        folder = reader.folder
        run.summary.files_hashed += sum(f.was_read for f in reader.listed if f is not reader.info)
        run.progress.advance(len(reader.listed))
        if reader.finished:
            reading = None if reader.problem else unsealed[folder.locator]
            stamp = folder.stamp
            sightings.append(Sighting(folder.locator, stamp, reader.racy, reading, reader.problem))
    await folders.record_sightings(run.index, sightings)
    for chunk in new:
        for warning in chunk.warnings:
            log.warning("Gallery warning", path=run.tree.path(chunk.locator), warning=warning)


def _options(run: Pass) -> ScanOptions:
    return ScanOptions(
        batch_galleries=run.paths.scan_batch_galleries,
        batch_files=run.paths.scan_batch_files,
        hash_workers=run.paths.hash_workers,
        trust_inodes=run.paths.trust_inodes,
        max_gid=run.catalog.max_gid,
    )
