"""What a library takes up in the store and the catalog, whose factors were fitted to SQLite."""

from typing import NamedTuple

from h2hdb_ingest.model import Profile
from h2hdb_ingest.policy.manifests import short_side_in

# A book's size against its source's, for large scans at the default size. It errs low, so
# that a warning given before the first book is built is a true one.
_USUAL_SHARE, _USUAL_SIDE = 0.25, 768


class Totals(NamedTuple):
    """A snapshot's totals. Text is the comments' length in bytes."""

    galleries: int = 0
    publications: int = 0
    files: int = 0
    tags: int = 0
    published_tags: int = 0
    text: int = 0
    published_text: int = 0


def revision_bytes(totals: Totals) -> int:
    """What each revision keeps for good: a copy of all its publications."""
    return 1500 * totals.publications + 210 * totals.published_tags + totals.published_text


def build_bytes(totals: Totals) -> int:
    """The source records of one build. They are pruned once the next is published."""
    return 6000 * totals.galleries + 1470 * totals.files + 240 * totals.tags + totals.text


def fresh_catalog_bytes(totals: Totals) -> int:
    return 750_000 + build_bytes(totals) + revision_bytes(totals)


def book_bytes(
    profile: Profile,
    source_bytes: int,
    old_bytes: int | None = None,
    old_manifest: str | None = None,
) -> float:
    """A guess, which the size of the gallery's previous book improves."""
    if profile.format == "original":
        return source_bytes
    if not (old_bytes and (side := short_side_in(old_manifest))):
        old_bytes, side = round(source_bytes * _USUAL_SHARE), _USUAL_SIDE
    return min(old_bytes * (profile.max_short_side / side) ** 2, max(old_bytes, source_bytes))
