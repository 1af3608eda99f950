"""The latest passes, and the library's size on each day. Both are bounded."""

from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from h2hdb_ingest.config import Config
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.status_files import StatusFile
from h2hdb_ingest.steps.results import Summary
from h2hdb_ingest.store.artifacts import Store, StoreSize

_PASSES, _DAYS = 20, 400


class PassEntry(BaseModel):
    """One pass, or the last of so many `times` in a row that changed nothing or failed alike."""

    finished: datetime
    seconds: float = 0
    added: int = 0
    changed: int = 0
    removed: int = 0
    books_built: int = 0
    error: str | None = None
    times: int = 1

    @property
    def is_quiet(self) -> bool:
        return not (self.added or self.changed or self.removed or self.books_built)


class Usage(BaseModel):
    """In bytes."""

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
            catalog=catalog.stat().st_size if catalog else 0,
        )


class PassHistory(StatusFile):
    """The newest come last."""

    version: Literal[1] = 1
    passes: list[PassEntry] = Field(default_factory=list)
    usage: list[Usage] = Field(default_factory=list)
    failures: int = 0

    @property
    def failures_in_a_row(self) -> int:
        return sum(entry.times for entry in takewhile(lambda e: e.error, reversed(self.passes)))

    @classmethod
    async def of(cls, config: Config) -> PassHistory:
        return await cls.read(history_path(config)) or cls()


def history_path(config: Config) -> Path:
    return config.beside_index("passes.json")


async def record_pass(config: Config, summary: Summary, store: Store | None) -> None:
    await _note(config, PassEntry(**summary.model_dump()), store)


async def record_failure(config: Config, cause: str) -> None:
    await _note(config, PassEntry(finished=datetime.now(UTC), error=as_text(cause)), None)


async def _note(config: Config, entry: PassEntry, store: Store | None) -> None:
    try:
        book = await PassHistory.of(config)
        last = book.passes[-1] if book.passes else None
        if last and last.is_quiet and entry.is_quiet and last.error == entry.error:
            entry.times += book.passes.pop().times
        book.passes = [*book.passes, entry][-_PASSES:]
        if entry.error:
            book.failures += 1
        elif not book.usage or book.usage[-1].at.date() != entry.finished.date():
            book.usage = [*book.usage, Usage.now(config, await store.size() if store else None)][
                -_DAYS:
            ]
        await book.write(history_path(config), mode=0o600)
    except OSError as error:  # A full or missing disk is the pass's to report.
        log.debug("Cannot write the list of passes", cause=error.strerror)
