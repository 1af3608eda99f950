"""An open index, with access to each of its parts."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path

import anyio

from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index.absences import Absences
from h2hdb_ingest.index.affected import Affected
from h2hdb_ingest.index.books import Books
from h2hdb_ingest.index.database import (
    MetaKey,
    get_meta,
    open_database,
    require_current_schema,
    set_meta,
    version_of,
)
from h2hdb_ingest.index.galleries import Galleries
from h2hdb_ingest.index.integrity import require_intact, save_checksum
from h2hdb_ingest.index.local_ids import LocalIds
from h2hdb_ingest.index.migration import migrate
from h2hdb_ingest.index.pages import Pages
from h2hdb_ingest.index.scan import Retries, ScanRecorder
from h2hdb_ingest.index.snapshot import IndexedSnapshot
from h2hdb_ingest.index.sources import IndexedHashes
from h2hdb_ingest.runtime.sqlite import Database
from h2hdb_ingest.store.local_ids import local_ids_path, open_local_ids
from h2hdb_ingest.store.state_file import StateFile


class Index:
    def __init__(self, database: Database, ids_path: Path) -> None:
        self.database = database
        self.local_ids = partial(LocalIds.attach, database, ids_path)
        # A pass writes through these.
        self.scan = ScanRecorder(database)
        self.retries = Retries(database)
        self.affected = Affected(database)
        self.absences = Absences(database)
        self.hashes = IndexedHashes(database)
        self.books = Books(database)
        # These only read.
        self.accepted = IndexedSnapshot(database, "accepted")
        self.published = IndexedSnapshot(database, "published")
        self.galleries = Galleries(database)
        self.pages = Pages(database)

    @classmethod
    @asynccontextmanager
    async def open(cls, config: Config) -> AsyncIterator[Index]:
        """Check the index and open it for writing. It is created or migrated if need be."""
        await require_intact(config.index_path)
        async with cls.open_unchecked(config) as index:
            yield index
        await save_checksum(config.index_path)

    @classmethod
    def open_unchecked(cls, config: Config) -> AbstractAsyncContextManager[Index]:
        """Open it for writing. No checksum is saved, since that would hide earlier damage."""
        return cls._open_file(config, config.index_path, local_ids_path(config))

    @classmethod
    @asynccontextmanager
    async def open_copy(cls, config: Config, *, empty: bool = False) -> AsyncIterator[Index]:
        """Open a temporary copy, with one of the local IDs. The copies take all writes."""
        with tempfile.TemporaryDirectory(prefix="h2hdb-ingest-") as folder:
            copy, ids = Path(folder, "index.sqlite3"), Path(folder, "ids.sqlite3")
            if not empty and await anyio.Path(config.index_path).exists():
                async with open_database(config.index_path, read_only=True) as original:
                    await original.copy_to(copy)
            if await anyio.Path(local_ids_path(config)).exists():
                async with open_local_ids(local_ids_path(config)) as original:
                    await original.copy_to(ids)
            async with cls._open_file(config, copy, ids) as index:
                yield index

    @classmethod
    @asynccontextmanager
    async def _open_file(cls, config: Config, path: Path, ids: Path) -> AsyncIterator[Index]:
        async with open_database(path) as database:
            if await version_of(database) == 1:
                await migrate(database, config.deduplication)
            await require_current_schema(database)
            yield cls(database, ids)

    @classmethod
    @asynccontextmanager
    async def open_read_only(cls, config: Config) -> AsyncIterator[Index]:
        if not await anyio.Path(config.index_path).exists():
            raise IngestError(
                f"There is no index at {config.index_path} yet",
                "The first pass makes it: run `h2hdb-ingest --once`.",
            )
        async with open_database(config.index_path, read_only=True) as database:
            if await version_of(database) != 1:
                await require_current_schema(database)
                yield cls(database, local_ids_path(config))
                return
        # Only a pass migrates the file itself, since an older release may still be using it.
        async with cls.open_copy(config) as index:
            yield index

    @classmethod
    @asynccontextmanager
    async def read_transaction(cls, config: Config) -> AsyncIterator[Index]:
        """Read one consistent state. A pass's next write waits for this, so keep it short."""
        async with cls.open_read_only(config) as index:
            await index.database.run("BEGIN")
            yield index

    async def get(self, key: MetaKey) -> str | None:
        return await get_meta(self.database, key)

    async def set(self, key: MetaKey, value: str | None) -> None:
        await set_meta(self.database, key, value)

    async def read_state_file(self, config: Config) -> StateFile:
        """Read the state file, together with what an older release kept in the index instead."""
        state = await StateFile.read(config.state_path)
        if migrated := await self.get("migrated state"):
            state.merge(StateFile.model_validate_json(migrated))
        state.had_overrides = state.had_overrides or bool(await self.galleries.applied_overrides())
        return state
