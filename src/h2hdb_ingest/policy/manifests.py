"""A book's manifest: the JSON in its ZIP comment, which names every input to its bytes."""

import json
import re
from contextlib import suppress

from h2hdb_ingest.model import Profile
from h2hdb_ingest.policy.digests import compact_json
from h2hdb_ingest.policy.languages import default_language

# Raise a policy's version when the same source would give other bytes.
_SHARED = {"resizePolicy": "webtoon-short-side-no-upscale-v1", "exclusionPolicy": "per-file-row-v1"}
_LEGACY = {**_SHARED, "version": 2, "memberNaming": "ordinal-source-name-v1"}
_CURRENT = {
    **_SHARED,
    "version": 3,
    "memberNaming": "natural-order-fixed-width-v1",
    "comicInfoPolicy": "comicinfo-2.1-v1",
    "archivePolicy": "stored-v1",
}
_COMICINFO_SETTINGS = "comicInfoSettings"
_DIGEST = re.compile(r'"(source|content)Digest":"([0-9a-f]{64})"')


def book_manifest(profile: Profile, source: str | None, content: str | None) -> str:
    """Return a book's manifest. `source` is None for a placeholder, which has only metadata."""
    values = {
        "series": profile.series,
        "ageRating": profile.age_rating,
        "rightToLeft": profile.right_to_left,
        "defaultLanguage": default_language(profile),
    }
    # Default values are left out, so that adding a setting does not rebuild existing books.
    settings = {name: value for name, value in values.items() if value}
    extra = {_COMICINFO_SETTINGS: settings} if settings else {}
    digests = {"sourceDigest": source, "contentDigest": content}
    return compact_json({**_CURRENT, **_page_fields(profile), **digests, **extra})


def manifest_matches(profile: Profile, stored: str, content: str | None, *, legacy: bool) -> bool:
    """True if a book with this manifest has this content, and was built with these settings."""
    if (source := digests_in(stored)[0]) is None:
        return False
    side = profile.max_short_side
    if legacy and profile == Profile(side):  # Legacy books had no other setting.
        inputs = {"sourceDigest": source, "contentDigest": content, "maxImageShortSide": side}
        if stored == compact_json({**_LEGACY, **inputs}):
            return True
    return stored == book_manifest(profile, source, content)


def digests_in(stored: str) -> tuple[str | None, str | None]:
    """Return the source and content digests in a manifest."""
    found = dict(_DIGEST.findall(stored))
    return found.get("source"), found.get("content")


def has_pages_of(stored: str, profile: Profile) -> bool:
    """True if the manifest's page settings match `profile`, ignoring ComicInfo settings."""
    return {**_CURRENT, **_page_fields(profile)}.items() <= _fields(stored).items()


def short_side_in(stored: str | None) -> int | None:
    side = _fields(stored or "").get("maxImageShortSide")
    return side if isinstance(side, int) else None


def _page_fields(profile: Profile) -> dict[str, object]:
    if profile.format == "original":
        return {"pagePolicy": "original-v1", "maxImageShortSide": None}
    policy = f"{profile.format}-q{profile.quality}-lanczos-srgb-v1"
    return {"pagePolicy": policy, "maxImageShortSide": profile.max_short_side}


def _fields(stored: str) -> dict[str, object]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(stored))
    return {}
