"""Step 2, first half: walk the download folder, and queue what has to be read."""

import heapq
import os
from dataclasses import dataclass, field
from functools import partial

from h2hdb_ingest.index.findings import Findings, Sighting
from h2hdb_ingest.index.not_imported import Verdict
from h2hdb_ingest.model import Workload
from h2hdb_ingest.policy.names import as_text, gid_hint, gid_of
from h2hdb_ingest.runtime.tasks import pages_from_thread
from h2hdb_ingest.scan.batches import FOLDERS_PER_HOP
from h2hdb_ingest.scan.folder import Folder
from h2hdb_ingest.scan.limits import locator_problem
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.instalments import Instalment

# Well within the 8,192 inotify watches that many NAS kernels allow, even during a handover.
WATCHED_FOLDERS = 2048
_EXAMPLES = 20


@dataclass
class Survey:
    galleries: int = 0
    queued: Workload = field(default_factory=Workload)
    # Galleries with a gid that is not published, whether they are taken in now or later.
    new: Workload = field(default_factory=Workload)
    # Was anything left for later whose gid is not known?
    postponed_unopened: bool = False
    incomplete: int = 0
    incomplete_examples: list[str] = field(default_factory=list)
    _watched: list[tuple[bool, int, str]] = field(default_factory=list)

    @property
    def folders_to_watch(self) -> list[str]:
        return [locator for *_, locator in self._watched]

    def count(self, page: list[Folder]) -> None:
        self.galleries += sum(folder.is_gallery for folder in page)
        incomplete = [
            as_text(f.locator)
            for f in page
            if f.file_count and not f.is_candidate and gid_of(f.locator)
        ]
        self.incomplete += len(incomplete)
        self.incomplete_examples = sorted(self.incomplete_examples + incomplete)[:_EXAMPLES]
        # New galleries appear in folders that are none; edits come mostly to the newest.
        ranked = [
            (not f.is_candidate, f.newest_ns, f.locator)
            for f in page
            if not (f.problem or f.is_archive)
        ]
        self._watched = heapq.nlargest(WATCHED_FOLDERS, self._watched + ranked)


async def survey_library(run: Pass, findings: Findings, instalment: Instalment) -> Survey:
    run.progress.begin("scanning", unit="folders")
    survey, findings.sought = Survey(), instalment.sought
    async for page in pages_from_thread(
        map(partial(_told_apart, run.tree), run.tree.walk()), FOLDERS_PER_HOP
    ):
        survey.count(page)
        found = await _pass_over(run, findings, page)
        newcomers = await findings.newcomers(
            {
                as_text(f.locator): gid_hint(f.locator) if f.is_gallery else None
                for f in found
                if f.may_be_gallery
            }
        )
        taken = []
        for folder in found:
            if is_new := folder.locator in newcomers:
                survey.new = survey.new.plus(folder.load)
            if is_new and not instalment.admits(folder):
                findings.postponed = findings.postponed.plus(folder.load)
                survey.postponed_unopened |= not folder.is_gallery
            else:
                taken.append(folder)
        for folder in await _queue_changed(run, findings, taken):
            survey.queued = survey.queued.plus(folder.load)
        run.progress.advance(len(page))
        if instalment.may_end_walk and instalment.is_full and findings.postponed.galleries:
            return survey
    run.progress.later_galleries = findings.postponed.galleries
    return survey


def _told_apart(tree: Tree, folder: Folder) -> Folder:
    """A path that is not UTF-8 is recorded with escapes, which may spell another folder's."""
    text = as_text(folder.locator)
    if text != folder.locator and os.path.lexists(tree.path(text)):
        folder.locator += " (not UTF-8)"
    return folder


async def _pass_over(run: Pass, findings: Findings, page: list[Folder]) -> list[Folder]:
    """Note what is not imported, or was read and found so. Returns what needs an account."""
    await findings.not_imported.note(
        Verdict(f.locator, f.not_imported) for f in page if f.not_imported
    )
    if not (unsure := [folder for folder in page if folder.is_other_format]):
        return [folder for folder in page if folder.is_candidate]
    stamps, inodes = (
        await findings.not_imported.stamps(f.locator for f in unsure),
        run.paths.trust_inodes,
    )
    known = {f.locator for f in unsure if f.has_stamp(stamps.get(f.locator), inodes=inodes)}
    await findings.not_imported.keep(known)
    return [folder for folder in page if folder.is_candidate and folder.locator not in known]


async def _queue_changed(run: Pass, findings: Findings, found: list[Folder]) -> list[Folder]:
    await findings.mark_present(folder.locator for folder in found)
    stamps = await findings.trusted_stamps(folder.locator for folder in found)
    queued, refused = [], []
    for folder in found:
        if not folder.has_stamp(stamps.get(as_text(folder.locator)), inodes=run.paths.trust_inodes):
            if problem := folder.problem or locator_problem(folder.locator):
                refused.append(Sighting(folder.locator, folder.stamp, problem=problem))
            else:
                queued.append(folder)
    await findings.record(refused)
    await findings.queue(folder.locator for folder in queued)
    return queued
