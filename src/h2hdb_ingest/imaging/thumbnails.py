"""Small previews of pages."""

import io

from PIL import Image

from h2hdb_ingest.imaging.decoding import Page, UnfitError

_SIDE = 160
# A preview is not worth the memory that a larger page takes.
_MAX_PIXELS = 16_000_000


def thumbnail(data: bytes) -> bytes | None:
    """A small JPEG of the top of a page, or None if the file cannot be shown."""
    try:
        page = Page(data)
        page.image.draft(None, (2 * _SIDE, 2 * _SIDE))
        if page.image.width * page.image.height > _MAX_PIXELS:
            return None
        turn, image = page.turn(), page.viewed()
    except UnfitError, Image.DecompressionBombError:
        return None
    image = image if turn is None else image.transpose(turn)
    side = min(image.size)
    image = image.crop((0, 0, min(image.width, 2 * side), min(image.height, 2 * side)))
    image.thumbnail((image.width * _SIDE / side, image.height * _SIDE / side))
    image.info.clear()
    small = io.BytesIO()
    image.save(small, "JPEG", quality=70)
    return small.getvalue()
