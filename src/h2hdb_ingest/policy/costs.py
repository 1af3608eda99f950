"""What a library takes up in the catalog. The factors were fitted to SQLite files."""

from typing import NamedTuple


class Bulk(NamedTuple):
    """A snapshot's totals. Text is the comments' length in bytes."""

    galleries: int = 0
    publications: int = 0
    files: int = 0
    tags: int = 0
    published_tags: int = 0
    text: int = 0
    published_text: int = 0


def revision_bytes(bulk: Bulk) -> int:
    """What each revision keeps for good: a copy of all its publications."""
    return 1500 * bulk.publications + 210 * bulk.published_tags + bulk.published_text


def build_bytes(bulk: Bulk) -> int:
    """The source records of one build. They are pruned once the next is published."""
    return 6000 * bulk.galleries + 1470 * bulk.files + 240 * bulk.tags + bulk.text


def fresh_catalog_bytes(bulk: Bulk) -> int:
    return 750_000 + build_bytes(bulk) + revision_bytes(bulk)
