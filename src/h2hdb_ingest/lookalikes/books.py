"""Worker tasks that fingerprint a stored book and compare two books."""

import itertools
import statistics
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.imaging.similarity import compare, hash_page, plain_share
from h2hdb_ingest.imaging.thumbnails import dimensions
from h2hdb_ingest.model import GALLERYINFO, Fingerprint, Relation
from h2hdb_ingest.policy.pages import MAX_PAGE_BYTES, image_suffix
from h2hdb_ingest.sources.source import GalleryFiles
from h2hdb_ingest.sources.zip import ZipArchive
from h2hdb_ingest.workers.containers import unpack
from h2hdb_ingest.workers.memory import PageBudget

# The hashes of unrelated pages are 14 bits or more apart.
_MAX_DISTANCE = 10
_MAX_CANDIDATES = 16
# One extra page, such as credits, is ignored if enough other pages match.
_SPARE_PAGES, _ENOUGH_PAGES = 1, 3
_MEASURED_PAGES = 3
# A page is a notice, and not art, if its share of one shade exceeds its neighbour's by this much.
_PLAINER_SHARE = 0.3


class Book(NamedTuple):
    path: Path
    fingerprint: Fingerprint
    source: GalleryFiles


class Side(NamedTuple):
    """What a comparison found out about one of its two books."""

    # The number of pages that only it has. The next two describe the first of them.
    extra: int
    extra_is_art: bool
    extra_is_inside: bool
    source_side: int


class Match(NamedTuple):
    relation: Relation
    matching: int
    differing: int
    # How many times larger the art is in the first book, on pages with equal short sides.
    zoom: float
    sides: tuple[Side, Side]


class _PageMatch(NamedTuple):
    ours: int
    theirs: int
    differs: bool
    zoom: float


class _StoredPages:
    """The pages of a stored book, by number. Any damage raises GalleryError."""

    def __init__(self, path: Path) -> None:
        self._archive = ZipArchive(str(path))
        self._names = [
            name
            for name, size in self._archive.members.items()
            if image_suffix(name) and size <= MAX_PAGE_BYTES
        ]

    def __len__(self) -> int:
        return len(self._names)

    def read(self, number: int) -> bytes:
        with self._archive.open(self._names[number]) as page:
            return page.read()

    def close(self) -> None:
        self._archive.close()


def fingerprint_of(path: Path, budget: PageBudget) -> Fingerprint | None:
    """Return the hashes of a book's pages, or None if the book cannot be read."""
    with suppress(GalleryError), closing(_StoredPages(path)) as pages:
        hashed = {}
        for number in range(len(pages)):
            with budget.reserve_preview() as claim:
                if page_hash := hash_page(pages.read(number), claim):
                    hashed[number] = page_hash
        hashes = np.array([page_hash.hash for page_hash in hashed.values()], "<u8").tobytes()
        coloured = sum(page_hash.has_colour for page_hash in hashed.values())
        return Fingerprint(hashes, np.array([*hashed], "<u4").tobytes(), len(pages), coloured)
    return None


def compare_books(one: Book, other: Book, budget: PageBudget) -> Match | None:
    """Return how two books are related, or None if they are not look-alikes."""
    counts = [len(_numbers(book.fingerprint)) for book in (one, other)]
    near = _near_pages(one.fingerprint, other.fingerprint)
    if 2 * sum(map(bool, near.values())) <= min(counts):
        return None
    with (
        suppress(GalleryError),
        closing(_StoredPages(one.path)) as ours,
        closing(_StoredPages(other.path)) as theirs,
    ):
        pages = _match_pages(ours, theirs, near, _numbers(other.fingerprint), budget)
        extra = counts[0] - len(pages), counts[1] - len(pages)
        differing = sum(page.differs for page in pages)
        if relation := _relation(len(pages), differing, extra):
            sides = (
                _side(one, ours, {page.ours for page in pages}, budget),
                _side(other, theirs, {page.theirs for page in pages}, budget),
            )
            zoom = statistics.median(page.zoom for page in pages)
            return Match(relation, len(pages), differing, zoom, sides)
    return None


def _match_pages(
    ours: _StoredPages,
    theirs: _StoredPages,
    near: dict[int, list[int]],
    their_numbers: list[int],
    budget: PageBudget,
) -> list[_PageMatch]:
    matches: list[_PageMatch] = []
    free, shift = set(their_numbers), 0
    for page, candidates in near.items():
        data, best = ours.read(page), None
        # A trim can change a hash too much, so the page in the same place is tried as well.
        for candidate in (c for c in dict.fromkeys([*candidates, page + shift]) if c in free):
            with budget.reserve_preview() as claim:
                outcome, zoom = compare(data, theirs.read(candidate), claim)
            if outcome == "same" or (outcome == "variant" and best is None):
                best = _PageMatch(page, candidate, outcome == "variant", zoom)
            if outcome == "same":
                break
        if best:
            matches.append(best)
            free.remove(best.theirs)
            shift = best.theirs - page
    return matches


def _side(book: Book, pages: _StoredPages, matched: set[int], budget: PageBudget) -> Side:
    extra = [number for number in _numbers(book.fingerprint) if number not in matched]
    is_art = is_inside = False
    if extra:
        neighbour, shares = min(matched, key=lambda number: abs(number - extra[0])), []
        for number in (extra[0], neighbour):
            with budget.reserve_preview() as claim:
                shares.append(plain_share(pages.read(number), claim))
        is_art = shares[0] - shares[1] < _PLAINER_SHARE
        is_inside = min(matched) < extra[0] < max(matched)
    return Side(len(extra), is_art, is_inside, _source_side(book.source, budget))


def _relation(matching: int, differing: int, extra: tuple[int, int]) -> Relation | None:
    is_enough = matching >= _ENOUGH_PAGES
    spare = _SPARE_PAGES if is_enough else 0
    # Two shared pages may be a cover and a spam page, unless they are all that both books have.
    if matching < 2 or not (is_enough or max(extra) == 0):
        return None
    if differing:
        return "variant" if matching > min(extra) else None
    if min(extra) > spare:
        return None
    return "same" if max(extra) <= spare else "contained"


def _near_pages(one: Fingerprint, other: Fingerprint) -> dict[int, list[int]]:
    """Map each page of `one` to the most similar pages of `other`, if any."""
    theirs, their_numbers = np.frombuffer(other.hashes, "<u8"), np.frombuffer(other.numbers, "<u4")
    near = {}
    for ours, number in zip(np.frombuffer(one.hashes, "<u8"), _numbers(one), strict=True):
        distances = np.bitwise_count(theirs ^ ours)
        close = np.flatnonzero(distances <= _MAX_DISTANCE)
        # Ties, such as one picture with several captions, go to the nearest page number.
        order = np.lexsort((np.abs(their_numbers[close].astype(int) - number), distances[close]))
        near[number] = their_numbers[close[order][:_MAX_CANDIDATES]].tolist()
    return near


def _numbers(fingerprint: Fingerprint) -> list[int]:
    return [int(number) for number in np.frombuffer(fingerprint.numbers, "<u4")]


def _source_side(source: GalleryFiles, budget: PageBudget) -> int:
    """Return the source pages' typical short side, or 0. Books are all shrunk to one size."""
    files = (f for f, excluded in source.members if not excluded and f.name != GALLERYINFO)
    pages = (f for f in files if image_suffix(f.disk_name) and f.signature.size <= MAX_PAGE_BYTES)
    sides = [0]
    with suppress(GalleryError), closing(source):
        measured = list(itertools.islice(pages, _MEASURED_PAGES))
        unpack(source, measured, budget)
        for page in measured:
            sides.append(min(dimensions(source.read(page)) or [0]))
    return statistics.median_high(sides)
