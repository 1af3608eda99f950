"""Telling a build what deduplication decided."""

from collections.abc import Callable

import h2hdb

from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.model import Entry, Snapshot
from h2hdb_ingest.policy.dedup import SPAM_OCCURRENCES

_PAGE = 1000
_Phase = h2hdb.CatalogAnalysisPhase


async def stage_decisions(
    turn: Turn, build: h2hdb.CatalogBuild, snapshot: Snapshot
) -> h2hdb.CatalogBuild:
    core = turn.core
    row_phases: dict[_Phase, tuple[Callable[..., object], Callable[[Entry], object]]] = {
        _Phase.content_digests: (core.stage_catalog_content_digests, _content),
        _Phase.content_owners: (core.stage_catalog_content_owners, _owner),
        _Phase.gid_winners: (core.stage_catalog_gid_winners, _winner),
        _Phase.final_analyses: (core.stage_catalog_final_analyses, _verdict),
    }
    turn.progress.begin("recording decisions")
    for phase in _Phase:
        if await turn.catalog.call(core.is_catalog_analysis_phase_complete, build.build_id, phase):
            continue
        if phase is _Phase.file_spam:
            await _stage_spam(turn, build, snapshot)
        elif phase in row_phases:
            stage, row_for = row_phases[phase]
            async for galleries in snapshot.entries(_PAGE):
                if rows := list(filter(None, map(row_for, galleries))):
                    await turn.write_batch(stage, build, rows)
        await turn.write(core.complete_catalog_analysis_phase, build, phase)
    return await turn.write(core.complete_catalog_analysis, build)


async def _stage_spam(turn: Turn, build: h2hdb.CatalogBuild, snapshot: Snapshot) -> None:
    while True:
        page = await turn.write(
            turn.core.get_catalog_file_spam_page, build, minimum_occurrences=SPAM_OCCURRENCES
        )
        spam = await snapshot.spam_among([item.file_sha256 for item in page.items])
        await turn.write(turn.core.apply_catalog_file_spam_page, build, page, spam)
        if page.terminal:  # The core wants even the empty page applied.
            return


def _content(gallery: Entry) -> h2hdb.CatalogContentDigest:
    return h2hdb.CatalogContentDigest(gallery.name, gallery.content_sha256, gallery.repeats_pages)


def _owner(gallery: Entry) -> h2hdb.CatalogContentOwner | None:
    if gallery.content_sha256 is None or gallery.duplicate_of:
        return None
    return h2hdb.CatalogContentOwner(gallery.content_sha256, gallery.name)


def _winner(gallery: Entry) -> h2hdb.CatalogGidWinner | None:
    return h2hdb.CatalogGidWinner(gallery.gid, gallery.name) if gallery.selected else None


def _verdict(gallery: Entry) -> h2hdb.CatalogSourceGalleryAnalysis:
    return h2hdb.CatalogSourceGalleryAnalysis(
        gallery.name, gallery.content_sha256, gallery.selected, gallery.duplicate_of
    )
