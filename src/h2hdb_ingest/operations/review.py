"""The decisions that a person may want to check: dropped pages, duplicates and look-alikes."""

from collections.abc import Iterable
from dataclasses import dataclass

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.accounts import Defeat
from h2hdb_ingest.index.directory import Card
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.index.pages import Sheet, Spread
from h2hdb_ingest.operations.lookalikes import Pair
from h2hdb_ingest.operations.thumbnails import Original, Thumbnails, find_original

_SAMPLES = 3


@dataclass(frozen=True, slots=True)
class DroppedPage:
    spread: Spread
    sheet: Sheet
    holders: Listing[tuple[str, Sheet]]


@dataclass(slots=True)
class Side:
    """One of two galleries that are compared. `measure` fills in its pages' dimensions."""

    card: Card
    pages: Listing[Sheet]
    # From its middle, since a cover often has a size of its own.
    typical: Original | None
    dimensions: tuple[int, int] | None = None


@dataclass(frozen=True, slots=True)
class Comparison[Why]:
    """The first side is the one that has won, or that is the better to keep."""

    sides: list[Side]
    why: Why


async def dropped_pages(
    index: Index, window: Window, holders: Window, sha256: str | None = None
) -> Listing[DroppedPage]:
    found, pages = await index.pages.dropped(window, sha256), []
    for spread in found.items:
        if (galleries := await index.pages.holders(spread.sha256, holders)).items:
            pages.append(DroppedPage(spread, galleries.items[0][1], galleries))
    return Listing(found.total, pages)


async def duplicates(config: Config, index: Index, window: Window) -> Listing[Comparison[Defeat]]:
    losers, pairs = await index.accounts.duplicates(window), []
    for loser in losers.items:
        defeat = await index.accounts.defeat_of(loser, config.deduplication)
        pairs += await _compare(config, index, defeat, defeat.winner_locator, loser.entry.locator)
    return Listing(losers.total, pairs)


async def lookalikes(
    config: Config, index: Index, found: list[Pair], window: Window
) -> Listing[Comparison[Pair]]:
    """As of the last search. Decided ones stay, so that the list keeps its order."""
    listing, pairs = Listing.of(found, window), []
    for pair in listing.items:
        pairs += await _compare(config, index, pair, *(book.locator for book in pair.books))
    return Listing(listing.total, pairs)


async def measure[Why](pairs: Iterable[Comparison[Why]], pictures: Thumbnails) -> None:
    """Apart from the rest, since it reads the sources and has no need of the index."""
    for side in (side for pair in pairs for side in pair.sides):
        side.dimensions = side.typical and await pictures.dimensions(side.typical)


async def _compare[Why](
    config: Config, index: Index, why: Why, *locators: str
) -> list[Comparison[Why]]:
    """Empty if one of them has gone."""
    sides = []
    for card in await index.directory.cards(*locators):
        pages, typical = await index.pages.in_book(card.reading, Window(_SAMPLES)), None
        for middle in (await index.pages.in_book(card.reading, Window(1, pages.total // 2))).items:
            typical = await find_original(config, index, middle.gid, middle.sha256)
        sides.append(Side(card, pages, typical))
    return [Comparison(sides, why)] if len(sides) == len(locators) else []
