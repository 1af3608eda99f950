"""Why a gallery is or is not in the library, and where its files are."""

from collections.abc import Iterator, Set
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.requests import deletion_requests, download_tokens
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError, RefusedError
from h2hdb_ingest.index.galleries import AppliedOverride, DuplicateReason, GalleryRecord, Problem
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.index.pages import SpamPage
from h2hdb_ingest.model import BookMetadata, Series
from h2hdb_ingest.policy.edits import NO_EDITS, Edits, describe
from h2hdb_ingest.policy.metadata import book_metadata
from h2hdb_ingest.policy.names import as_text, leaf
from h2hdb_ingest.resident.history import next_revision_due
from h2hdb_ingest.runtime.words import local_time
from h2hdb_ingest.store.artifacts import read_store
from h2hdb_ingest.store.overrides import read_overrides

_MAX_GALLERIES = 20
_MAX_LINES = Window(50)


class AppliedEdit(BaseModel):
    override: int
    change: str


class Explanation(BaseModel):
    locator: str
    gid: int | None
    folder: str
    held_back: Problem | None = None
    not_imported: Problem | None = None
    removed_at: str | None = None
    # None if the catalog does not record the gallery.
    name: str | None = None
    in_library: bool = False
    # True for a local book, whose `gid` is an ID that no site knows.
    is_local: bool = False
    is_gone: bool = False
    # Set while Komga's folder shows a change to it that the catalog lacks.
    catalog_is_behind: bool = False
    catalog_due: datetime | None = None
    lost_to: DuplicateReason | None = None
    overrides: list[AppliedOverride] = []
    spam: Listing[SpamPage] = Listing(0, [])
    warnings: list[str] = []
    deletion_requested: bool = False
    download_queued: bool = False
    # Why the core's deletion view lists this folder, though it is the published one.
    on_deletion_view: str | None = None
    book: str | None = None
    komga: str | None = None
    # Set if `books.series` is "grouped", the folders use `{series}`, or an edit gives a series.
    series: Series | None = None
    # As edited.
    title: str | None = None
    tags: list[str] = []
    edits: list[AppliedEdit] = []

    def sentences(self) -> Iterator[str]:
        """Say whether the gallery is in the library and why, for the terminal and the web page."""
        if held := self.held_back:
            yield from (f"Held back: {held.cause}.", held.remedy)
            if held.retry_at:
                yield f"The next try is at {local_time(held.retry_at)}."
        if self.in_library:
            kind = "a local book" if self.is_local else f"gid {self.gid}"
            yield f"In the library as {kind}{', as it was before' if held else ''}."
        elif defeat := self.lost_to:
            if defeat.shared == "part":
                yield f"Not in the library: it is a superseded version of {defeat.winner}."
            else:
                yield f"Not in the library: it has the same {defeat.shared} as {defeat.winner}."
            yield f"That one wins because {defeat.rule}."
        elif problem := self.not_imported:
            yield from (f"Not imported: {problem.cause}.", problem.remedy)
        elif self.removed_at:
            yield f"Removed from the library on {self.removed_at[:10]}, when its folder was gone."
        elif any(entry.verb == "hide" for entry in self.overrides):
            yield "Not in the library: it is hidden."
        elif self.is_gone:
            yield "Not in the library: its folder is gone."
        else:
            yield "Not in the library." if held else "Seen, and waiting to be published."
        if series := self.series:
            volume = "" if series.volume is None else f", volume {series.volume}"
            yield f"Series: {series.name}{volume}{series.number and f', number {series.number}'}."
            yield f"The series comes from its {series.origin}."
        if self.catalog_is_behind:
            until = local_time(self.catalog_due) if self.catalog_due else "the next revision"
            yield f"The catalog and OPDS lack its latest change until {until}."
        yield from (f"Override {entry.override} applies: {entry.verb}." for entry in self.overrides)
        yield from (f"Override {edit.override} edits it: {edit.change}." for edit in self.edits)
        if self.edits:
            yield "The catalog and OPDS keep what its source says."
        if held and self.in_library and self.edits:
            yield "While it is held back, its book takes no new edit."
        if held and self.in_library and any(o.verb.endswith("-page") for o in self.overrides):
            yield "While it is held back, its book keeps the pages that it had."
        if self.deletion_requested:
            yield "Its deletion is requested, so deleting the folder queues no download."
        elif reason := self.on_deletion_view:
            yield f"Warning: the core's deletion view lists this folder, as {reason}."
        if self.download_queued:
            yield "A download of it is queued."


class Explanations(BaseModel):
    galleries: list[Explanation]
    more_match: bool


class Queues(NamedTuple):
    """The gids that the catalog is asked to delete, and to download."""

    deletions: frozenset[int] = frozenset()
    downloads: frozenset[int] = frozenset()


async def read_queues(catalog: Catalog) -> Queues:
    with suppress(IngestError):  # The rest is worth saying even if the catalog is unreachable.
        await catalog.check_ready()
        deletions, downloads = await deletion_requests(catalog), await download_tokens(catalog)
        return Queues(frozenset(deletions), frozenset(downloads))
    return Queues()


async def read_edits(config: Config) -> Edits:
    with suppress(RefusedError):  # Passes report a damaged file, and this only reads.
        return Edits((await read_overrides(config.overrides_path)).edits())
    return NO_EDITS


async def explain(catalog: Catalog, gid_or_name: str) -> Explanations:
    config, queues, text = catalog.config, await read_queues(catalog), _search_text(gid_or_name)
    async with Index.read_transaction(config) as index:
        all_removed = (await index.read_state_file(config)).latest_removed()
        if path := await _exact_path(index, gid_or_name, {gone.locator for gone in all_removed}):
            removed = [gone for gone in all_removed if gone.locator == path]
            locators = [path]
        elif removed := [gone for gone in all_removed if str(gone.gid) == text]:
            locators = []
        else:
            removed = [gone for gone in all_removed if text.casefold() in gone.locator.casefold()]
            locators = await find_galleries(index, config, gid_or_name, required=not removed)
            if locators and text.isdigit():  # A gid is not also part of a removed gallery's name.
                removed = []
        edits = await read_edits(config)
        galleries = [
            await explain_gallery(config, index, queues, edits, record)
            for record in await index.galleries.records(*locators[:_MAX_GALLERIES])
        ]
    for gone in removed[: _MAX_GALLERIES - len(galleries)]:
        galleries.append(_base_explanation(config, queues, gone.locator, gone.gid))
        galleries[-1].removed_at = gone.removed_at
    return Explanations(
        galleries=galleries, more_match=len(locators) + len(removed) > _MAX_GALLERIES
    )


async def find_galleries(
    index: Index, config: Config, gid_or_name: str, *, required: bool = True
) -> list[str]:
    if path := await _exact_path(index, gid_or_name):
        return [path]
    locators = await index.galleries.find(text := _search_text(gid_or_name), _MAX_GALLERIES + 1)
    if not (locators or text.isdigit()):
        for gid in (await read_edits(config)).gids_titled(text):
            locators += await index.galleries.locators_of(gid)
    if required and not locators:
        raise IngestError(
            f"No gallery in {config.paths.download_path} has the gid or name {text!r}",
            "Give a part of its folder's or file's name. It may also be newer than the last pass, "
            "or matched by paths.ignore.",
        )
    return locators


async def _exact_path(index: Index, text: str, removed: Set[str] = frozenset()) -> str | None:
    """Return the longest locator in which a path ends. A lone name is no path."""
    if len(parts := as_text(text).strip().rstrip("/").split("/")) == 1:
        return None
    endings = ["/".join(parts[start:]) for start in range(len(parts))]
    known = {record.locator for record in await index.galleries.records(*endings)}
    return next((ending for ending in endings if ending in known or ending in removed), None)


async def explain_gallery(
    config: Config, index: Index, queues: Queues, edits: Edits, record: GalleryRecord
) -> Explanation:
    locator = record.locator
    result = _base_explanation(config, queues, locator, record.gid)
    result.name, result.in_library = record.name, record.state == "published"
    result.is_gone, result.catalog_is_behind = record.is_gone, record.is_ahead
    result.catalog_due = await next_revision_due(config) if record.is_ahead else None
    result.held_back, result.not_imported = record.held_back, record.not_imported
    result.lost_to, result.overrides = record.lost_to, record.overrides
    if record.header:
        metadata = book_metadata(record.header, locator, config.profile, edits)
        result.is_local = record.header.is_local
        result.title, result.tags = metadata.title, list(map(":".join, metadata.tags))
        result.edits = [
            AppliedEdit(override=entry.id, change=describe(entry))
            for entry in edits.affecting(record.header)
        ]
        result.series = series_in_use(config, metadata)
    result.spam = await index.pages.dropped_from(locator, _MAX_LINES)
    warnings = await index.galleries.warnings(_MAX_LINES, locator)
    result.warnings = [notice.warning for notice in warnings.items]
    reasons = await index.galleries.on_deletion_view(queues.deletions, locator)
    result.on_deletion_view = reasons.get(locator)
    async with read_store(config) as store:
        if store and record.artifact:
            result.book = as_text(str(store.file_of(record.artifact)))
            for path in await store.copies.paths_of(record.artifact):
                result.komga = as_text(str(store.library / path))
    return result


def series_in_use(config: Config, metadata: BookMetadata) -> Series | None:
    """Return a book's series if the settings or an edit put it into the book or its path."""
    has_folder = "{series}" in (config.paths.cbz_folders or "")
    is_used = config.books.series == "grouped" or has_folder or metadata.edited.get("Series")
    return metadata.series if is_used else None


def _base_explanation(config: Config, queues: Queues, locator: str, gid: int | None) -> Explanation:
    return Explanation(
        locator=locator,
        gid=gid,
        folder=as_text(str(config.paths.download_path / locator)),
        deletion_requested=gid in queues.deletions,
        download_queued=gid in queues.downloads,
    )


def _search_text(gid_or_name: str) -> str:
    return leaf(as_text(gid_or_name).strip().rstrip("/"))
