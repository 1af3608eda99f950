"""Turning one source image into one page. No content makes this fail: at worst it is copied."""

import io
import tempfile
from contextlib import suppress
from typing import IO, NamedTuple

import pic_scale
from PIL import ExifTags, Image

from h2hdb_ingest.cbz.colour import as_viewed, is_plain
from h2hdb_ingest.cbz.packed import decode_packed
from h2hdb_ingest.policy import pages as policy

_DECODERS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")
_SPOOL_BYTES = 4 << 20
_BULKY_METADATA_BYTES = 64 << 10
_THUMBNAIL_SIDE = 160
_END_OF_JPEG = b"\xff\xd9"
# Shrinking on load averages blocks of pixels, which turns halftone dots into moiré. It does
# not show if a page is only halved, and is at least this many times too large.
_HALVE_FROM = 6
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Page(NamedTuple):
    """With nothing `encoded`, the source is stored as it is."""

    suffix: str
    encoded: IO[bytes] | None = None
    warning: str | None = None


class _UnfitError(Exception):
    """The page is sound, but cannot be converted."""


def render_page(source: IO[bytes], name: str, size: int, max_short_side: int) -> Page:
    data = source.read(size if size <= policy.MAX_PAGE_BYTES else policy.SIGNATURE_BYTES)
    suffix = policy.true_suffix(data) or policy.claimed_suffix(name) or ""
    try:
        if size > policy.MAX_PAGE_BYTES:
            raise _UnfitError(f"has more than {policy.MAX_PAGE_BYTES >> 20} MiB")
        image, warning = _convert(data, max_short_side)
    except _UnfitError as error:
        return Page(suffix, warning=f"{error}; stored unchanged")
    except Image.DecompressionBombError:
        return Page(suffix, warning=f"has more than {policy.MAX_PIXELS:,} pixels; stored unchanged")
    except MemoryError:  # It says nothing about the page, so it must not shape a lasting book.
        raise
    except Exception:  # Pillow's decoders raise many kinds, and the data is already in memory.
        cause = "cannot be decoded" if data else "is empty"
        return Page(suffix, warning=f"{cause}; stored unchanged")
    return Page(".jpg", _encode(image), warning) if image else Page(suffix, io.BytesIO(data))


def thumbnail(source: IO[bytes], size: int) -> bytes | None:
    """A small JPEG of the top of a page, or None if the file cannot be shown."""
    page = render_page(source, "", size, _THUMBNAIL_SIDE)
    if page.encoded is None:
        return None
    small = io.BytesIO()
    with page.encoded, suppress(Exception):  # What was copied has not been decoded yet.
        image = as_viewed(Image.open(page.encoded, formats=_DECODERS))
        side = min(image.size)
        image = image.crop((0, 0, min(image.width, 2 * side), min(image.height, 2 * side)))
        image.thumbnail((2 * _THUMBNAIL_SIDE, 2 * _THUMBNAIL_SIDE))
        image.info.clear()
        image.save(small, "JPEG", quality=70)
    return small.getvalue() or None


def _convert(data: bytes, max_short_side: int) -> tuple[Image.Image | None, str | None]:
    """The pixels to encode, or None if the source is best kept. With a warning, if any."""
    stream = io.BytesIO(data)
    image: Image.Image = Image.open(stream, formats=_DECODERS)
    size = policy.fitted_size(*image.size, max_short_side)
    warning = None
    if image.format in ("JPEG", "MPO"):  # A camera's preview frames are no animation.
        pixels_at = stream.tell()  # Past the thumbnail, which has an end marker of its own.
        if data.rfind(_END_OF_JPEG, pixels_at) < 0:
            data += _END_OF_JPEG
            image = Image.open(io.BytesIO(data), formats=_DECODERS)
            warning = "is cut short; kept as far as it goes"
        elif size == image.size and _needs_no_correction(image, pixels_at):
            return None, None
    elif getattr(image, "is_animated", False):
        if image.format == "TIFF":
            raise _UnfitError("holds several images")
        return None, None
    if image.width * image.height > policy.MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(size) > policy.MAX_JPEG_SIDE:
        raise _UnfitError(f"is longer than a JPEG's {policy.MAX_JPEG_SIDE:,} pixels")
    return _fit(image, data, max_short_side), warning


def _fit(image: Image.Image, data: bytes, max_short_side: int) -> Image.Image:
    if image.format == "TIFF":
        image.load()  # This turns it upright, unlike any other format.
    full_size, turn = image.size, _turn(image)
    size = policy.fitted_size(*full_size, max_short_side)
    if size == full_size:
        image = as_viewed(image)
    else:
        if image.width >= size[0] * _HALVE_FROM:
            image.draft(None, (image.width // 2, image.height // 2))
        packed = decode_packed(image, data) if image.size == full_size else None
        image = pic_scale.resize(packed or as_viewed(image), size, pic_scale.Resampling.LANCZOS)
    return image if turn is None else image.transpose(turn)


def _needs_no_correction(jpeg: Image.Image, metadata_bytes: int) -> bool:
    lean = jpeg.format == "JPEG" and metadata_bytes <= _BULKY_METADATA_BYTES
    return lean and is_plain(jpeg) and _turn(jpeg) is None


def _turn(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # Viewers show a page whose EXIF block is broken.
        # Not the PNG plugin's own method, which decodes the whole page to look behind it.
        return _UPRIGHT.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    return None


def _encode(image: Image.Image) -> IO[bytes]:
    spool = tempfile.SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115
    image.info.clear()
    # Through memory, because Pillow would ask the spool for a descriptor and so spill it.
    encoded = io.BytesIO()
    # Optimised Huffman tables would save 3% of the size, for three times the encoding time.
    image.save(encoded, "JPEG", quality=policy.JPEG_QUALITY)
    spool.write(encoded.getbuffer())
    spool.seek(0)
    return spool
