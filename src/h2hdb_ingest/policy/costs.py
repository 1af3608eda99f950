"""Estimates of the space used in the store and the catalog. The factors were fitted on SQLite."""

from typing import NamedTuple

from h2hdb_ingest.model import Profile
from h2hdb_ingest.policy.manifests import short_side_in

# The ratio of book size to source size, for large scans at the default page size. It is on the
# low side, so that a warning about space before the first book is never a false alarm.
_TYPICAL_RATIO, _TYPICAL_SIDE = 0.25, 768


class Totals(NamedTuple):
    """A snapshot's totals. `text` is the length of its comments in bytes."""

    galleries: int = 0
    publications: int = 0
    files: int = 0
    tags: int = 0
    published_tags: int = 0
    text: int = 0
    published_text: int = 0


def revision_bytes(totals: Totals) -> int:
    """Estimate the permanent size of one revision, which copies all its publications."""
    return 1500 * totals.publications + 210 * totals.published_tags + totals.published_text


def build_bytes(totals: Totals) -> int:
    """Estimate the size of one build's source records, pruned once the next is published."""
    return 6000 * totals.galleries + 1470 * totals.files + 240 * totals.tags + totals.text


def fresh_catalog_bytes(totals: Totals) -> int:
    return 750_000 + build_bytes(totals) + revision_bytes(totals)


def book_bytes(
    profile: Profile,
    source_bytes: int,
    old_bytes: int | None = None,
    old_manifest: str | None = None,
) -> float:
    """Estimate a book's size, from the gallery's previous book if there is one."""
    if profile.format == "original":
        return source_bytes
    if not (old_bytes and (side := short_side_in(old_manifest))):
        old_bytes, side = round(source_bytes * _TYPICAL_RATIO), _TYPICAL_SIDE
    return min(old_bytes * (profile.max_short_side / side) ** 2, max(old_bytes, source_bytes))
