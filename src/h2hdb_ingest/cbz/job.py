"""What a worker is asked to build, and what it hands back."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from h2hdb_ingest.cbz.memory import PageBudget
from h2hdb_ingest.model import Header, Member, Profile
from h2hdb_ingest.sources.source import Source


@dataclass(frozen=True, slots=True)
class EarlierBook:
    """A gid's previous book, and the files that it was made for."""

    path: Path
    members: Iterable[Member]


@dataclass(frozen=True, slots=True)
class BookJob:
    """Self-contained and picklable, so that any `Executor` which sees these paths can run it."""

    source: Source
    header: Header
    profile: Profile
    recipe: str
    draft: Path
    budget: PageBudget
    threads: int = 1
    earlier: EarlierBook | None = None
    # In place of the source's, to make again a book that was kept through a repeat download.
    galleryinfo: bytes | None = None


@dataclass(frozen=True, slots=True)
class BuiltBook:
    """The book is at the job's `draft` path, flushed to disk."""

    sha256: str
    pages: int
    warnings: tuple[str, ...]
    seconds: float
