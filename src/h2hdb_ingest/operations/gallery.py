"""One gallery with its files, as its screen shows it."""

from dataclasses import dataclass, replace

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.galleries import (
    GalleryRecord,
)
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.index.pages import Page
from h2hdb_ingest.operations.explain import Explanation, Queues, explain_gallery, read_edits
from h2hdb_ingest.policy.edits import Edits


@dataclass(frozen=True, slots=True)
class GalleryDetails:
    gallery: GalleryRecord
    explanation: Explanation
    files: Listing[Page]


async def gallery_details(
    config: Config, index: Index, queues: Queues, locator: str, window: Window
) -> GalleryDetails | None:
    edits = await read_edits(config)
    for gallery in await index.galleries.records(locator):
        explanation = await explain_gallery(config, index, queues, edits, gallery)
        pages = await index.pages.of(gallery.source, window)
        return GalleryDetails(edited(gallery, edits), explanation, pages)
    return None


def edited(gallery: GalleryRecord, edits: Edits) -> GalleryRecord:
    return replace(gallery, header=gallery.header and edits.apply(gallery.header).header)
