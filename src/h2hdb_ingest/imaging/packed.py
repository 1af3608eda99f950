"""A short cut from an ordinary page's file to the resizer.

Pillow pads each pixel to four bytes, which the resizer then packs again, and its PNG decoder
takes twice as long as libpng. The pixels are the same either way.
"""

from dataclasses import dataclass

from PIL import Image

from h2hdb_ingest.imaging import codecs
from h2hdb_ingest.imaging.colour import is_plain

_DECODERS = {"JPEG": "jpeg_decode", "PNG": "png_decode", "WEBP": "webp_decode"}


@dataclass(frozen=True, slots=True)
class PackedPixels:
    """All that the resizer asks of an image."""

    mode: str
    size: tuple[int, int]
    pixels: bytes

    def tobytes(self) -> bytes:
        return self.pixels


def decode_packed(image: Image.Image, data: bytes) -> PackedPixels | None:
    """None unless the opened `image` is sound, opaque, and 8-bit grey or sRGB."""
    if image.format not in _DECODERS or image.has_transparency_data or not is_plain(image):
        return None
    if not codecs.usable:
        return None
    decode = getattr(codecs.library(), _DECODERS[image.format])
    try:
        array = decode(data)
    except RuntimeError, ValueError:  # Pillow forgives more, and has the last word.
        return None
    shape = (image.height, image.width, 3) if image.mode == "RGB" else (image.height, image.width)
    if (array.shape, array.itemsize) != (shape, 1):
        return None
    return PackedPixels(image.mode, image.size, array.tobytes())
