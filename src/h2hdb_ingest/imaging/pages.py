"""Turning one source image into one page. No content makes this fail: at worst it is kept."""

import io
from contextlib import suppress
from typing import NamedTuple

import pic_scale
from PIL import ExifTags, Image

from h2hdb_ingest.imaging.colour import is_plain
from h2hdb_ingest.imaging.decoding import UnfitError, decoding, open_page, viewed
from h2hdb_ingest.imaging.packed import decode_packed
from h2hdb_ingest.model import Profile
from h2hdb_ingest.policy import pages as policy

_BULKY_METADATA_BYTES = 64 << 10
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


class Converted(NamedTuple):
    """With no `data`, the source is kept as it is."""

    data: bytes | None = None
    warning: str | None = None


def convert_page(data: bytes, profile: Profile, earlier: bytes | None = None) -> Converted:
    """`earlier` is what a book of this profile has made of the same bytes.

    Raises only for a fault that is not the page's, which must never shape a lasting book.
    """
    try:
        return _convert(data, profile, None if earlier == data else earlier)
    except UnfitError as error:
        cause = str(error)
    except Image.DecompressionBombError:
        cause = f"has more than {policy.MAX_PIXELS:,} pixels"
    return Converted(warning=f"{cause}; stored unchanged")


def _convert(data: bytes, profile: Profile, earlier: bytes | None) -> Converted:
    image, header_bytes = open_page(data)
    size = policy.fitted_size(*image.size, profile.max_short_side)
    warning = None
    if image.format in ("JPEG", "MPO"):  # A camera's preview frames are no animation.
        # From past the thumbnail, which has an end marker of its own.
        if data.rfind(_END_OF_JPEG, header_bytes) < 0:
            data += _END_OF_JPEG
            image, _ = open_page(data)
            warning = "is cut short; kept as far as it goes"
        elif size == image.size and _needs_no_correction(image, header_bytes):
            return Converted()
    elif _has_frames(image, data):
        if image.format == "TIFF":
            raise UnfitError("holds several images")
        return Converted()
    if image.width * image.height > policy.MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(size) > policy.MAX_JPEG_SIDE:
        raise UnfitError(f"is longer than a JPEG's {policy.MAX_JPEG_SIDE:,} pixels")
    return Converted(earlier or _encode(_fit(image, data, profile)), warning)


def _fit(image: Image.Image, data: bytes, profile: Profile) -> Image.Image:
    if image.format == "TIFF":
        with decoding(data):
            image.load()  # This turns it upright, unlike any other format.
    full_size, turn = image.size, _turn(image)
    size = policy.fitted_size(*full_size, profile.max_short_side)
    if size == full_size:
        image = viewed(image, data)
    else:
        if image.width >= size[0] * _HALVE_FROM:
            image.draft(None, (image.width // 2, image.height // 2))
        packed = decode_packed(image, data) if image.size == full_size else None
        image = pic_scale.resize(packed or viewed(image, data), size, pic_scale.Resampling.LANCZOS)
    return image if turn is None else image.transpose(turn)


def _has_frames(image: Image.Image, data: bytes) -> bool:
    with decoding(data):
        return getattr(image, "is_animated", False)


def _needs_no_correction(jpeg: Image.Image, metadata_bytes: int) -> bool:
    lean = jpeg.format == "JPEG" and metadata_bytes <= _BULKY_METADATA_BYTES
    return lean and is_plain(jpeg) and _turn(jpeg) is None


def _turn(image: Image.Image) -> Image.Transpose | None:
    # Viewers show a page whose EXIF block is broken, and Pillow's parser names no errors.
    with suppress(Exception):
        # Not the PNG plugin's own method, which decodes the whole page to look behind it.
        return _UPRIGHT.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    return None


def _encode(image: Image.Image) -> bytes:
    image.info.clear()
    encoded = io.BytesIO()
    # Optimised Huffman tables would save 3% of the size, for three times the encoding time.
    image.save(encoded, "JPEG", quality=policy.JPEG_QUALITY)
    return encoded.getvalue()
