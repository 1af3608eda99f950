"""What a worker is asked to build, and what it hands back."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from h2hdb_ingest.model import Header, Member, Profile
from h2hdb_ingest.sources.source import Source
from h2hdb_ingest.workers.memory import PageBudget


@dataclass(frozen=True, slots=True)
class EarlierBook:
    """A gid's previous book, and the files that it was made for."""

    path: Path
    members: Iterable[Member]


class Spooled(NamedTuple):
    offset: int
    size: int
    warning: str | None


@dataclass(frozen=True, slots=True)
class EncodedAhead:
    """Pages that were encoded elsewhere: their places in one file, by their sources' hashes."""

    path: Path
    pages: dict[str, Spooled]


@dataclass(frozen=True, slots=True)
class BookJob:
    """Picklable, for a worker process on this machine."""

    source: Source
    header: Header
    profile: Profile
    manifest: str
    temporary: Path
    budget: PageBudget
    threads: int = 1
    earlier: EarlierBook | None = None
    ahead: EncodedAhead | None = None
    # In place of the source's, to make again a book that was kept through a repeat download.
    galleryinfo: bytes | None = None


@dataclass(frozen=True, slots=True)
class BuiltBook:
    """The book is at the job's `draft` path, flushed to disk."""

    sha256: str
    pages: int
    warnings: tuple[str, ...]
    seconds: float
