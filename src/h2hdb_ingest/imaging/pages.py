"""Converting a source image to a book's page. An image that cannot be converted is kept as is."""

import io
from typing import NamedTuple

import pic_scale
from PIL import Image

from h2hdb_ingest.imaging.colour import is_plain, needs_profile
from h2hdb_ingest.imaging.decoding import BadPageError, Claim, Page, decode_packed
from h2hdb_ingest.imaging.formats import JPEG_END
from h2hdb_ingest.model import Profile
from h2hdb_ingest.policy import pages as policy

_BULKY_METADATA_BYTES = 64 << 10
# Shrinking on load averages blocks of pixels, which turns halftone dots into moiré. That is
# invisible if a page is only halved, and is at least this many times too large.
_HALVE_FROM = 6
# A higher effort takes twice as long and saves only a few percent.
_WEBP_EFFORT = 2
_PAGE_ERRORS = (BadPageError, Image.DecompressionBombError)


class Converted(NamedTuple):
    """The result of converting a page. If `data` is None, the source is stored unchanged."""

    data: bytes | None = None
    warning: str | None = None


class Encoding(NamedTuple):
    """The plan for encoding a page that can be neither copied nor reused."""

    page: Page
    format: str
    # This is the size before rotation.
    size: tuple[int, int]
    warning: str | None

    @property
    def memory(self) -> int:
        per_pixel = 24 if self.format == "WEBP" else 8
        return self.page.memory + per_pixel * self.size[0] * self.size[1]


def convert_page(
    data: bytes, profile: Profile, earlier: bytes | None = None, claim: Claim = lambda _: None
) -> Converted:
    """Convert one page. `earlier` is the same source's page in an older book of this profile.

    A bad page gives a warning. Any other failure is raised, so that it cannot shape a book.
    """
    if isinstance(plan := plan_page(data, profile, earlier), Converted):
        return plan
    claim(plan.memory)
    try:
        encoded = _encode(_fit(plan.page, profile), plan.format, profile.quality)
    except _PAGE_ERRORS as error:
        return _unchanged(error)
    return Converted(encoded, plan.warning)


def plan_page(data: bytes, profile: Profile, earlier: bytes | None = None) -> Converted | Encoding:
    """Decide how to convert a page, without decoding its pixels."""
    try:
        return _plan(Page(data), profile, None if earlier == data else earlier)
    except _PAGE_ERRORS as error:
        return _unchanged(error)


def _unchanged(error: Exception) -> Converted:
    cause = (
        error if isinstance(error, BadPageError) else f"has more than {policy.MAX_PIXELS:,} pixels"
    )
    return Converted(warning=f"{cause}; stored unchanged")


def _plan(page: Page, profile: Profile, earlier: bytes | None) -> Converted | Encoding:
    size = policy.fitted_size(*page.size, profile.max_short_side)
    target = "WEBP" if profile.format == "webp" and max(size) <= policy.MAX_WEBP_SIDE else "JPEG"
    warning = "is cut short; kept as far as it goes" if page.is_cut_short else None
    if page.image.format in ("JPEG", "MPO"):  # A camera's preview frames are not an animation.
        if warning:
            page = Page(page.data + JPEG_END)
    elif page.has_frames():
        if page.image.format == "TIFF":
            raise BadPageError("holds several images")
        return Converted()
    if not warning and (size, target) == (page.size, page.image.format) and _can_copy(page):
        return Converted()
    if page.image.width * page.image.height > policy.MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(size) > policy.MAX_JPEG_SIDE:
        raise BadPageError(f"is longer than a JPEG's {policy.MAX_JPEG_SIDE:,} pixels")
    if earlier and page.is_reusable:
        return Converted(earlier, warning)
    return Encoding(page, target, size, warning)


def _fit(page: Page, profile: Profile) -> Image.Image:
    rotation = page.rotation()
    full_size, size = page.size, policy.fitted_size(*page.size, profile.max_short_side)
    if size == full_size:
        image = page.viewed()
    else:
        if full_size[0] >= size[0] * _HALVE_FROM:
            page.image.draft(None, (full_size[0] // 2, full_size[1] // 2))
        is_whole = page.image.size == full_size and not page.is_cut_short
        packed = decode_packed(page.image, page.data) if is_whole else None
        image = pic_scale.resize(packed or page.viewed(), size, pic_scale.Resampling.LANCZOS)
    return image if rotation is None else image.transpose(rotation)


def _can_copy(page: Page) -> bool:
    if page.was_repaired or page.rotation() is not None:
        return False
    if page.image.format == "WEBP":  # Every WebP reader supports transparency.
        return not needs_profile(page.image)
    return page.header_bytes <= _BULKY_METADATA_BYTES and is_plain(page.image)


def _encode(image: Image.Image, target: str, quality: int) -> bytes:
    image.info.clear()
    if target == "WEBP":
        try:
            image.save(encoded := io.BytesIO(), "WEBP", quality=quality, method=_WEBP_EFFORT)
            return encoded.getvalue()
        except ValueError:  # The page is too large for libwebp, unless one pixel fails too.
            image.crop((0, 0, 1, 1)).save(io.BytesIO(), "WEBP")
    # Optimised Huffman tables would save 3% of the size, for three times the encoding time.
    image.save(encoded := io.BytesIO(), "JPEG", quality=quality)
    return encoded.getvalue()
