"""What a person reviews: dropped pages, duplicates, look-alikes and their own decisions."""

from collections.abc import Iterable
from dataclasses import dataclass

import anyio

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.galleries import (
    AppliedOverride,
    DuplicateReason,
    GalleryRecord,
    GalleryWarning,
    Problem,
    locators_with_page,
)
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.index.pages import Page, SpamPage
from h2hdb_ingest.operations.explain import read_edits
from h2hdb_ingest.operations.gallery import edited
from h2hdb_ingest.operations.lookalikes import Pair, SearchResult
from h2hdb_ingest.operations.thumbnails import Original, Thumbnails, find_original
from h2hdb_ingest.policy.edits import Edits
from h2hdb_ingest.policy.overrides import (
    GalleryOverride,
    Override,
    Overrides,
    PageOverride,
    RenameTag,
)
from h2hdb_ingest.store.overrides import read_overrides

_SAMPLE_PAGES = _SAMPLE_GALLERIES = Window(3)
# With thumbnails of about 10 kB, these keep a report under 15 MB.
_WITH_THUMBNAILS, _THUMBNAIL_SIDE = Window(300), 160
_LISTED, _GALLERIES_OF_A_PAGE = Window(1000), Window(20)


@dataclass(frozen=True, slots=True)
class DroppedPage:
    spam: SpamPage
    example: Page
    # Each gallery's locator, with its own copy of the page.
    galleries: Listing[tuple[str, Page]]


@dataclass(slots=True)
class Side:
    """One of two galleries that are compared."""

    gallery: GalleryRecord
    pages: Listing[Page]
    # The middle page stands for the gallery, since a cover often has a size of its own.
    middle_page: Original | None
    dimensions: tuple[int, int] | None = None


@dataclass(frozen=True, slots=True)
class Comparison[Why]:
    """Two galleries side by side. The first has won, or is the better one to keep."""

    sides: list[Side]
    why: Why


@dataclass(frozen=True, slots=True)
class Target:
    """What an override is about: its first few galleries, and its page or their covers."""

    locators: Listing[str]
    pictures: list[Page]


async def dropped_pages(
    index: Index, window: Window, galleries_window: Window, sha256: str | None = None
) -> Listing[DroppedPage]:
    found, pages = await index.pages.dropped(window, sha256), []
    for spam in found.items:
        if (galleries := await index.pages.galleries_dropping(spam.sha256, galleries_window)).items:
            pages.append(DroppedPage(spam, galleries.items[0][1], galleries))
    return Listing(found.total, pages)


async def duplicates(
    config: Config, index: Index, window: Window
) -> Listing[Comparison[DuplicateReason]]:
    losers, pairs = await index.galleries.duplicates(window), []
    edits = await read_edits(config)
    for loser in losers.items:
        if defeat := loser.lost_to:
            pairs += await _compare(
                config, index, edits, defeat, defeat.winner_locator, loser.locator
            )
    return Listing(losers.total, pairs)


async def lookalikes(
    config: Config, index: Index, found: list[Pair], window: Window
) -> Listing[Comparison[Pair]]:
    """List the last search's pairs. Decided ones stay, so that the list keeps its order."""
    listing, pairs = Listing.of(found, window), []
    edits = await read_edits(config)
    for pair in listing.items:
        pairs += await _compare(config, index, edits, pair, *(book.locator for book in pair.books))
    return Listing(listing.total, pairs)


async def unpublished_copies(config: Config, index: Index, gid: int) -> list[str]:
    """Return a gallery's look-alikes, if hiding it would leave none of them in the library."""
    last, made = await SearchResult.load(config), await read_overrides(config.overrides_path)
    locators = [
        locator
        for pair in (last.pairs if last and not made.about(("hide", gid)) else [])
        if gid in (pair.keep, pair.other) and not pair.translation
        for other in {pair.keep, pair.other} - {gid}
        for locator in await index.galleries.locators_of(other)
    ]
    for copy in await index.galleries.records(*locators):
        applied = [each.override for each in copy.overrides]
        # A copy whose hiding was undone counts too, since the next pass restores it.
        if copy.state in ("published", "hidden") and not made.applying_to(
            "hide", copy.gid or 0, copy.locator, applied
        ):
            return []
    return locators


async def target_of(index: Index, entries: list[Override]) -> Target:
    """Return what one override is about, given all the entries that have its ID."""
    entry = entries[0]
    if isinstance(entry, RenameTag):
        return Target(Listing(0, []), [])
    if isinstance(entry, PageOverride):
        locators = await locators_with_page(index.database, entry.sha256, _SAMPLE_GALLERIES)
        holders = await index.galleries.records(*locators.items[:1])
        return Target(locators, [Page(g.gid, entry.sha256, "", False) for g in holders if g.gid])
    together = [each.gid for each in entries if isinstance(each, GalleryOverride)]
    gids = Listing.of(
        together if isinstance(entry, GalleryOverride) else entry.gids, _SAMPLE_GALLERIES
    )
    folders = [await index.galleries.locators_of(gid) for gid in gids.items]
    found = [entry.about if entry.about in each else each[0] for each in folders if each]
    sources = [gallery.source for gallery in await index.galleries.records(*found)]
    covers = await index.pages.covers(sources)
    return Target(Listing(len(found) + gids.omitted, found), list(covers.values()))


async def measure[Why](pairs: Iterable[Comparison[Why]], thumbnails: Thumbnails) -> None:
    """Fill in each side's dimensions. This reads source files, so close the index first."""
    for side in (side for pair in pairs for side in pair.sides):
        side.dimensions = side.middle_page and await thumbnails.dimensions(side.middle_page)


async def _compare[Why](
    config: Config, index: Index, edits: Edits, why: Why, *locators: str
) -> list[Comparison[Why]]:
    """Return one comparison, or none if one of the galleries has gone."""
    sides = []
    for gallery in await index.galleries.records(*locators):
        pages, middle = await index.pages.in_book(gallery.source, _SAMPLE_PAGES), None
        for page in (await index.pages.in_book(gallery.source, Window(1, pages.total // 2))).items:
            middle = await find_original(config, index, page.gid, page.sha256)
        sides.append(Side(edited(gallery, edits), pages, middle))
    return [Comparison(sides, why)] if len(sides) == len(locators) else []


@dataclass(frozen=True)
class Report:
    spam: Listing[DroppedPage]
    duplicates: Listing[Comparison[DuplicateReason]]
    held_back: Listing[Problem]
    not_imported: Listing[Problem]
    warnings: Listing[GalleryWarning]
    overridden: Listing[AppliedOverride]
    overrides: Overrides
    # By the pages' hashes.
    thumbnails: dict[str, bytes | None]


async def report(config: Config) -> Report:
    async with Index.read_transaction(config) as index:
        result = Report(
            await dropped_pages(index, _WITH_THUMBNAILS, _GALLERIES_OF_A_PAGE),
            await duplicates(config, index, _WITH_THUMBNAILS),
            await index.galleries.problems("held back", _LISTED),
            await index.galleries.problems("not imported", _LISTED),
            await index.galleries.warnings(_LISTED),
            Listing.of(await index.galleries.applied_overrides(), _LISTED),
            await read_overrides(config.overrides_path),
            thumbnails={},
        )
        sides = [side for pair in result.duplicates.items for side in pair.sides]
        pages = [page.example for page in result.spam.items]
        pages += [cover for side in sides for cover in side.pages.items[:1]]
        originals = {p.sha256: await find_original(config, index, p.gid, p.sha256) for p in pages}

    async def draw(page: Original) -> None:
        result.thumbnails[page.file.sha256] = await thumbnails.thumbnail(page, _THUMBNAIL_SIDE)

    with Thumbnails.open(config) as thumbnails:
        async with anyio.create_task_group() as tasks:
            for page in filter(None, originals.values()):
                tasks.start_soon(draw, page)
            await measure(result.duplicates.items, thumbnails)
    return result
