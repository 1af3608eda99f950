"""Step 2: walk the download folder, and read into the index only what changed."""

import time

from anyio import to_thread

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index.findings import Findings, Sighting
from h2hdb_ingest.model import GALLERYINFO, Load
from h2hdb_ingest.policy.scope import scan_scope
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.scan.batches import read_folders
from h2hdb_ingest.scan.options import ScanOptions
from h2hdb_ingest.scan.walk import Folder, Tree
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.forecast import USUAL_SHARE, foresee_space
from h2hdb_ingest.steps.instalments import Instalment
from h2hdb_ingest.steps.results import Scan
from h2hdb_ingest.steps.survey import survey_library


async def scan_library(run: Pass, instalment: Instalment) -> Scan:
    started, allow_empty = time.monotonic(), run.options.allow_removals
    await to_thread.run_sync(lambda: run.tree.require_mounted(allow_empty=allow_empty))
    findings = await run.index.begin_scan(scan_scope(run.paths))
    survey = await survey_library(run, findings, instalment)
    if not survey.galleries and not allow_empty:
        await findings.announce_problems(run.tree.root)
        raise run.tree.no_galleries()
    if survey.new.galleries:
        books = survey.new.bytes * (await run.index.published.book_share() or USUAL_SHARE)
        await foresee_space(run, to_store=books, to_komga=books, to_stage=survey.new)
    hashed = await _read_queued(run, findings, survey.queued)
    async for locators in findings.unseen_published():
        await findings.hold_back(await to_thread.run_sync(what_remains, run.tree, locators))
    await findings.announce_problems(run.tree.root)
    seconds = round(time.monotonic() - started, 1)
    log.info("Scan done", galleries=survey.galleries, read=survey.queued.galleries, seconds=seconds)
    return Scan(findings, survey, hashed)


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


async def _read_queued(run: Pass, findings: Findings, queued: Load) -> int:
    """Returns the number of files that had to be hashed."""
    run.progress.begin("reading", queued.files, "files", work=queued.work)
    hashed = 0
    async for locators in findings.take_queued(queued.files):
        # Looked at again, since a long read leaves the walk hours behind.
        looks = await to_thread.run_sync(list, map(run.tree.look, locators))
        found = [folder for folder in looks if folder and folder.needs_account]
        await findings.mark_gone(set(locators) - {folder.locator for folder in found})
        now, settle = time.time_ns(), run.options.settle * 10**9
        restless = {folder.locator for folder in found if abs(now - folder.newest_ns) < settle}
        await findings.record([Sighting(locator) for locator in restless])
        hashed += await _read(run, findings, [f for f in found if f.locator not in restless])
    return hashed


async def _read(run: Pass, findings: Findings, folders: list[Folder]) -> int:
    hashed = 0
    async for batch in read_folders(run.tree, folders, run.index.hashes, _options(run)):
        chunks = [chunk for _, chunk in batch if chunk]
        sightings = [
            Sighting(reader.folder.locator, reader.folder.stamp, reader.racy, reader.problem)
            for reader, _ in batch
            if reader.finished
        ]
        await findings.record(sightings, chunks)
        files = [file for reader, _ in batch for file in reader.listed]
        hashed += sum(
            f.was_read for reader, _ in batch for f in reader.listed if f is not reader.info
        )
        done = Load(len(sightings), len(files), sum(file.signature.size for file in files))
        run.progress.advance(done.files, done.work)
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
