"""What a PNG's chunks say that Pillow passes over, and what in them it would choke on."""

import struct
import zlib
from collections.abc import Iterator

from PIL import Image, PngImagePlugin

from h2hdb_ingest.imaging import codecs
from h2hdb_ingest.imaging.spaces import SRGB_PRIMARIES, Space

_SIGNATURE_BYTES, _DEPTH_AT = 8, 24
_TEXT = (b"tEXt", b"zTXt", b"iTXt")
# Chromium shows these with a gamma of 2.4 in a PNG, though as sRGB in an AVIF.
_VIDEO_CURVES = (1, 6, 14, 15)
_SIZES = {b"gAMA": 4, b"cHRM": 32, b"cICP": 4, b"sRGB": 1, b"pHYs": 9}


def mended(data: bytes) -> bytes:
    """Without its text, and without each optional chunk that is damaged or too bulky."""
    kept = [chunk for kind, chunk in _chunks(data) if kind[:1].isupper() or _is_sound(kind, chunk)]
    return b"".join([data[:_SIGNATURE_BYTES], *kept])


def stated_space(data: bytes, *, has_profile: bool) -> Space | None:
    """None if the ICC profile counts, or nothing is said."""
    found = {}
    for kind, chunk in _chunks(data):
        if kind == b"IDAT":
            break
        if kind in _SIZES and _is_sound(kind, chunk):
            found[kind] = chunk[8:-4]
    if b"cICP" in found:
        space = Space.coded(*found[b"cICP"][:2])
        return space._replace(gamma=2.4) if found[b"cICP"][1] in _VIDEO_CURVES else space
    if has_profile or b"sRGB" in found or not (gamma := int.from_bytes(found.get(b"gAMA", b""))):
        return None
    points = struct.unpack(">8I", found[b"cHRM"]) if b"cHRM" in found else ()
    return Space.measured(tuple(p / 100_000 for p in points) or SRGB_PRIMARIES, 100_000 / gamma)


def has_scaled_key(image: Image.Image, data: bytes) -> bool:
    """Pillow scales pixels to 8 bits, but not the colour that stands for transparency."""
    return "transparency" in image.info and image.mode in ("L", "RGB") and data[_DEPTH_AT] != 8


def with_true_key(image: Image.Image, data: bytes) -> Image.Image:
    if not has_scaled_key(image, data):
        return image
    if image.mode == "L":
        image.info["transparency"] *= 255 // (2 ** data[_DEPTH_AT] - 1)
        return image
    keyed = Image.fromarray((codecs.library().png_decode(mended(data)) >> 8).astype("u1"))
    keyed.info["icc_profile"] = image.info.get("icc_profile")
    return keyed


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    at, view = _SIGNATURE_BYTES, memoryview(data)
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        yield kind, view[at : (at := at + length + 12)]


def _is_sound(kind: bytes, chunk: memoryview) -> bool:
    body = chunk[8:-4]
    if kind in _TEXT or len(body) != _SIZES.get(kind, len(body)):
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
