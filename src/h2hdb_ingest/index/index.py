"""An open index, and the way to each of its parts."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.errors import IndexDamagedError, IngestError
from h2hdb_ingest.index.accounts import Accounts
from h2hdb_ingest.index.books import Books
from h2hdb_ingest.index.choices import Choices
from h2hdb_ingest.index.database import open_database
from h2hdb_ingest.index.delays import Delays
from h2hdb_ingest.index.directory import Directory
from h2hdb_ingest.index.downloads import CausedDownloads
from h2hdb_ingest.index.findings import Findings
from h2hdb_ingest.index.hashes import IndexedHashes
from h2hdb_ingest.index.notes import Notes
from h2hdb_ingest.index.orders import Order, order_behind
from h2hdb_ingest.index.pages import Pages
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.index.reseed import follow_catalog
from h2hdb_ingest.index.snapshot import IndexedSnapshot
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.sqlite import Database


class Index:
    def __init__(self, database: Database) -> None:
        self.published = IndexedSnapshot(database, "published")
        self.accounts = Accounts(database)
        self.choices = Choices(database)
        self.directory = Directory(database)
        self.pages = Pages(database)
        self.books = Books(database)
        self.caused_downloads = CausedDownloads(database)
        self.delays = Delays(database)
        self.hashes = IndexedHashes(database)
        self.notes = Notes(database)
        self._database = database

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator[Index]:
        async with open_database(path) as database:
            yield cls(database)

    @classmethod
    @asynccontextmanager
    async def open_read_only(cls, path: Path) -> AsyncIterator[Index]:
        """For reading alone."""
        if not await anyio.Path(path).exists():
            raise IngestError(
                f"There is no index at {path} yet",
                "The first pass makes it: run `h2hdb-ingest --config FILE --once`.",
            )
        async with open_database(path, read_only=True) as database:
            yield cls(database)

    @classmethod
    @asynccontextmanager
    async def read_transaction(cls, path: Path) -> AsyncIterator[Index]:
        """As `peek`, but all answers are of one moment. A pass waits, so keep it short."""
        async with cls.open_read_only(path) as index:
            await index._database.run("BEGIN")
            yield index

    @classmethod
    @asynccontextmanager
    async def rehearse(cls, path: Path, scratch: Path) -> AsyncIterator[Index]:
        """A copy in `scratch` that takes all writes."""
        copy = scratch / "index.sqlite3"
        if await anyio.Path(path).exists():
            with suppress(IndexDamagedError):  # A real pass would start afresh too.
                async with open_database(path, read_only=True) as original:
                    await original.copy_to(copy)
        async with cls.open(copy) as index:
            yield index

    async def follow(self, catalog: Catalog, progress: Progress) -> None:
        """Make `published` mirror the active build, reading no source file and no book."""
        await follow_catalog(self._database, catalog, progress)

    async def order_behind(self, artifact: str) -> Order | None:
        """What the published book `artifact` was built from."""
        return await order_behind(self._database, artifact)

    async def published_plan(self, settings: Deduplication, overrides: Overrides) -> Plan:
        """What is published, with its spam, ready to be staged into another catalog."""
        await self.notes.remember("plan stands", None)
        plan = await Plan.as_published(self._database)
        await plan.find_spam(settings, overrides)
        return plan

    async def begin_scan(self, scope: str) -> Findings:
        """Its findings take the place of an earlier scan's."""
        return await Findings.begin(self._database, scope)
