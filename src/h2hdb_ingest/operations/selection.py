"""Several galleries at once: listing them and hiding them."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.galleries import GalleryRecord
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.pages import Page
from h2hdb_ingest.index.preview import BookChange
from h2hdb_ingest.operations.explain import read_edits
from h2hdb_ingest.operations.overrides import current_overrides, update_overrides
from h2hdb_ingest.operations.preview import preview
from h2hdb_ingest.policy.metadata import BookMetadata, book_metadata
from h2hdb_ingest.policy.overrides import GalleryOverride


class Selected(NamedTuple):
    gallery: GalleryRecord
    metadata: BookMetadata
    cover: Page | None


async def select_galleries(config: Config, index: Index, gids: Iterable[int]) -> list[Selected]:
    records, edits = await index.galleries.of_gids(gids), await read_edits(config)
    covers = await index.pages.covers(record.source for record in records)
    return [
        Selected(r, book_metadata(r.header, r.locator, config.profile, edits), covers.get(r.source))
        for r in records
        if r.header
    ]


async def new_hides(index: Index, galleries: Iterable[GalleryRecord]) -> list[GalleryOverride]:
    """Return the overrides for `hide_all`."""
    made = datetime.now(UTC).replace(microsecond=0)
    return [
        GalleryOverride(verb="hide", about=gallery.locator, made=made, **identity._asdict())
        for gallery in galleries
        if (identity := await index.galleries.identity_of(gallery.locator))
    ]


async def preview_hides(config: Config, hides: list[GalleryOverride]) -> list[BookChange] | None:
    present = await current_overrides(config)
    return await preview(config, present, present.plus_hides(hides))


async def hide_all(config: Config, hides: list[GalleryOverride]) -> int | None:
    """Hide the galleries as one override. Return the ID of the latest that hides any of them."""
    saved = await update_overrides(config, lambda present: present.plus_hides(hides))
    gids = {entry.gid for entry in hides}
    return max((entry.id for entry in saved.galleries("hide") if entry.gid in gids), default=None)
