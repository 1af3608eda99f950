"""Copying a snapshot into a build: its sources, then its decisions, then its publications."""

import itertools
import operator
from collections.abc import Callable, Sequence
from pathlib import Path

import h2hdb

from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.model import Entry, FileRow, Gallery, Snapshot
from h2hdb_ingest.policy.dedup import SPAM_OCCURRENCES
from h2hdb_ingest.policy.digests import (
    MANIFEST_VERSION,
    NO_METADATA,
    OBSERVATION_VERSION,
    gallery_key,
)
from h2hdb_ingest.policy.names import artifact_sha256

_INT_64 = range(-(2**63), 2**63)
_DECISION_PAGE = 1000
_SELECTION_PAGE = 200

_AnalysisPhase = h2hdb.CatalogAnalysisPhase
_ProjectionPhase = h2hdb.CatalogBuildProjectionPhase


async def discover(
    turn: Turn, build: h2hdb.CatalogBuild, snapshot: Snapshot, digest: str
) -> h2hdb.CatalogBuild:
    """Declare the build's galleries, and record the digest of the whole snapshot."""
    count = 0
    async for galleries in snapshot.entries(turn.catalog.config.paths.scan_batch_galleries):
        discoveries = [h2hdb.CatalogSourceGalleryDiscovery(g.name, g.locator) for g in galleries]
        await turn.write_batch(turn.core.discover_catalog_sources, build, discoveries)
        count += len(galleries)
    completion = h2hdb.CatalogSourceDiscoveryCompletion(build.build_id, count, digest)
    return await turn.write(turn.core.complete_catalog_discovery, build, completion=completion)


async def stage_sources(
    turn: Turn, build: h2hdb.CatalogBuild, snapshot: Snapshot
) -> h2hdb.CatalogBuild:
    core, limits = turn.core, turn.catalog.config.paths
    turn.progress.begin("staging", build.expected_gallery_count, "galleries")
    # Galleries are completed in key order, so the count says where an earlier turn stopped.
    to_skip = build.staged_gallery_count
    async for page in snapshot.galleries(limits.scan_batch_galleries):
        galleries, to_skip = page[to_skip:], max(0, to_skip - len(page))
        if galleries:
            headers = [_header(gallery) for gallery in galleries]
            await turn.write_batch(core.stage_catalog_gallery_headers, build, headers)
            entries = [gallery.entry for gallery in galleries]
            async for rows in snapshot.files(entries, limits.scan_batch_files):
                await turn.write_batch(
                    core.stage_catalog_file_chunks, build, _chunks(entries, rows)
                )
            completions = [_completion(gallery) for gallery in galleries]
            await turn.write_batch(core.complete_catalog_galleries, build, completions)
        turn.progress.advance(len(page))
    return await turn.write(core.complete_catalog_source_staging, build)


def _header(gallery: Gallery) -> h2hdb.CatalogSourceGalleryHeader:
    header = gallery.header
    return h2hdb.CatalogSourceGalleryHeader(
        gallery_name=gallery.entry.name,
        gid=header.gid,
        title=header.title,
        comment=header.comment,
        upload_account=header.uploader,
        upload_time=header.uploaded,
        download_time=header.downloaded,
        modified_time=header.modified,
        tags=tuple(h2hdb.GalleryTag(*tag) for tag in header.tags),
    )


def _chunks(entries: list[Entry], rows: Sequence[FileRow]) -> list[h2hdb.CatalogSourceFileChunk]:
    return [
        h2hdb.CatalogSourceFileChunk(
            entries[position].name, tuple(_file(entries[position].locator, row) for row in group)
        )
        for position, group in itertools.groupby(rows, key=operator.itemgetter(0))
    ]


def _file(folder: str, row: FileRow) -> h2hdb.GallerySourceFile:
    # Use the raw row for speed: this runs for every file of the library in every build.
    _, name, disk_name, sha256, signature = row
    device, inode, size, modified, changed = map(int, signature.split(":"))
    try:
        locator = f"{folder}/{disk_name.decode()}"
    except UnicodeDecodeError:
        # A path that is not UTF-8 cannot be stored, and no locator is better than a wrong one.
        return h2hdb.GallerySourceFile(name, size, sha256.hex())
    if modified not in _INT_64 or changed not in _INT_64:
        modified, changed = (max(_INT_64[0], min(t, _INT_64[-1])) for t in (modified, changed))
    return h2hdb.GallerySourceFile(
        name, size, sha256.hex(), locator, device, inode, modified, changed
    )


def _completion(gallery: Gallery) -> h2hdb.CatalogSourceGalleryCompletion:
    return h2hdb.CatalogSourceGalleryCompletion(
        gallery_name=gallery.entry.name,
        expected_file_count=gallery.seal.file_count,
        scan_observation_sha256=gallery.seal.observation_sha256,
        scan_observation_version=OBSERVATION_VERSION,
        raw_content_sha256=gallery.raw_content_sha256,
        metadata_sha256=gallery.seal.metadata_sha256,
        page_count=gallery.seal.file_count - (gallery.seal.metadata_sha256 != NO_METADATA),
        canonical_source_manifest_sha256=gallery.manifest_sha256,
        canonical_source_manifest_version=MANIFEST_VERSION,
    )


async def stage_decisions(
    turn: Turn, build: h2hdb.CatalogBuild, snapshot: Snapshot
) -> h2hdb.CatalogBuild:
    core = turn.core
    row_phases: dict[_AnalysisPhase, tuple[Callable[..., object], Callable[[Entry], object]]] = {
        _AnalysisPhase.content_digests: (core.stage_catalog_content_digests, _content),
        _AnalysisPhase.content_owners: (core.stage_catalog_content_owners, _owner),
        _AnalysisPhase.gid_winners: (core.stage_catalog_gid_winners, _winner),
        _AnalysisPhase.final_analyses: (core.stage_catalog_final_analyses, _final_analysis),
    }
    turn.progress.begin("recording decisions")
    for phase in _AnalysisPhase:
        if await turn.catalog.call(core.is_catalog_analysis_phase_complete, build.build_id, phase):
            continue
        if phase is _AnalysisPhase.file_spam:
            await _stage_spam(turn, build, snapshot)
        elif phase in row_phases:
            stage, row_for = row_phases[phase]
            async for galleries in snapshot.entries(_DECISION_PAGE):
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
        if page.terminal:  # The core requires the final, empty page to be applied too.
            return


def _content(gallery: Entry) -> h2hdb.CatalogContentDigest:
    return h2hdb.CatalogContentDigest(gallery.name, gallery.content_sha256, gallery.repeats_pages)


def _owner(gallery: Entry) -> h2hdb.CatalogContentOwner | None:
    if gallery.content_sha256 is None or gallery.duplicate_of:
        return None
    return h2hdb.CatalogContentOwner(gallery.content_sha256, gallery.name)


def _winner(gallery: Entry) -> h2hdb.CatalogGidWinner | None:
    return h2hdb.CatalogGidWinner(gallery.gid, gallery.name) if gallery.selected else None


def _final_analysis(gallery: Entry) -> h2hdb.CatalogSourceGalleryAnalysis:
    return h2hdb.CatalogSourceGalleryAnalysis(
        gallery.name, gallery.content_sha256, gallery.selected, gallery.duplicate_of
    )


async def stage_selections(turn: Turn, build: h2hdb.CatalogBuild, snapshot: Snapshot) -> None:
    """Stage the winners and their artifacts, resuming from the core's checkpoints."""
    store = turn.catalog.config.paths.artifact_store_path
    projection = await turn.write(
        turn.core.begin_catalog_build_projection, build, artifacts_required=store is not None
    )
    turn.progress.begin("recording publications", projection.selected_gallery_count, "galleries")
    if projection.phase is _ProjectionPhase.preparing_artifacts:
        projection = await _record_artifacts(turn, build, snapshot, projection, store)
    if projection.phase is _ProjectionPhase.staging_selections:
        await _select(turn, build, snapshot, projection, store)
    await turn.write(turn.core.seal_catalog_build_projection, build)


async def _record_artifacts(
    turn: Turn,
    build: h2hdb.CatalogBuild,
    snapshot: Snapshot,
    projection: h2hdb.CatalogBuildProjection,
    store: Path | None,
) -> h2hdb.CatalogBuildProjection:
    core, key = turn.core, projection.artifact_after_gallery_key or ""
    done = h2hdb.CatalogProjectionSelectedGalleryCursor(key) if key else None
    if store:
        async for winners in snapshot.entries(_SELECTION_PAGE, after_key=key, selected_only=True):
            prepared = [
                h2hdb.CatalogPreparedArtifact(gallery_key(winner.name), artifact)
                for winner in winners
                if (artifact := _artifact(winner, store))
            ]
            await turn.write_batch(core.record_catalog_prepared_artifacts, build, prepared)
            last = h2hdb.CatalogProjectionSelectedGalleryCursor(prepared[-1].gallery_key)
            await turn.write_batch(
                core.advance_catalog_artifact_checkpoint, build, expected_after=done, after=last
            )
            done = last
    return await turn.write(core.complete_catalog_artifact_preparation, build, expected_after=done)


async def _select(
    turn: Turn,
    build: h2hdb.CatalogBuild,
    snapshot: Snapshot,
    projection: h2hdb.CatalogBuildProjection,
    store: Path | None,
) -> None:
    core, key = turn.core, projection.selection_after_gallery_key or ""
    done = h2hdb.CatalogProjectionSelectionCursor(key) if key else None
    async for winners in snapshot.entries(_SELECTION_PAGE, after_key=key, selected_only=True):
        page = [
            h2hdb.CatalogProjectionSelection(gallery_key(winner.name), _artifact(winner, store))
            for winner in winners
        ]
        last = page[-1].cursor
        await turn.write_batch(
            core.stage_catalog_projection_selections, build, page, expected_after=done, after=last
        )
        done = last
        turn.progress.advance(len(page))
    await turn.write(core.complete_catalog_projection_staging, build, expected_after=done)


def _artifact(gallery: Entry, store: Path | None) -> h2hdb.CatalogArtifact | None:
    if not (store and gallery.artifact and gallery.friendly_name):
        return None
    sha256 = artifact_sha256(gallery.artifact.name)
    return h2hdb.CatalogArtifact(
        artifact_id=f"urn:h2h:artifact:cbz:{gallery.gid}:sha256:{sha256}",
        name=gallery.friendly_name,
        location=store / gallery.artifact.name,
        media_type="application/vnd.comicbook+zip",
        size_bytes=gallery.artifact.size,
        sha256=sha256,
        modified_at=gallery.artifact.modified,
    )
