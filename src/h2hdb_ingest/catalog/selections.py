"""Giving a build its publications: each winner, with its book."""

from pathlib import Path

import h2hdb

from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.model import Entry, Snapshot
from h2hdb_ingest.policy.digests import gallery_key
from h2hdb_ingest.policy.names import artifact_sha256

_PAGE = 200
_Phase = h2hdb.CatalogBuildProjectionPhase


async def stage_selections(turn: Turn, build: h2hdb.CatalogBuild, snapshot: Snapshot) -> None:
    """Continues from the core's own checkpoints, so an interrupted turn loses one page."""
    store = turn.catalog.config.paths.artifact_store_path
    projection = await turn.write(
        turn.core.begin_catalog_build_projection, build, artifacts_required=store is not None
    )
    turn.progress.begin("recording publications", projection.selected_gallery_count, "galleries")
    if projection.phase is _Phase.preparing_artifacts:
        projection = await _record_artifacts(turn, build, snapshot, projection, store)
    if projection.phase is _Phase.staging_selections:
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
        async for winners in snapshot.entries(_PAGE, after_key=key, selected_only=True):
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
    async for winners in snapshot.entries(_PAGE, after_key=key, selected_only=True):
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
