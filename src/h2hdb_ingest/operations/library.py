"""Browsing and searching the galleries."""

from dataclasses import dataclass

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.galleries import (
    GalleryRecord,
    State,
)
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.index.pages import Page
from h2hdb_ingest.index.search import search_galleries
from h2hdb_ingest.operations.explain import read_edits
from h2hdb_ingest.operations.gallery import edited


@dataclass(frozen=True, slots=True)
class SearchResult:
    gallery: GalleryRecord
    cover: Page | None


async def search(
    config: Config, index: Index, text: str, state: State | None, window: Window
) -> Listing[SearchResult]:
    edits = await read_edits(config)
    locators = await search_galleries(index.database, edits, text, state, window)
    galleries = [edited(g, edits) for g in await index.galleries.records(*locators.items)]
    covers = await index.pages.covers(gallery.source for gallery in galleries)
    return Listing(locators.total, [SearchResult(g, covers.get(g.source)) for g in galleries])
