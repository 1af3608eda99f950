"""Small previews of pages."""

import io

from PIL import Image

from h2hdb_ingest.imaging.decoding import BadPageError, Claim, Page
from h2hdb_ingest.policy.pages import MAX_JPEG_SIDE

# A thumbnail below this size shows only the start of a long strip.
_READABLE_SIDE = 500
# A preview is not worth the memory that a larger page takes.
_MAX_PIXELS = 16_000_000


def decode_reduced(data: bytes, least_side: int, claim: Claim) -> Image.Image | None:
    """Return the upright page, shrunk on load if that is cheap, or None if it cannot be shown."""
    try:
        page = Page(data)
        page.image.draft(None, (least_side, least_side))
        if page.image.width * page.image.height > _MAX_PIXELS:
            return None
        claim(page.memory)
        rotation, image = page.rotation(), page.viewed()
    except BadPageError, Image.DecompressionBombError:
        return None
    return image if rotation is None else image.transpose(rotation)


def dimensions(data: bytes) -> tuple[int, int] | None:
    try:
        return Page(data).size
    except BadPageError, Image.DecompressionBombError:
        return None


def thumbnail(data: bytes, side: int, claim: Claim) -> bytes | None:
    """Return a JPEG whose short side is at most `side` pixels."""
    if not (image := decode_reduced(data, 2 * side, claim)):
        return None
    short = min(image.size)
    long = min(2 * short if side < _READABLE_SIDE else max(image.size), MAX_JPEG_SIDE)
    image = image.crop((0, 0, min(image.width, long), min(image.height, long)))
    image.thumbnail((image.width * side / short, image.height * side / short))
    image.info.clear()
    image.save(small := io.BytesIO(), "JPEG", quality=75)
    return small.getvalue()
