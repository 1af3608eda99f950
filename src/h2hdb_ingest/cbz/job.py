"""What a worker is asked to build, and what it hands back."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from h2hdb_ingest.model import Header, Member


@dataclass(frozen=True, slots=True)
class BookJob:
    """Self-contained and picklable, so that any `Executor` which sees these paths can run it."""

    folder: Path
    header: Header
    # In reading order. It is iterated several times, so it can page through a database.
    members: Iterable[Member]
    recipe: str
    max_short_side: int
    draft: Path
    threads: int = 1


@dataclass(frozen=True, slots=True)
class BuiltBook:
    """The book is at the job's `draft` path, flushed to disk."""

    sha256: str
    pages: int
    warnings: tuple[str, ...]
    seconds: float
