"""Small previews of pages."""

import io

from PIL import Image

from h2hdb_ingest.imaging.decoding import Claim, Page, UnfitError
from h2hdb_ingest.policy.pages import MAX_JPEG_SIDE

# A smaller thumbnail shows only the start of a long strip.
_READABLE_SIDE = 500
# A preview is not worth the memory that a larger page takes.
_MAX_PIXELS = 16_000_000


def preview(data: bytes, least_side: int, claim: Claim) -> Image.Image | None:
    """The upright page, shrunk on load where that is cheap. None if it cannot be shown."""
    try:
        page = Page(data)
        page.image.draft(None, (least_side, least_side))
        if page.image.width * page.image.height > _MAX_PIXELS:
            return None
        claim(page.memory)
        turn, image = page.turn(), page.viewed()
    except UnfitError, Image.DecompressionBombError:
        return None
    return image if turn is None else image.transpose(turn)


def dimensions(data: bytes) -> tuple[int, int] | None:
    try:
        return Page(data).size
    except UnfitError, Image.DecompressionBombError:
        return None


def thumbnail(data: bytes, side: int, claim: Claim) -> bytes | None:
    """A JPEG of at most so many pixels on its short side."""
    if not (image := preview(data, 2 * side, claim)):
        return None
    short = min(image.size)
    long = min(2 * short if side < _READABLE_SIDE else max(image.size), MAX_JPEG_SIDE)
    image = image.crop((0, 0, min(image.width, long), min(image.height, long)))
    image.thumbnail((image.width * side / short, image.height * side / short))
    image.info.clear()
    image.save(small := io.BytesIO(), "JPEG", quality=75)
    return small.getvalue()
