"""Step 2, first half: walk the download folder, and queue what has to be read."""

import heapq
import os
from dataclasses import dataclass, field
from functools import partial

from h2hdb_ingest.index.findings import Findings, Sighting
from h2hdb_ingest.model import Load
from h2hdb_ingest.policy.names import as_text, gid_of
from h2hdb_ingest.runtime.tasks import pages_from_thread
from h2hdb_ingest.scan.batches import FOLDERS_PER_HOP
from h2hdb_ingest.scan.limits import locator_problem
from h2hdb_ingest.scan.walk import Folder, Tree
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.instalments import Instalment

# Well within the 8,192 inotify watches that many NAS kernels allow, even during a handover.
WATCHED_FOLDERS = 2048
_EXAMPLES = 20


@dataclass
class Survey:
    galleries: int = 0
    queued: Load = field(default_factory=Load)
    # Galleries with a gid that is not published, whether they are taken in now or later.
    new: Load = field(default_factory=Load)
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
            if f.file_count and not f.has_info and gid_of(f.locator)
        ]
        self.incomplete += len(incomplete)
        self.incomplete_examples = sorted(self.incomplete_examples + incomplete)[:_EXAMPLES]
        # New galleries appear in folders that are none; edits come mostly to the newest.
        ranked = [(not f.has_info, f.newest_ns, f.locator) for f in page if not f.problem]
        self._watched = heapq.nlargest(WATCHED_FOLDERS, self._watched + ranked)


async def survey_library(run: Pass, findings: Findings, instalment: Instalment) -> Survey:
    run.progress.begin("scanning", unit="folders")
    survey, findings.sought = Survey(), instalment.sought
    async for page in pages_from_thread(
        map(partial(_told_apart, run.tree), run.tree.walk()), FOLDERS_PER_HOP
    ):
        survey.count(page)
        found = [folder for folder in page if folder.needs_account]
        newcomers = await findings.newcomers(f.locator for f in found if f.has_info)
        taken = []
        for folder in found:
            if is_new := folder.locator in newcomers:
                survey.new = survey.new.plus(folder.load)
            if is_new and not instalment.admits(folder):
                findings.postponed = findings.postponed.plus(folder.load)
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


async def _queue_changed(run: Pass, findings: Findings, found: list[Folder]) -> list[Folder]:
    await findings.mark_present(folder.locator for folder in found)
    stamps = await findings.trusted_stamps(folder.locator for folder in found)
    queued, refused = [], []
    for folder in found:
        if not folder.has_stamp(stamps.get(as_text(folder.locator)), inodes=run.paths.trust_inodes):
            if problem := folder.problem or locator_problem(folder.locator, run.catalog.max_gid):
                refused.append(Sighting(folder.locator, folder.stamp, problem=problem))
            else:
                queued.append(folder)
    await findings.record(refused)
    await findings.queue(folder.locator for folder in queued)
    return queued
