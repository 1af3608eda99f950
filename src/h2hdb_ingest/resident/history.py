"""A bounded history of the latest passes and of the library's size on each day."""

from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from h2hdb_ingest.catalog.compaction import backup_size
from h2hdb_ingest.config import Config
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.status_files import LibraryStatusFile
from h2hdb_ingest.steps.context import Summary
from h2hdb_ingest.store.artifacts import Store, StoreSize

_MAX_PASSES, _MAX_DAYS = 20, 400


class PassEntry(BaseModel):
    """One pass, or the last of `times` passes in a row that changed nothing or failed alike."""

    finished: datetime
    seconds: float = 0
    added: int = 0
    changed: int = 0
    removed: int = 0
    books_built: int = 0
    error: str | None = None
    times: int = 1

    @property
    def changed_nothing(self) -> bool:
        return not (self.added or self.changed or self.removed or self.books_built)


class Usage(BaseModel):
    """The disk space in bytes that the books and the catalog took at one time."""

    at: datetime
    current: int
    historical: int
    catalog: int

    @classmethod
    def now(cls, config: Config, store: StoreSize | None) -> Usage:
        store, catalog = store or StoreSize(), config.sqlite_path
        return cls(
            at=datetime.now(UTC),
            current=store.current.bytes,
            historical=store.historical.bytes,
            catalog=catalog.stat().st_size + backup_size(catalog) if catalog else 0,
        )


class PassHistory(LibraryStatusFile):
    """The status file of passes and disk usage, each listed oldest first."""

    suffix = "passes.json"

    version: Literal[1] = 1
    passes: list[PassEntry] = Field(default_factory=list)
    usage: list[Usage] = Field(default_factory=list)
    failures: int = 0
    # The last good pass, and Komga's folder if that pass left books in it.
    last: Summary | None = None
    komga_folder: str | None = None

    def left_books_in(self, komga_folder: Path) -> bool:
        return self.komga_folder == as_text(str(komga_folder))

    @property
    def failures_in_a_row(self) -> int:
        return sum(entry.times for entry in takewhile(lambda e: e.error, reversed(self.passes)))


async def next_revision_due(config: Config) -> datetime | None:
    """Return when the catalog is to get the changes that the last pass left waiting."""
    last = (await PassHistory.load_or_empty(config)).last
    return last.waiting.until if last and last.waiting else None


async def record_pass(config: Config, summary: Summary, store: Store | None) -> None:
    await _append(config, PassEntry(**summary.model_dump()), store, summary)


async def record_failure(config: Config, cause: str) -> None:
    await _append(config, PassEntry(finished=datetime.now(UTC), error=as_text(cause)))


async def _append(
    config: Config, entry: PassEntry, store: Store | None = None, summary: Summary | None = None
) -> None:
    try:
        history = await PassHistory.load_or_empty(config)
        last = history.passes[-1] if history.passes else None
        if last and last.changed_nothing and entry.changed_nothing and last.error == entry.error:
            entry.times += history.passes.pop().times
        history.passes = [*history.passes, entry][-_MAX_PASSES:]
        if summary:
            history.last = summary
            if not (store and summary.publications):
                history.komga_folder = None
            elif not summary.copy_errors:
                history.komga_folder = as_text(str(store.library))
        if entry.error:
            history.failures += 1
        elif not history.usage or history.usage[-1].at.date() != entry.finished.date():
            usage = Usage.now(config, await store.size() if store else None)
            history.usage = [*history.usage, usage][-_MAX_DAYS:]
        await history.save(config)
    except OSError as error:  # The pass itself reports a full or missing disk.
        log.debug("Cannot write the list of passes", cause=error.strerror)
