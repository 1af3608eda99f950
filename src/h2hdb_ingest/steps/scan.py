"""Step 2: walk the download folder, and read into the index only what changed."""

import heapq
import time
from dataclasses import dataclass, field

from anyio import to_thread

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index.findings import Findings, Sighting
from h2hdb_ingest.model import GALLERYINFO
from h2hdb_ingest.policy.names import as_text, gid_of
from h2hdb_ingest.policy.scope import scan_scope
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.tasks import pages_from_thread
from h2hdb_ingest.scan.batches import FOLDERS_PER_HOP, read_folders
from h2hdb_ingest.scan.options import ScanOptions
from h2hdb_ingest.scan.walk import Folder, Tree
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.results import Scan

# Well within the 8,192 inotify watches that many NAS kernels allow, even during a handover.
WATCHED_FOLDERS = 2048
_EXAMPLES = 20


async def scan_library(run: Pass) -> Scan:
    started, allow_empty = time.monotonic(), run.options.allow_removals
    run.progress.begin("scanning", unit="files")
    await to_thread.run_sync(lambda: run.tree.require_mounted(allow_empty=allow_empty))
    findings = await run.index.begin_scan(scan_scope(run.paths))
    census, read, hashed = _Census(), 0, 0
    async for page in pages_from_thread(run.tree.walk(), FOLDERS_PER_HOP):
        census.take(page)
        changed = await _changed_among(run, findings, [f for f in page if f.needs_account])
        read, hashed = read + len(changed), hashed + await _read(run, findings, changed)
    if not census.galleries and not allow_empty:
        await findings.announce_problems(run.tree.root)
        raise run.tree.no_galleries()
    async for locators in findings.unseen_published():
        await findings.hold_back(await to_thread.run_sync(what_remains, run.tree, locators))
    await findings.announce_problems(run.tree.root)
    seconds = round(time.monotonic() - started, 1)
    log.info("Scan done", galleries=census.galleries, read=read, seconds=seconds)
    watched = [locator for *_, locator in census.watched]
    return Scan(findings, hashed, census.incomplete, census.incomplete_examples, watched)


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


@dataclass
class _Census:
    galleries: int = 0
    incomplete: int = 0
    incomplete_examples: list[str] = field(default_factory=list)
    watched: list[tuple[bool, int, str]] = field(default_factory=list)

    def take(self, page: list[Folder]) -> None:
        self.galleries += sum(folder.is_gallery for folder in page)
        incomplete = [
            as_text(f.locator)
            for f in page
            if f.file_count and not f.has_info and gid_of(f.locator)
        ]
        self.incomplete += len(incomplete)
        self.incomplete_examples = sorted(self.incomplete_examples + incomplete)[:_EXAMPLES]
        # New galleries appear in folders that are none; edits come mostly to the newest.
        ranked = [(not f.has_info, f.newest_ns, f.locator) for f in page if not f.problem]
        self.watched = heapq.nlargest(WATCHED_FOLDERS, self.watched + ranked)


async def _changed_among(run: Pass, findings: Findings, found: list[Folder]) -> list[Folder]:
    """The folders that have changed and have been still since."""
    await findings.mark_present(folder.locator for folder in found)
    stamps = await findings.trusted_stamps(folder.locator for folder in found)
    inodes = run.paths.trust_inodes
    changed = [f for f in found if not f.has_stamp(stamps.get(as_text(f.locator)), inodes=inodes)]
    run.progress.advance(sum(f.file_count for f in found) - sum(f.file_count for f in changed))
    now, settle = time.time_ns(), run.options.settle * 10**9
    restless = {folder.locator for folder in changed if abs(now - folder.newest_ns) < settle}
    await findings.record([Sighting(locator) for locator in restless])
    return [folder for folder in changed if folder.locator not in restless]


async def _read(run: Pass, findings: Findings, folders: list[Folder]) -> int:
    """Returns the number of files that had to be hashed."""
    hashed = 0
    async for batch in read_folders(run.tree, folders, run.index.hashes, _options(run)):
        chunks = [chunk for _, chunk in batch if chunk]
        sightings = [
            Sighting(reader.folder.locator, reader.folder.stamp, reader.racy, reader.problem)
            for reader, _ in batch
            if reader.finished
        ]
        await findings.record(sightings, chunks)
        for reader, _ in batch:
            hashed += sum(file.was_read for file in reader.listed if file is not reader.info)
            run.progress.advance(len(reader.listed))
        for chunk in chunks:
            for warning in chunk.warnings if chunk.seal else ():
                log.warning("Gallery warning", path=run.tree.path(chunk.locator), warning=warning)
    return hashed


def _options(run: Pass) -> ScanOptions:
    return ScanOptions(
        batch_galleries=run.paths.scan_batch_galleries,
        batch_files=run.paths.scan_batch_files,
        hash_workers=run.paths.hash_workers,
        trust_inodes=run.paths.trust_inodes,
        max_gid=run.catalog.max_gid,
    )
