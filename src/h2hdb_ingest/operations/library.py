"""Browsing and searching the galleries, and listing the parts of a series."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.galleries import GalleryRecord
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.index.pages import Page
from h2hdb_ingest.index.search import Filter, search_galleries, series_candidates
from h2hdb_ingest.model import BookMetadata, Series
from h2hdb_ingest.operations.explain import read_edits
from h2hdb_ingest.policy.edits import Edits
from h2hdb_ingest.policy.metadata import book_metadata
from h2hdb_ingest.policy.names import fold, leaf
from h2hdb_ingest.policy.titles import parse_title, split_credits


@dataclass(frozen=True, slots=True)
class Cover:
    """A gallery in a list."""

    gallery: GalleryRecord
    page: Page | None
    # Its edited title, in two parts.
    credits: str
    name: str
    # None if nothing suggests that it has other parts.
    series: Series | None


async def search(
    config: Config, index: Index, text: str, only: Filter | None, window: Window
) -> tuple[Listing[Cover], int]:
    """Return the matches, and how many more there are without the filter."""
    edits = await read_edits(config)
    locators, filtered_out = await search_galleries(index.database, edits, text, only, window)
    return await _covers(config, index, edits, locators), filtered_out


async def series_parts(config: Config, index: Index, folder: str, window: Window) -> Listing[Cover]:
    """List a series in reading order."""
    edits = await read_edits(config)
    parts = {
        locator: series
        for locator, header in (await series_candidates(index.database, edits, folder)).items()
        if fold((series := book_metadata(header, locator, config.profile, edits).series).folder)
        == fold(folder)
    }
    # Readers sort by number, but that will not do where it restarts in each volume.
    has_repeats = len({series.number for series in parts.values()}) < len(parts)
    by_volume = has_repeats and all(series.volume is not None for series in parts.values())

    def place(locator: str) -> tuple[int, float, int, str]:
        volume = parts[locator].volume or 0
        number = re.search(r"-?\d+(\.\d+)?", parts[locator].number)
        return volume * by_volume, float(number[0]) if number else math.inf, volume, locator

    return await _covers(config, index, edits, Listing.of(sorted(parts, key=place), window))


async def _covers(
    config: Config, index: Index, edits: Edits, locators: Listing[str]
) -> Listing[Cover]:
    galleries = await index.galleries.records(*locators.items)
    pages = await index.pages.covers(gallery.source for gallery in galleries)
    books = {
        g.locator: book_metadata(g.header, g.locator, config.profile, edits)
        for g in galleries
        if g.header
    }
    folders = {fold(book.series.folder) for book in books.values() if _is_part(book.series)}
    covers = []
    for gallery in galleries:
        book = books.get(gallery.locator)
        credits, name = split_credits((book and book.title) or leaf(gallery.locator) or ".")
        series = book.series if book and fold(book.series.folder) in folders else None
        if series and series.origin != "title" and not parse_title(name).series:
            # Put the series before a bare name such as "Chapter 4".
            name = f"{series.name} {name}".removeprefix(f"{name} ")
        covers.append(Cover(gallery, pages.get(gallery.source), credits, name, series))
    return Listing(locators.total, covers)


def _is_part(series: Series) -> bool:
    """False for a book that may stand alone, which is the first part of a series of its own."""
    is_named = series.origin not in ("title", "name")
    return is_named or series.number != "1" or series.volume is not None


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
