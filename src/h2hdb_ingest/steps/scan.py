"""Step 2: walk the download folder, and read into the index only what changed."""

import math
import time

from anyio import to_thread

from h2hdb_ingest.errors import NotImportedError
from h2hdb_ingest.index.findings import Findings, Sighting
from h2hdb_ingest.index.not_imported import Verdict
from h2hdb_ingest.model import Workload
from h2hdb_ingest.policy.costs import book_bytes
from h2hdb_ingest.policy.scope import scan_scope
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.scan.batches import read_folders
from h2hdb_ingest.scan.folder import Folder
from h2hdb_ingest.scan.options import ScanOptions
from h2hdb_ingest.steps.absences import account_for_absences, hold_back_packed_away
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.forecast import foresee_space
from h2hdb_ingest.steps.instalments import Instalment
from h2hdb_ingest.steps.results import Scan
from h2hdb_ingest.steps.survey import survey_library

# An archive counts as one file until it is opened.
_USUAL_FILES = 25


async def scan_library(run: Pass, instalment: Instalment) -> Scan:
    started, allow_empty = time.monotonic(), run.options.allow_removals
    await to_thread.run_sync(lambda: run.tree.require_mounted(allow_empty=allow_empty))
    findings = await run.index.begin_scan(scan_scope(run.config))
    await run.index.delays.lift_due(
        await to_thread.run_sync(run.store.free_bytes) if run.store else 0
    )
    survey = await survey_library(run, findings, instalment)
    if survey.postponed_unopened and (
        instalment.seeks_strangers or await findings.absences.are_any()
    ):
        # A gallery that has moved, or is to be deleted, may be among them, so none can wait.
        return await scan_library(run, Instalment())
    if findings.postponed.galleries and instalment.is_empty:  # Each is larger than this round.
        return await scan_library(run, instalment.grown())
    if survey.new.galleries:
        share = await run.index.published.book_share()
        books = (
            survey.new.bytes * share if share else book_bytes(run.config.profile, survey.new.bytes)
        )
        await foresee_space(run, to_store=books, to_komga=books, to_stage=survey.new)
    hashed, settled_at = await _read_queued(run, findings, survey.queued)
    if survey.postponed_unopened and await findings.absences.are_any_displaced():
        return await scan_library(run, Instalment())  # As above, but only reading shows it.
    not_imported = await findings.not_imported.forget_the_rest()
    if not (
        allow_empty
        or survey.galleries
        or findings.postponed.galleries
        or await findings.has_galleries()
    ):
        await findings.announce_problems(run.tree.root)
        raise run.tree.no_galleries(not_imported)
    await account_for_absences(run, findings)
    if survey.queued.galleries and not run.options.allow_removals:
        await hold_back_packed_away(findings)
    await findings.announce_problems(run.tree.root)
    seconds = round(time.monotonic() - started, 1)
    log.info(
        "Scan done",
        galleries=survey.galleries,
        read=survey.queued.galleries,
        not_imported=not_imported,
        seconds=seconds,
    )
    return Scan(findings, survey, hashed, settled_at, not_imported)


async def _read_queued(run: Pass, findings: Findings, queued: Workload) -> tuple[int, float]:
    """How many files had to be hashed, and when the first folder that must wait will be ready."""
    run.progress.begin("reading", queued.galleries, "galleries", work=queued.work)
    hashed, settled_at = 0, math.inf
    async for locators in findings.take_queued(max(queued.files, queued.galleries * _USUAL_FILES)):
        # Looked at again, since a long read leaves the walk hours behind.
        looks = await to_thread.run_sync(list, map(run.tree.look, locators))
        found = [folder for folder in looks if folder and folder.is_candidate]
        await findings.mark_gone(set(locators) - {folder.locator for folder in found})
        restless = await _restless(run, found) if run.options.settle else {}
        await findings.record([Sighting(locator) for locator in restless])
        findings.has_unread_strangers |= any(
            not folder.is_gallery for folder in found if folder.locator in restless
        )
        settled_at = min([settled_at, *restless.values()])
        hashed += await _read(run, findings, [f for f in found if f.locator not in restless])
    return hashed, settled_at


async def _restless(run: Pass, found: list[Folder]) -> dict[str, float]:
    """The folders that have not been still for long enough, and when they will have been."""
    stamps, now = {folder.locator: folder.stamp for folder in found}, time.time()
    waits = await run.index.delays.settling_seconds(stamps, run.options.settle)
    restless = {
        folder.locator: changed_at + waits[folder.locator]
        for folder in found
        if abs(now - (changed_at := folder.newest_ns / 1e9)) < waits[folder.locator]
    }
    taken = {locator: stamp for locator, stamp in stamps.items() if locator not in restless}
    await run.index.delays.note_changes(taken, restless)
    return restless


async def _read(run: Pass, findings: Findings, folders: list[Folder]) -> int:
    hashed = 0
    async for batch in read_folders(run.tree, folders, run.index.hashes, _options(run)):
        chunks = [chunk for _, chunk in batch if chunk]
        sightings, verdicts = [], []
        for reader in (finished := [reader for reader, _ in batch if reader.finished]):
            place, stamp = reader.folder.locator, reader.folder.stamp
            if isinstance(reader.problem, NotImportedError):
                verdicts.append(
                    Verdict(place, reader.problem, None if reader.racy else stamp, reader.gid)
                )
            else:
                sightings.append(Sighting(place, stamp, reader.racy, reader.problem, reader.gid))
        await findings.record(sightings, chunks)
        await findings.not_imported.note(verdicts)
        await findings.mark_gone(verdict.locator for verdict in verdicts)
        files = [file for reader, _ in batch for file in reader.listed]
        hashed += sum(
            f.was_read for reader, _ in batch for f in reader.listed if f is not reader.info
        )
        done = Workload(len(finished), len(files), sum(file.signature.size for file in files))
        run.progress.advance(done.galleries, done.work)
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
