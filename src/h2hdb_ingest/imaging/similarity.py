"""Page similarity: a perceptual hash finds candidates, and comparing pixels confirms them."""

import functools
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from h2hdb_ingest.imaging.alignment import (
    MARK_SHARE,
    WIDTH,
    Box,
    align,
    art_box,
    extent,
    grown,
    miniature,
    scaled_size,
    whole,
)
from h2hdb_ingest.imaging.decoding import Claim
from h2hdb_ingest.imaging.thumbnails import decode_reduced

_HASHED_SIDE, _FREQUENCIES = 32, 8
_BLOCK, _LEAST_WIDTH = 8, 208
# A page with less contrast or less art is nearly blank, and would match every other blank page.
_BLANK_DEVIATION, _BLANK_SHARE = 8, 0.005
_GREY_CHROMA = 3
# The mean difference of a block: resamples stay below about 6, and other lettering exceeds 17.
_LETTERING_LEVELS = 11
# The share of its blocks in which a page may differ and still be the same art.
_LETTERED_SHARE = 0.3
# In pixels of a miniature: how far an edge is blurred, and the longest page number.
_EDGE, _PAGE_NUMBER = 2, 20
_INK_LEVELS = 48
# Art that has moved by less than this share of the page is where it was.
_IN_PLACE_SHARE = 0.0004

type Outcome = Literal["same", "variant", "other"]


class PageHash(NamedTuple):
    hash: int
    has_colour: bool


def hash_page(data: bytes, claim: Claim) -> PageHash | None:
    """Return the perceptual hash of the page's art, or None if it is blank or cannot be decoded."""
    if not (image := decode_reduced(data, WIDTH // 2, claim)):
        return None
    page, size = image.convert("L"), (_HASHED_SIDE, _HASHED_SIDE)
    art = art_box(page)
    if art is None or extent(art).prod() < _BLANK_SHARE * page.width * page.height:
        return None
    grey = miniature(page, art, size)
    if min(grey.std(), miniature(page, whole(page), size).std()) < _BLANK_DEVIATION:
        return None
    frequencies = _cosines() @ grey @ _cosines().T
    bits = np.packbits(frequencies > np.median(frequencies))
    small = image.resize(size, Image.Resampling.BOX, tuple(art.ravel().clip(0).astype(int)))
    chroma = np.ptp(np.asarray(small.convert("RGB")), axis=2).mean()
    return PageHash(int.from_bytes(bits.tobytes()), bool(chroma > _GREY_CHROMA))


def plain_share(data: bytes, claim: Claim) -> float:
    """Return how much of the page's art is of one shade, as the background of a notice is."""
    if not (page := _grey_page(data, claim)) or (art := art_box(page)) is None:
        return 1
    grey = miniature(page, grown(art, MARK_SHARE * extent(art)).clip(0, page.size), (64, 64))
    return float((np.abs(grey - np.median(grey)) < _LETTERING_LEVELS).mean())


def compare(one: bytes, other: bytes, claim: Claim) -> tuple[Outcome, float]:
    """Compare two pages. A variant is the same art with other lettering.

    The number is how many times larger the art is on the first page, if both short sides are equal.
    """
    # The first image stays in memory while the second is decoded.
    first, second = (_grey_page(data, lambda n: claim(2 * n)) for data in (one, other))
    if not (first and second):
        return "other", 1
    outcome: Outcome = "other"
    if _have_same_aspect(whole(first), whole(second)):
        size = scaled_size(whole(first), WIDTH)
        ours, theirs = (miniature(page, whole(page), size) for page in (first, second))
        if (outcome := _outcome(ours - theirs)) == "same":
            return outcome, 1
    art, their_art = art_box(first), art_box(second)
    if art is None or their_art is None:
        return outcome, 1
    found = align(first, art, second, their_art)
    if found is None or not _have_same_aspect(art, found):
        return outcome, 1
    if np.abs(art / first.size - found / second.size).max() < _IN_PLACE_SHARE:
        return outcome, 1
    zoom = extent(art)[0] / min(first.size) * min(second.size) / extent(found)[0]
    aligned = _compare_aligned(first, art, second, their_art, found)
    return outcome if aligned == "other" else aligned, float(zoom)


def _compare_aligned(
    first: Image.Image, art: Box, second: Image.Image, their_art: Box, found: Box
) -> Outcome:
    """Lay the second page over the first, so that `found` covers `art`, and compare them."""
    scale = extent(art) / extent(found)
    offset = art[0] - found[0] * scale
    shared, canvas = _overlap_and_union(whole(first), whole(second) * scale + offset)
    inner, outer = _overlap_and_union(art, their_art * scale + offset)
    # Margins leave a small copy few pixels for its art, and its blur must not count as lettering.
    width = np.clip(extent(shared)[0] / max(1, scale[0]) / 2, _LEAST_WIDTH, WIDTH)
    size = scaled_size(canvas, round(width * extent(canvas)[0] / extent(shared)[0]))
    difference = miniature(first, canvas, size) - miniature(second, (canvas - offset) / scale, size)

    def area(box: Box, by: int) -> tuple[slice, slice]:
        corners = grown((box - canvas[0]) * size / extent(canvas), by).round().clip(0).astype(int)
        return slice(*corners[:, 1]), slice(*corners[:, 0])

    rows, columns = area(inner, -_EDGE)
    if (outcome := _outcome(difference[rows, columns])) != "same":
        return outcome
    # Margins may differ in width and shade, but a translation may be written in them.
    marks = np.zeros_like(difference)
    marks[:, columns] = difference[:, columns] - np.median(difference[:, columns], 1, keepdims=True)
    marks[rows] = difference[rows] - np.median(difference[rows], 0, keepdims=True)
    marks[area(inner, _EDGE + 1)] = 0
    if _outcome(marks[area(shared, -_EDGE)]) != "same":
        return "variant"
    # What is left is on one page only. It may be a strip of the art, or a page number.
    marks[area(shared, _EDGE)] = marks[area(outer, _EDGE)] = 0
    ink = np.abs(marks) > _INK_LEVELS
    has_words = max(ink.any(axis=0).sum(), ink.any(axis=1).sum()) > _PAGE_NUMBER
    lost = np.abs(outer - outer.clip(*shared))
    return "variant" if has_words or (lost > MARK_SHARE * extent(inner)).any() else "same"


def _outcome(difference: NDArray[np.float32]) -> Outcome:
    if not difference.size:
        return "other"
    height, width = difference.shape
    padded = np.pad(np.abs(difference), ((0, -height % _BLOCK), (0, -width % _BLOCK)))
    blocks = padded.reshape(len(padded) // _BLOCK, _BLOCK, -1, _BLOCK).mean(axis=(1, 3))
    share = (blocks > _LETTERING_LEVELS).mean()
    if not share:
        return "same"
    return "variant" if share <= _LETTERED_SHARE else "other"


def _grey_page(data: bytes, claim: Claim) -> Image.Image | None:
    image = decode_reduced(data, 2 * WIDTH, claim)
    return image.convert("L") if image else None


def _have_same_aspect(one: Box, other: Box) -> bool:
    scales = extent(one) / extent(other)
    return bool(scales.max() <= 1.03 * scales.min())


def _overlap_and_union(one: Box, other: Box) -> tuple[Box, Box]:
    low, high = np.minimum(one, other), np.maximum(one, other)
    return np.array([high[0], low[1]]), np.array([low[0], high[1]])


@functools.cache
def _cosines() -> NDArray[np.float64]:
    steps = (2 * np.arange(_HASHED_SIDE) + 1) * np.pi / (2 * _HASHED_SIDE)
    cosines: NDArray[np.float64] = np.cos(np.outer(np.arange(_FREQUENCIES), steps))
    return cosines
