"""What a worker is asked to build, and what it hands back."""

from dataclasses import dataclass
from pathlib import Path

from h2hdb_ingest.model import Header, Profile
from h2hdb_ingest.sources.source import Source


@dataclass(frozen=True, slots=True)
class BookJob:
    """Self-contained and picklable, so that any `Executor` which sees these paths can run it."""

    source: Source
    header: Header
    profile: Profile
    recipe: str
    draft: Path
    threads: int = 1


@dataclass(frozen=True, slots=True)
class BuiltBook:
    """The book is at the job's `draft` path, flushed to disk."""

    sha256: str
    pages: int
    warnings: tuple[str, ...]
    seconds: float
