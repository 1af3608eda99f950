"""Small previews of pages."""

import io

from h2hdb_ingest.imaging.decoding import UnfitError, open_page, viewed
from h2hdb_ingest.imaging.pages import convert_page
from h2hdb_ingest.model import Profile

_SIDE = 160


def thumbnail(data: bytes) -> bytes | None:
    """A small JPEG of the top of a page, or None if the file cannot be shown."""
    page = convert_page(data, Profile(max_short_side=_SIDE))
    if page.warning and not page.data:
        return None
    data = page.data or data
    try:
        image = viewed(open_page(data)[0], data)
    except UnfitError:  # What was kept as it is had not been decoded yet.
        return None
    side = min(image.size)
    image = image.crop((0, 0, min(image.width, 2 * side), min(image.height, 2 * side)))
    image.thumbnail((2 * _SIDE, 2 * _SIDE))
    image.info.clear()
    small = io.BytesIO()
    image.save(small, "JPEG", quality=70)
    return small.getvalue()
