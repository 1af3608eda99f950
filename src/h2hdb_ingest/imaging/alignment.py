"""Finding a page's art inside its margins, and the same art on another page."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Two corners, as [[left, top], [right, bottom]].
type Box = NDArray[np.float64]

WIDTH, _MAX_HEIGHT = 256, 4096
_WHITE, _BLACK = 215, 40
# The share of the art's height or width up to which a mark in the margin is not part of it.
MARK_SHARE = 0.07
# The middle of the art is still on the other page if that was trimmed.
_INSET = 0.08
# The width of the miniatures at each step.
_ALIGNED_WIDTHS = (24, 24, 24, 64, 64, 128)


def whole(page: Image.Image) -> Box:
    return np.array([(0, 0), page.size], float)


def extent(box: Box) -> NDArray[np.float64]:
    return np.diff(box, axis=0).ravel()


def grown(box: Box, by: float | NDArray[np.float64]) -> Box:
    return np.array([box[0] - by, box[1] + by])


def scaled_size(box: Box, width: int) -> tuple[int, int]:
    across, down = extent(box)
    return width, min(_MAX_HEIGHT, max(8, round(width * down / across)))


def miniature(page: Image.Image, box: Box, size: tuple[int, int]) -> NDArray[np.float32]:
    """Return the grey levels of a part of the page. What lies beyond its edges is black."""
    corner = np.floor(box[0])
    part = page.crop((*corner, *np.ceil(box[1])))
    left, top, right, bottom = (box - corner).ravel()
    small = part.resize(size, Image.Resampling.LANCZOS, (left, top, right, bottom), reducing_gap=3)
    return np.asarray(small, np.float32)


def art_box(page: Image.Image) -> Box | None:
    """Return the box inside a grey page's white or black margins, or None if it is all margin."""
    size = scaled_size(whole(page), WIDTH)
    grey = np.asarray(page.resize(size, Image.Resampling.BOX))
    (left, top), (right, bottom) = (0, 0), size
    # A black margin may surround a white one, and an edge is blurred into its neighbour.
    for _ in range(2):
        top, bottom = _inked_span(grey[:, left + 2 : max(0, right - 2)])
        left, right = _inked_span(grey[top + 2 : max(0, bottom - 2)].T)
    if left == right or top == bottom:
        return None
    box: Box = np.array([(left, top), (right, bottom)]) / size * page.size
    return box


def _inked_span(rows: NDArray[np.uint8]) -> tuple[int, int]:
    """Return the range of rows that hold the art, without page numbers and the like."""
    darkest, lightest = rows.min(axis=1, initial=255), rows.max(axis=1, initial=0)
    is_blank = (darkest > _WHITE) | (lightest < _BLACK)
    # Where a black margin meets a white one, there is a grey line.
    is_blank[1:-1] |= is_blank[:-2] & is_blank[2:] & (lightest - darkest < _BLACK)[1:-1]
    if not len(inked := np.flatnonzero(~is_blank)):
        return 0, 0
    gaps, most = np.flatnonzero(np.diff(inked) > 1) + 1, MARK_SHARE * len(inked)
    first = gaps[gaps <= most].max(initial=0)
    last = gaps[gaps >= len(inked) - most].min(initial=len(inked))
    return int(inked[first]), int(inked[last - 1]) + 1


def align(page: Image.Image, art: Box, other: Image.Image, guess: Box) -> Box | None:
    """Return where `art` lies on the other page, refining `guess` by the Lucas-Kanade method."""
    middle, found = (grown(box, -_INSET * extent(box)) for box in (art, guess))
    for width in _ALIGNED_WIDTHS:
        size = scaled_size(middle, width)
        ours, theirs = miniature(page, middle, size), miniature(other, found, size)
        down, across = np.gradient((ours + theirs) / 2)
        y, x = (np.indices(ours.shape) + 0.5) / np.reshape(ours.shape, (2, 1, 1))
        # How each pixel changes as the left, top, right and bottom edges move.
        slopes = np.reshape([across * (1 - x), down * (1 - y), across * x, down * y], (4, -1))
        error = (ours - theirs).ravel()
        # Other lettering must not pull the art out of line.
        weighted = slopes / (1 + np.abs(error) / 16)
        step = np.linalg.lstsq(weighted @ slopes.T, weighted @ error)[0]
        found = found + step.reshape(2, 2) * extent(found) / size
        if (np.abs(found - guess) > 3 * _INSET * extent(guess)).any():
            return None
    return grown(found, extent(found) * _INSET / (1 - 2 * _INSET))
