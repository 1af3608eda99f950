"""Small previews of pages."""

import io

from PIL import Image

from h2hdb_ingest.imaging.decoding import Page, UnfitError

_SIDE = 160
# A preview is not worth the memory that a larger page takes.
_MAX_PIXELS = 16_000_000


def preview(data: bytes, least_side: int) -> Image.Image | None:
    """The upright page, shrunk on load where that is cheap. None if it cannot be shown."""
    try:
        page = Page(data)
        page.image.draft(None, (least_side, least_side))
        if page.image.width * page.image.height > _MAX_PIXELS:
            return None
        turn, image = page.turn(), page.viewed()
    except UnfitError, Image.DecompressionBombError:
        return None
    return image if turn is None else image.transpose(turn)


def short_side(data: bytes) -> int:
    try:
        return min(Page(data).size)
    except UnfitError, Image.DecompressionBombError:
        return 0


def thumbnail(data: bytes) -> bytes | None:
    """A small JPEG of the top of a page."""
    if not (image := preview(data, 2 * _SIDE)):
        return None
    side = min(image.size)
    image = image.crop((0, 0, min(image.width, 2 * side), min(image.height, 2 * side)))
    image.thumbnail((image.width * _SIDE / side, image.height * _SIDE / side))
    image.info.clear()
    small = io.BytesIO()
    image.save(small, "JPEG", quality=70)
    return small.getvalue()
