"""What a worker is asked to build, and what it returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from h2hdb_ingest.model import BookRecord, Profile
from h2hdb_ingest.policy.metadata import BookMetadata
from h2hdb_ingest.sources.source import GalleryFiles
from h2hdb_ingest.workers.memory import PageBudget


class EarlierBook(NamedTuple):
    """A gid's previous book, whose encoded pages can be reused."""

    path: Path
    record: BookRecord


class Spooled(NamedTuple):
    offset: int
    size: int
    warning: str | None


@dataclass(frozen=True, slots=True)
class ClusterPages:
    """Pages that the cluster encoded, and their places in one file by source hash."""

    path: Path
    pages: dict[str, Spooled]


@dataclass(frozen=True, slots=True)
class BookJob:
    """All that a worker process needs to build one book."""

    source: GalleryFiles
    metadata: BookMetadata
    profile: Profile
    manifest: str
    temporary: Path
    budget: PageBudget
    threads: int = 1
    earlier: EarlierBook | None = None
    ahead: ClusterPages | None = None
    # Replaces the source's file, to repair a book that was kept through a repeat download.
    galleryinfo: bytes | None = None


@dataclass(frozen=True, slots=True)
class BuiltBook:
    """The book is in the job's temporary file, which has been flushed."""

    sha256: str
    record: BookRecord
    seconds: float
