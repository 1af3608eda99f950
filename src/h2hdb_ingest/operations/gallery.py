"""One gallery with its files and the fields that can be edited, as its screen shows it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.galleries import GalleryRecord
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.index.pages import Page
from h2hdb_ingest.model import Header, Series
from h2hdb_ingest.operations.explain import (
    Explanation,
    Queues,
    explain_gallery,
    series_in_use,
)
from h2hdb_ingest.policy.edits import Edits
from h2hdb_ingest.policy.languages import NOT_LANGUAGES
from h2hdb_ingest.policy.metadata import book_metadata, first_by_alphabet
from h2hdb_ingest.policy.overrides import Edit, EditedField
from h2hdb_ingest.store.overrides import read_overrides

FIELDS: tuple[EditedField, ...] = ("title", "series", "number", "language", "tags")


class FieldValue(NamedTuple):
    """The text of a field. Each tag is on a line of its own."""

    current: str
    # What resetting it would give, or None if it is not edited.
    source: str | None


@dataclass(frozen=True, slots=True)
class GalleryDetails:
    gallery: GalleryRecord
    explanation: Explanation
    series: Series | None
    # Empty if the gallery could not be read.
    fields: dict[EditedField, FieldValue]
    # The listed pages with their numbers, and the counts of all pages and of the dropped ones.
    pages: Listing[tuple[int, Page]]
    page_count: int
    dropped_count: int
    other_files: Listing[Page]


async def gallery_details(
    config: Config,
    index: Index,
    queues: Queues,
    locator: str,
    window: Window,
    *,
    only_dropped: bool = False,
) -> GalleryDetails | None:
    overrides = await read_overrides(config.overrides_path)
    edits = Edits(overrides.edits())
    # A page that the user keeps stays among the dropped ones, so that the list does not shift.
    kept = overrides.pages("keep-page")
    for gallery in await index.galleries.records(locator):
        header, source = gallery.header, gallery.source
        return GalleryDetails(
            edited(gallery, edits),
            await explain_gallery(config, index, queues, edits, gallery),
            book_metadata(header, locator, config.profile, edits).series if header else None,
            _fields(config, header, locator, edits) if header else {},
            await index.pages.numbered(source, window, only_dropped=only_dropped, kept=kept),
            *await index.pages.counts(source),
            await index.pages.other_files(source, Window(window.limit)),
        )
    return None


def edited(gallery: GalleryRecord, edits: Edits) -> GalleryRecord:
    return replace(gallery, header=gallery.header and edits.apply(gallery.header).header)


def _fields(
    config: Config, header: Header, locator: str, edits: Edits
) -> dict[EditedField, FieldValue]:
    current, fields = _texts(config, header, locator, edits), {}
    if not edits.of_gid(header.gid):
        return {name: FieldValue(current[name], None) for name in FIELDS}
    for name in FIELDS:
        reset = Edits([*edits.entries, Edit(verb="edit", gids=(header.gid,), reset=(name,))])
        is_edited = reset.apply(header) != edits.apply(header)
        source = _texts(config, header, locator, reset)[name] if is_edited else None
        fields[name] = FieldValue(current[name], source)
    return fields


def _texts(config: Config, header: Header, locator: str, edits: Edits) -> dict[EditedField, str]:
    book = book_metadata(header, locator, config.profile, edits)
    elements = dict(book.elements)
    if series := series_in_use(config, book):
        elements |= {"Series": series.name, "Number": series.number, **book.edited}
    return {
        "title": book.title,
        "series": elements.get("Series", ""),
        "number": elements.get("Number", ""),
        "language": first_by_alphabet({*book.languages} - NOT_LANGUAGES),
        "tags": "\n".join(map(":".join, book.tags)),
    }
