"""What the steps return, and the summary that is put together from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import BaseModel, Field

from h2hdb_ingest.index.findings import Backlog, Findings
from h2hdb_ingest.index.plan import Counts
from h2hdb_ingest.komga.projection import CopyErrors
from h2hdb_ingest.steps.survey import Survey


@dataclass(frozen=True, slots=True)
class Scan:
    findings: Findings
    survey: Survey
    files_hashed: int
    # When the first of the folders that had to wait will have been still for long enough.
    settled_at: float
    not_imported: int


@dataclass(frozen=True, slots=True)
class Built:
    """The galleries that failed are now held back, so the winners may differ."""

    books: int = 0
    failures: int = 0
    seconds: float = 0
    expected_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Projection:
    """Komga's folder, brought level with a revision."""

    revision: int
    changes: int = 0
    copy_errors: CopyErrors = field(default_factory=CopyErrors)


class Waiting(BaseModel):
    """Changes that are ready, but over the day's ration of catalog space."""

    added: int
    changed: int
    removed: int
    until: datetime


@dataclass(frozen=True, slots=True)
class Publication:
    counts: Counts
    projection: Projection
    waiting: Waiting | None = None


@dataclass(frozen=True, slots=True)
class Leftovers:
    """What a later pass has to take up."""

    backlog: Backlog
    komga_is_owed_a_scan: bool = False
    ask_komga_at: float = math.inf


type Result = Scan | Built | Projection | Publication | Leftovers


class Summary(BaseModel):
    revision: int = 0
    galleries: int = 0
    publications: int = 0
    added: int = 0
    changed: int = 0
    removed: int = 0
    held_back: int = 0
    not_imported: int = 0
    # Folders with a gid and files but no galleryinfo.txt, which is how a running download looks.
    incomplete: int = 0
    incomplete_examples: list[str] = []
    files_hashed: int = 0
    books_built: int = 0
    komga_changes: int = 0
    seconds: float = 0
    finished: datetime | None = None
    waiting: Waiting | None = None

    # For the resident loop alone.
    next_work_at: float = Field(default=math.inf, exclude=True)
    worth_retrying: bool = Field(default=False, exclude=True)
    expected_bytes: int = Field(default=0, exclude=True)
    building_seconds: float = Field(default=0, exclude=True)
    folders_to_watch: list[str] = Field(default=[], exclude=True)

    @classmethod
    def of(cls, results: Sequence[Result | None]) -> Summary:
        """Work adds up; of the library's state, the last word counts."""
        summary = cls()
        for result in results:
            summary._take(result)
        return summary

    def _take(self, result: Result | None) -> None:
        match result:
            case Scan():
                self.files_hashed += result.files_hashed
                self.not_imported = result.not_imported
                self.incomplete = result.survey.incomplete
                self.incomplete_examples = result.survey.incomplete_examples
                self.next_work_at = result.settled_at
                self.folders_to_watch = result.survey.folders_to_watch
            case Built():
                self.books_built += result.books
                self.expected_bytes += result.expected_bytes
                self.building_seconds += result.seconds
            case Projection():
                self.revision = result.revision
                self.komga_changes += result.changes
                self.worth_retrying = result.copy_errors.count > 0
            case Publication(counts, projection):
                self.galleries, self.publications = counts.galleries, counts.publications
                self.added += counts.added
                self.changed += counts.changed
                self.removed += counts.removed
                self.waiting = result.waiting
                if result.waiting:
                    self.next_work_at = min(self.next_work_at, result.waiting.until.timestamp())
                self._take(projection)
            case Leftovers(backlog):
                self.held_back = backlog.held_back
                self.worth_retrying |= backlog.to_retry > 0 or result.komga_is_owed_a_scan
                self.next_work_at = min(self.next_work_at, result.ask_komga_at)
