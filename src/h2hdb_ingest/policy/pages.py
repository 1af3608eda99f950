"""Which files are pages, and how large a page may be. This imports no imaging library."""

import os
import re

# Pillow's own limit.
MAX_PIXELS = 89_478_485
MAX_PAGE_BYTES = 256 << 20
MAX_JPEG_SIDE, MAX_WEBP_SIDE = 65_500, 16_383
SIGNATURE_BYTES = 16
NO_PAGES = "the book has no pages"

_SIGNATURES = {
    ".jpg": rb"\xff\xd8\xff",
    ".png": rb"\x89PNG\r\n\x1a\n",
    ".gif": rb"GIF8[79]a",
    ".webp": rb"RIFF....WEBP",
    ".avif": rb"....ftypavi[fs]",
    ".heic": rb"....ftyp(heic|heix|mif1)",
    ".jxl": rb"\xff\x0a|\0\0\0\x0cJXL ",
    ".bmp": rb"BM....\0\0\0\0",
    ".tif": rb"II\*\0|MM\0\*",
}
IMAGE_SUFFIXES = (*_SIGNATURES, ".jpeg", ".jpe", ".jfif", ".apng", ".heif", ".tiff")


def detect_suffix(head: bytes) -> str | None:
    """Return the extension of the image format that a file's first bytes indicate."""
    return next((s for s, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)


def image_suffix(name: str) -> str | None:
    suffix = os.path.splitext(name.rstrip())[1].lower()
    return suffix if suffix in IMAGE_SUFFIXES else None


def is_named_thumbnail(name: str) -> bool:
    """True for `thumb.<extension>`, which is EhViewer's thumbnail but can also be a real page."""
    return name.startswith("thumb.") and name.count(".") == 1 and image_suffix(name) is not None


def may_be_page(name: str) -> bool:
    """True if the name has an image extension or no extension."""
    return "." not in name or image_suffix(name) is not None


def fitted_size(width: int, height: int, max_short_side: int) -> tuple[int, int]:
    """Scale down to fit the short side only, so that a long strip stays readable."""
    scale = min(1, max_short_side / min(width, height))
    return round(width * scale), round(height * scale)
