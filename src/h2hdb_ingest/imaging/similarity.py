"""Page similarity: a perceptual hash finds candidates, and comparing pixels confirms them."""

import functools
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from h2hdb_ingest.imaging.decoding import Claim
from h2hdb_ingest.imaging.thumbnails import decode_reduced

_HASHED_SIDE, _FREQUENCIES = 32, 8
_WIDTH, _LONGEST, _BLOCK = 256, 4096, 8
# A page with less contrast is nearly blank, and would match every other blank page.
_BLANK_DEVIATION = 8
_GREY_CHROMA = 3
# The mean difference of a block: resamples stay below about 6, and other lettering exceeds 17.
_LETTERING_LEVELS = 11
# The share of its blocks in which a page may differ and still be the same art.
_LETTERED_SHARE = 0.3


class PageHash(NamedTuple):
    hash: int
    has_colour: bool


def hash_page(data: bytes, claim: Claim) -> PageHash | None:
    """Return the page's perceptual hash, or None if it is blank or cannot be decoded."""
    if not (image := decode_reduced(data, 2 * _HASHED_SIDE, claim)):
        return None
    small = image.resize((_HASHED_SIDE, _HASHED_SIDE), Image.Resampling.LANCZOS, reducing_gap=3)
    grey = np.asarray(small.convert("L"), float)
    if grey.std() < _BLANK_DEVIATION:
        return None
    frequencies = _cosines() @ grey @ _cosines().T
    bits = np.packbits(frequencies > np.median(frequencies))
    chroma = np.ptp(np.asarray(small.convert("RGB")), axis=2).mean()
    return PageHash(int.from_bytes(bits.tobytes()), bool(chroma > _GREY_CHROMA))


def compare(one: bytes, other: bytes, claim: Claim) -> Literal["same", "variant", "other"]:
    """Compare two pages. A variant is the same art with other lettering."""
    # The first image stays in memory while the second is decoded.
    first, second = (
        decode_reduced(data, 2 * _WIDTH, lambda n: claim(2 * n)) for data in (one, other)
    )
    if not (first and second):
        return "other"
    shapes = first.height / first.width, second.height / second.width
    if max(shapes) > 1.03 * min(shapes):
        return "other"
    rows = max(1, min(_LONGEST, round(_WIDTH * shapes[0])) // _BLOCK)
    difference = np.abs(_small_grey(first, rows) - _small_grey(second, rows))
    blocks = difference.reshape(rows, _BLOCK, -1, _BLOCK).mean(axis=(1, 3))
    share = (blocks > _LETTERING_LEVELS).mean()
    return "same" if not share else "variant" if share <= _LETTERED_SHARE else "other"


def _small_grey(image: Image.Image, rows: int) -> NDArray[np.float32]:
    small = image.convert("L").resize((_WIDTH, rows * _BLOCK), Image.Resampling.LANCZOS)
    return np.asarray(small, np.float32)


@functools.cache
def _cosines() -> NDArray[np.float64]:
    steps = (2 * np.arange(_HASHED_SIDE) + 1) * np.pi / (2 * _HASHED_SIDE)
    cosines: NDArray[np.float64] = np.cos(np.outer(np.arange(_FREQUENCIES), steps))
    return cosines
