"""Worker tasks that fingerprint a stored book and compare two books."""

import itertools
import statistics
import zipfile
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.imaging.similarity import compare, hash_page
from h2hdb_ingest.imaging.thumbnails import dimensions
from h2hdb_ingest.model import GALLERYINFO, Fingerprint, Relation
from h2hdb_ingest.policy.pages import MAX_PAGE_BYTES, image_suffix
from h2hdb_ingest.sources.source import GalleryFiles
from h2hdb_ingest.workers.containers import unpack
from h2hdb_ingest.workers.memory import PageBudget

# The hashes of unrelated pages are 14 bits or more apart.
_MAX_DISTANCE = 10
# One extra page, such as credits, is ignored if enough other pages match.
_SPARE_PAGES, _ENOUGH_PAGES = 1, 3
_MEASURED_PAGES = 3


class Book(NamedTuple):
    path: Path
    fingerprint: Fingerprint
    source: GalleryFiles


class Match(NamedTuple):
    relation: Relation
    matching: int
    differing: int
    # For each book: the number of pages that only it has, and its source's short side.
    extra: tuple[int, int]
    sides: tuple[int, int]


def fingerprint_of(path: Path, budget: PageBudget) -> Fingerprint | None:
    """Return the hashes of a book's pages, or None if the book cannot be read."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as book:
        pages, hashed = _pages(book), {}
        for number, page in enumerate(pages):
            with budget.reserve_preview() as claim:
                if page_hash := hash_page(book.read(page), claim):
                    hashed[number] = page_hash
        hashes = np.array([page_hash.hash for page_hash in hashed.values()], "<u8").tobytes()
        coloured = sum(page_hash.has_colour for page_hash in hashed.values())
        return Fingerprint(hashes, np.array([*hashed], "<u4").tobytes(), len(pages), coloured)
    return None


def compare_books(one: Book, other: Book, budget: PageBudget) -> Match | None:
    """Return how two books are related, or None if they are not look-alikes."""
    fingerprints = one.fingerprint, other.fingerprint
    counts = [len(each.hashes) // 8 for each in fingerprints]
    near = _near_pages(*fingerprints)
    if 2 * len(near) <= min(counts):
        return None
    outcomes, taken = [], set()
    with (
        suppress(OSError, zipfile.BadZipFile),
        zipfile.ZipFile(one.path) as ours,
        zipfile.ZipFile(other.path) as theirs,
    ):
        our_pages, their_pages = _pages(ours), _pages(theirs)
        for page, candidates in near.items():
            data, best = ours.read(our_pages[page]), None
            for candidate in (c for c in candidates if c not in taken):
                with budget.reserve_preview() as claim:
                    outcome = compare(data, theirs.read(their_pages[candidate]), claim)
                if outcome == "same" or (outcome == "variant" and best is None):
                    best = outcome, candidate
                if outcome == "same":
                    break
            if best:
                outcomes.append(best[0])
                taken.add(best[1])
    extra = counts[0] - len(outcomes), counts[1] - len(outcomes)
    if not (relation := _relation(len(outcomes), differing := outcomes.count("variant"), extra)):
        return None
    sides = _source_side(one.source, budget), _source_side(other.source, budget)
    return Match(relation, len(outcomes), differing, extra, sides)


def _relation(matching: int, differing: int, extra: tuple[int, int]) -> Relation | None:
    is_enough = matching >= _ENOUGH_PAGES
    spare = _SPARE_PAGES if is_enough else 0
    # Two shared pages may be a cover and a spam page, unless they are all that both books have.
    if matching < 2 or not (is_enough or max(extra) == 0):
        return None
    if differing:
        return "variant" if matching > min(extra) else None
    return None if min(extra) > spare else "same" if max(extra) <= spare else "contained"


def _near_pages(one: Fingerprint, other: Fingerprint) -> dict[int, list[int]]:
    """Map each page of `one` to the most similar pages of `other`, omitting those with none."""
    theirs, their_numbers = np.frombuffer(other.hashes, "<u8"), np.frombuffer(other.numbers, "<u4")
    near = {}
    for ours, number in zip(
        np.frombuffer(one.hashes, "<u8"), np.frombuffer(one.numbers, "<u4"), strict=True
    ):
        distances = np.bitwise_count(theirs ^ ours)
        close = np.flatnonzero(distances <= _MAX_DISTANCE)
        # Ties, such as one picture with several captions, go to the nearest page number.
        order = np.lexsort(
            (np.abs(their_numbers[close].astype(int) - int(number)), distances[close])
        )
        if len(close):
            near[int(number)] = their_numbers[close[order][:16]].tolist()
    return near


def _pages(book: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [
        member
        for member in book.infolist()
        if image_suffix(member.filename) and member.file_size <= MAX_PAGE_BYTES
    ]


def _source_side(source: GalleryFiles, budget: PageBudget) -> int:
    """Return the source pages' typical short side, or 0. Books are all shrunk to one size."""
    pages = (f for f, excluded in source.members if not excluded and f.name != GALLERYINFO)
    sides = [0]
    with suppress(GalleryError), closing(source):
        files = [
            *itertools.islice((f for f in pages if image_suffix(f.disk_name)), _MEASURED_PAGES)
        ]
        unpack(source, files, budget)
        for file in files:
            with source.open(file) as content:
                sides.append(min(dimensions(content.read(MAX_PAGE_BYTES)) or [0]))
    return statistics.median_high(sides)
