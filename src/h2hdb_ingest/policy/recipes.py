"""A book's recipe: the manifest in its ZIP comment, which names all that shapes its bytes."""

import re

from h2hdb_ingest.model import Profile
from h2hdb_ingest.policy.digests import compact_json
from h2hdb_ingest.policy.pages import PAGE_POLICY

_SHARED = {"resizePolicy": "webtoon-short-side-no-upscale-v1", "exclusionPolicy": "per-file-row-v1"}
_LEGACY = {**_SHARED, "version": 2, "memberNaming": "ordinal-source-name-v1"}
_CURRENT = {
    **_SHARED,
    "version": 3,
    "memberNaming": "natural-order-fixed-width-v1",
    "pagePolicy": PAGE_POLICY,
    "comicInfoPolicy": "comicinfo-2.1-v1",
    "archivePolicy": "stored-v1",
}
_DIGEST = re.compile(r'"(source|content)Digest":"([0-9a-f]{64})"')


def recipe(
    profile: Profile, source: str | None, content: str | None, *, legacy: bool = False
) -> str:
    """With no `source`, the recipe of a stand-in that holds a gallery's metadata alone."""
    inputs = {
        "sourceDigest": source,
        "contentDigest": content,
        "maxImageShortSide": profile.max_short_side,
    }
    return compact_json({**(_LEGACY if legacy else _CURRENT), **inputs})


def digests_in(stored: str) -> tuple[str | None, str | None]:
    """The source and content digests that a recipe names."""
    found = dict(_DIGEST.findall(stored))
    return found.get("source"), found.get("content")


def accepted_recipes(
    profile: Profile, source: str | None, content: str | None, *, legacy: bool
) -> list[str]:
    """The recipes whose books would serve, with or without those of the `legacy` format."""
    return [recipe(profile, source, content, legacy=old) for old in {False, legacy}]
