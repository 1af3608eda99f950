"""Details of JPEG, PNG, AVIF and BMP files that browsers handle and Pillow does not."""

import struct
import zlib
from collections.abc import Iterator

from PIL import Image, PngImagePlugin

from h2hdb_ingest.imaging import codecs
from h2hdb_ingest.imaging.colour import SRGB_PRIMARIES, ColourSpace

JPEG_END, PNG_END = b"\xff\xd9", b"\0\0\0\0IEND"
_JPEG_SCAN = 0xDA
_JPEG_APP, _JPEG_COMMENT = range(0xE0, 0xF0), 0xFE
# The segments that affect the picture, each with its minimum valid length.
_JPEG_NEEDED = {b"Exif\0\0": 14, b"ICC_PROFILE\0": 14, b"Adobe": 12}
_PNG_SIGNATURE_BYTES, _PNG_DEPTH_AT = 8, 24
_PNG_TEXT = (b"tEXt", b"zTXt", b"iTXt")
# Chromium shows these transfer curves with a gamma of 2.4 in a PNG, though as sRGB in an AVIF.
_VIDEO_CURVES = (1, 6, 14, 15)
_PNG_CHUNK_SIZES = {b"gAMA": 4, b"cHRM": 32, b"cICP": 4, b"sRGB": 1, b"pHYs": 9}
_BMP_HEADER_AT, _BMP_SPACE_AT, _BMP_PROFILE_AT = 14, 70, 126
_BMP_V5_HEADER_BYTES = 124

type Box = tuple[int, int, int, int]


def repair_jpeg(data: bytes) -> bytes:
    """Return the JPEG without the optional segments that do not affect the picture."""
    kept, at = [data[:2]], 2
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] != _JPEG_SCAN:
        marker, end = data[at + 1], at + 2 + int.from_bytes(data[at + 2 : at + 4])
        body = data[at + 4 : end]
        is_needed = any(
            body.startswith(tag) and len(body) >= size for tag, size in _JPEG_NEEDED.items()
        )
        if is_needed or not (marker in _JPEG_APP or marker == _JPEG_COMMENT):
            kept.append(data[at:end])
        at = end
    return b"".join([*kept, data[at:]])


def repair_png(data: bytes) -> bytes:
    """Return the PNG without text chunks, and without damaged or oversized optional chunks."""
    kept = [
        chunk
        for kind, chunk in _png_chunks(data)
        if kind[:1].isupper() or _is_valid_chunk(kind, chunk)
    ]
    return b"".join([data[:_PNG_SIGNATURE_BYTES], *kept])


def png_colour_space(data: bytes, *, has_profile: bool) -> ColourSpace | None:
    """Return the declared colour space, unless there is none or the ICC profile overrides it."""
    found = {}
    for kind, chunk in _png_chunks(data):
        if kind == b"IDAT":
            break
        if kind in _PNG_CHUNK_SIZES and _is_valid_chunk(kind, chunk):
            found[kind] = chunk[8:-4]
    if b"cICP" in found:
        space = ColourSpace.from_codes(*found[b"cICP"][:2])
        return space._replace(gamma=2.4) if found[b"cICP"][1] in _VIDEO_CURVES else space
    if has_profile or b"sRGB" in found or not (gamma := int.from_bytes(found.get(b"gAMA", b""))):
        return None
    points = struct.unpack(">8I", found[b"cHRM"]) if b"cHRM" in found else ()
    return ColourSpace.from_numbers(
        tuple(p / 100_000 for p in points) or SRGB_PRIMARIES, 100_000 / gamma
    )


def png_has_unscaled_key(image: Image.Image, data: bytes) -> bool:
    """True if Pillow scales the pixels to 8 bits but leaves the transparent colour unscaled."""
    return "transparency" in image.info and image.mode in ("L", "RGB") and data[_PNG_DEPTH_AT] != 8


def fix_png_key(image: Image.Image, data: bytes) -> Image.Image:
    """Return the image with its transparent colour matching its scaled pixels."""
    if not png_has_unscaled_key(image, data):
        return image
    if image.mode == "L":
        image.info["transparency"] *= 255 // (2 ** data[_PNG_DEPTH_AT] - 1)
        return image
    keyed = Image.fromarray((codecs.library().png_decode(repair_png(data)) >> 8).astype("u1"))
    keyed.info["icc_profile"] = image.info.get("icc_profile")
    return keyed


def _png_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    at, view = _PNG_SIGNATURE_BYTES, memoryview(data)
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        yield kind, view[at : (at := at + length + 12)]


def _is_valid_chunk(kind: bytes, chunk: memoryview) -> bool:
    body = chunk[8:-4]
    if kind in _PNG_TEXT or len(body) != _PNG_CHUNK_SIZES.get(kind, len(body)):
        return False
    if kind == b"iCCP" and not _is_usable_profile(bytes(body)):
        return False
    return zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])


def _is_usable_profile(body: bytes) -> bool:
    packed, inflater = body.partition(b"\0")[2], zlib.decompressobj()
    try:
        inflater.decompress(packed[1:], PngImagePlugin.MAX_TEXT_CHUNK)
    except zlib.error:
        return False
    return packed[:1] == b"\0" and inflater.eof


def avif_colour_space(data: bytes) -> ColourSpace | None:
    for kind, body in _avif_properties(data):
        if kind == b"colr" and bytes(body[:4]) == b"nclx" and len(body) >= 8:
            return ColourSpace.from_codes(*struct.unpack_from(">HH", body, 4))
    return None


def avif_crop(data: bytes, width: int, height: int) -> Box | None:
    """Return the part of the image that browsers show, or None for all of it."""
    for kind, body in _avif_properties(data):
        if kind == b"clap" and len(body) == 32:
            numbers = struct.unpack(">4IiIiI", body)
            if all(numbers[1::2]):
                wide, high, right, down = (
                    a / b for a, b in zip(numbers[::2], numbers[1::2], strict=True)
                )
                # Browsers follow only a crop that keeps the top left corner.
                cornered = (width - wide) / 2 + right == (height - high) / 2 + down == 0
                if cornered and 1 <= wide <= width and 1 <= high <= height:
                    return 0, 0, int(wide), int(high)
    return None


def _avif_properties(data: bytes) -> list[tuple[bytes, memoryview]]:
    body = memoryview(data)
    for wanted, header in ((b"meta", 4), (b"iprp", 0), (b"ipco", 0)):
        body = next(
            (b[header:] for kind, b in _avif_boxes(body) if kind == wanted), memoryview(b"")
        )
    return _avif_boxes(body)


def _avif_boxes(body: memoryview) -> list[tuple[bytes, memoryview]]:
    boxes: list[tuple[bytes, memoryview]] = []
    at = 0
    while (size := int.from_bytes(body[at : at + 4])) >= 8 and len(boxes) < 1000:
        boxes.append((bytes(body[at + 4 : at + 8]), body[at + 8 : at + size]))
        at += size
    return boxes


def bmp_profile(data: bytes) -> bytes | None:
    """Return the ICC profile that a version 5 header embeds."""
    header_bytes = int.from_bytes(data[_BMP_HEADER_AT : _BMP_HEADER_AT + 4], "little")
    if header_bytes < _BMP_V5_HEADER_BYTES or data[_BMP_SPACE_AT : _BMP_SPACE_AT + 4] != b"DEBM":
        return None
    offset, size = struct.unpack_from("<II", data, _BMP_PROFILE_AT)
    return data[_BMP_HEADER_AT + offset : _BMP_HEADER_AT + offset + size]
