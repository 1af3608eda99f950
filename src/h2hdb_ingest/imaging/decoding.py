"""Opening a page with Pillow, and telling a bad page from a broken library."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, ImageCms

from h2hdb_ingest.imaging.colour import as_viewed
from h2hdb_ingest.policy.pages import true_suffix

_FORMATS = {
    ".jpg": "JPEG",
    ".png": "PNG",
    ".gif": "GIF",
    ".webp": "WEBP",
    ".bmp": "BMP",
    ".tif": "TIFF",
    ".avif": "AVIF",
}
# How Pillow refuses to convert a pixel format, a palette or a profile.
_COLOUR_ERRORS = (OSError, ValueError, TypeError, ImageCms.PyCMSError)


class UnfitError(Exception):
    """The page cannot be converted, through no fault of ours. Its text ends a sentence."""


def open_page(data: bytes) -> tuple[Image.Image, int]:
    """The undecoded image, and how many bytes its header has."""
    stream = io.BytesIO(data)
    with decoding(data):
        return Image.open(stream, formats=[*_FORMATS.values()]), stream.tell()


def viewed(image: Image.Image, data: bytes) -> Image.Image:
    with decoding(data):
        image.load()
    try:
        return as_viewed(image)
    except _COLOUR_ERRORS as error:
        raise _undecodable(data) from error


@contextmanager
def decoding(data: bytes) -> Iterator[None]:
    """For calls into Pillow's decoders alone, so that no fault of ours is laid on the page."""
    try:
        yield
    except MemoryError, Image.DecompressionBombError:
        raise
    except Exception as error:  # Pillow does not say what its decoders raise on bad data.
        raise _undecodable(data) from error


def _undecodable(data: bytes) -> UnfitError:
    # A broken library fails on a sound page of that format too, and then its error is raised.
    kind, sound = _FORMATS.get(true_suffix(data) or "", "JPEG"), io.BytesIO()
    Image.new("RGB", (8, 8)).save(sound, kind)
    as_viewed(Image.open(sound, formats=[kind]))
    return UnfitError("cannot be decoded" if data else "is empty")
