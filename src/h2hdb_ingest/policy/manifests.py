"""A book's recipe: the manifest in its ZIP comment, which names all that shapes its bytes."""

import json
import re
from contextlib import suppress

from h2hdb_ingest.model import Profile
from h2hdb_ingest.policy.digests import compact_json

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
    """With no `source`, the recipe of a placeholder that holds a gallery's metadata alone."""
    asked = {
        "series": profile.series,
        "ageRating": profile.age_rating,
        "rightToLeft": profile.right_to_left,
    }
    # A setting at its default is left out, so that the books from before it stay as they are.
    settings = {name: value for name, value in asked.items() if value}
    more = {_COMICINFO_SETTINGS: settings} if settings else {}
    digests = {"sourceDigest": source, "contentDigest": content}
    return compact_json({**_CURRENT, **_pages(profile), **digests, **more})


def accepted_manifests(
    profile: Profile, source: str | None, content: str | None, *, legacy: bool
) -> list[str]:
    """The recipes whose books would serve. Those of the `legacy` format know only one setting."""
    manifests = [book_manifest(profile, source, content)]
    if legacy and profile == Profile(side := profile.max_short_side):
        inputs = {"sourceDigest": source, "contentDigest": content, "maxImageShortSide": side}
        manifests.append(compact_json({**_LEGACY, **inputs}))
    return manifests


def digests_in(stored: str) -> tuple[str | None, str | None]:
    """The source and content digests that a recipe names."""
    found = dict(_DIGEST.findall(stored))
    return found.get("source"), found.get("content")


def has_pages_of(stored: str, profile: Profile) -> bool:
    """Were that book's pages made as this profile makes them, whatever its ComicInfo?"""
    return {**_CURRENT, **_pages(profile)}.items() <= _fields(stored).items()


def short_side_in(stored: str | None) -> int | None:
    side = _fields(stored or "").get("maxImageShortSide")
    return side if isinstance(side, int) else None


def _pages(profile: Profile) -> dict[str, object]:
    if profile.format == "original":
        return {"pagePolicy": "original-v1", "maxImageShortSide": None}
    policy = f"{profile.format}-q{profile.quality}-lanczos-srgb-v1"
    return {"pagePolicy": policy, "maxImageShortSide": profile.max_short_side}


def _fields(stored: str) -> dict[str, object]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(stored))
    return {}
