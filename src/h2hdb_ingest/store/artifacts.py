"""The artifact store: immutable books, and the protections that keep them from being pruned."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import override

from anyio import to_thread
from pydantic import BaseModel

from h2hdb_ingest.config import Config
from h2hdb_ingest.model import Artifact, BookRecord, Placement
from h2hdb_ingest.policy.names import artifact_gid
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.locks import flock
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.ownership import create_owned
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed
from h2hdb_ingest.store.copies import (
    MISSING_COPIES_TABLE,
    RESTORED_FOLDERS_TABLE,
    Copies,
    MissingCopies,
    Spellings,
)
from h2hdb_ingest.store.files import (
    ARTIFACT_PREFIX,
    as_artifact,
    holds_artifact,
    make_real_folder,
    regular_file,
    remove_stale_temporary_files,
)
from h2hdb_ingest.store.history import HISTORY_TABLE, UNUSED, History
from h2hdb_ingest.store.records import RECORDS_TABLE, BookRecords
from h2hdb_ingest.store.state import (
    DATABASE,
    MARKER,
    create_state,
    ensure_state,
    is_too_full,
    unsafe_state,
    validate_state,
)

LOCK = ".h2hdb-cbz-state.lock"
_PRUNED = ".pruned"

# Our additions to the shared state. Other programs ignore tables that they do not know.
ADDED_TABLES = f"{HISTORY_TABLE}; {MISSING_COPIES_TABLE}; {RECORDS_TABLE}; {RESTORED_FOLDERS_TABLE}"
# A book may reach Komga's folder before the catalog.
_IS_PUBLISHED = "(published OR name IN (SELECT artifact_name FROM current_projection))"
_PRUNABLE = f"SELECT name FROM artifacts WHERE NOT published AND {UNUSED} AND name > ? ORDER BY 1"


class BookTotals(BaseModel):
    books: int = 0
    bytes: int = 0

    def __add__(self, other: BookTotals) -> BookTotals:
        return BookTotals(books=self.books + other.books, bytes=self.bytes + other.bytes)

    def __sub__(self, other: BookTotals) -> BookTotals:
        return self + BookTotals(books=-other.books, bytes=-other.bytes)


class StoreSize(BaseModel):
    current: BookTotals = BookTotals()
    historical: BookTotals = BookTotals()


@dataclass(frozen=True)
class Store:
    """The books on disk and their state database. Hold `lock()` to call any method that writes."""

    root: Path
    library: Path
    state: Database

    @classmethod
    @asynccontextmanager
    async def open(cls, root: Path, library: Path) -> AsyncIterator[Store]:
        await to_thread.run_sync(durable.make_folder, root)
        with suppress(OSError):  # The first copy reports it; publishing can go on.
            await to_thread.run_sync(durable.make_folder, library)
        async with flock(root / LOCK):
            await to_thread.run_sync(ensure_state, root, library)
        async with cls.open_unchecked(root, library) as store:
            yield store

    @classmethod
    @asynccontextmanager
    async def open_unchecked(cls, root: Path, library: Path) -> AsyncIterator[Store]:
        """Open a store whose state is known not to have changed since `open` validated it."""
        async with Database.open(root / DATABASE, unsafe_state) as state:
            await state.run_script("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
            await state.run_script(ADDED_TABLES)
            yield cls(root, library, state)

    @classmethod
    @asynccontextmanager
    async def open_read_only(cls, root: Path, library: Path) -> AsyncIterator[Store]:
        """Open the store without taking its lock or creating anything."""
        async with Database.open(root / DATABASE, unsafe_state, read_only=True) as state:
            yield cls(root, library, state)

    @property
    def copies(self) -> Copies:
        return Copies(self.state)

    @property
    def history(self) -> History:
        return History(self.state)

    @property
    def missing_copies(self) -> MissingCopies:
        return MissingCopies(self.state)

    @property
    def records(self) -> BookRecords:
        return BookRecords(self.state)

    async def spellings(self) -> Spellings:
        return await Spellings.of_our_copies(self.state)

    def lock(self) -> AbstractAsyncContextManager[None]:
        """Return the publication lock, which all publishers of one catalog share."""
        return flock(self.root / LOCK)

    async def add(
        self,
        temporary_files: Mapping[str, Path],
        protection: str,
        records: Mapping[str, BookRecord],
    ) -> list[Artifact]:
        """Protect these artifacts, and rename their flushed temporary files into place."""
        # Recorded first, so that a crash never leaves a book that the state does not know.
        async with self.state.transaction():
            await self.protect(list(temporary_files), protection)
            await self.records.add(records)
        return await to_thread.run_sync(self._rename_into_place, temporary_files)

    async def protect(self, names: Sequence[str], protection: str) -> None:
        if not names:
            return
        async with self.state.transaction():
            await self.state.run_many(
                "INSERT OR IGNORE INTO artifacts (name, gid) VALUES (?, ?)",
                [(name, artifact_gid(name)) for name in names],
            )
            await self.state.run(
                f"INSERT OR IGNORE INTO protections SELECT ?, value FROM {LISTED}",
                protection,
                listed(names),
            )

    async def release(self, protection: str, *, published: bool = False) -> None:
        """Drop a protection. If `published`, first mark its artifacts as published."""
        async with self.state.transaction():
            if published:
                await self.state.run(
                    """UPDATE artifacts SET published = 1 WHERE NOT published
                    AND name IN (SELECT artifact_name FROM protections WHERE protection_id = ?)""",
                    protection,
                )
            await self.state.run("DELETE FROM protections WHERE protection_id = ?", protection)

    async def keep_as_history(self, names: Sequence[str]) -> None:
        """Keep these artifacts for as long as published ones, though no revision names them."""
        query = f"UPDATE artifacts SET published = 1 WHERE name IN {LISTED}"
        await self.state.run(query, listed(names))

    async def prune(self) -> BookTotals:
        """Delete the artifacts that are neither published nor in use, and return their totals."""
        freed = BookTotals()
        async for rows in self.state.batches(_PRUNABLE):
            names = [row["name"] for row in rows]
            freed += await to_thread.run_sync(self.measure, names)
            undeleted = await to_thread.run_sync(self._remove, names)
            freed -= await to_thread.run_sync(self.measure, undeleted)
            gone = set(names) - undeleted
            async with self.state.transaction():
                await self.state.run(f"DELETE FROM artifacts WHERE name IN {LISTED}", listed(gone))
                await self.records.delete(gone)
        return freed

    async def prune_history(self, days: float) -> BookTotals:
        """Delete the books that have not been current for `days`, and return their totals."""
        async for names in self.history.older_than(days):
            # Unpublish before deleting, so that a kill cannot leave a published book missing.
            await self.history.unpublish(names)
        return await self.prune()

    async def make_room(self, current: AsyncIterable[Iterable[str]], days: float) -> BookTotals:
        """Delete just enough of what `prune_history` would for the state to be written again.

        Each leaves an empty marker, which needs no free block, until `prune_history` follows. So
        after a kill in between, it does not count as lost.
        """
        freed = BookTotals()
        async for name in self.history.due(current, days):
            if not is_too_full(self.root):
                break
            size = await to_thread.run_sync(self.measure, [name])
            if size.books and await to_thread.run_sync(self._replace_with_marker, name):
                freed += size
        return freed

    async def is_published(self, name: str) -> bool:
        if self.present([name, name + _PRUNED]) == [name + _PRUNED]:
            return False
        return bool(
            await self.state.value(f"SELECT {_IS_PUBLISHED} FROM artifacts WHERE name = ?", name)
        )

    def file_of(self, name: str) -> Path:
        return self.root / name

    def shares_blocks(self) -> bool:
        """True if Komga's copies are reflinks, which take no space. Does blocking I/O."""
        return durable.can_reflink(self.root / MARKER, self.library)

    def free_bytes(self) -> int:
        return shutil.disk_usage(durable.nearest_folder(self.root)).free

    def present(self, names: Iterable[str]) -> list[str]:
        """Return the names that have a regular file in the store. Does blocking I/O."""
        return [name for name in names if regular_file(self.file_of(name))]

    def measure(self, names: Iterable[str]) -> BookTotals:
        """Return the count and total size of these books on disk. Does blocking I/O."""
        sizes = [status.st_size for name in names if (status := regular_file(self.file_of(name)))]
        return BookTotals(books=len(sizes), bytes=sum(sizes))

    async def size(self) -> StoreSize:
        size = StoreSize()
        async for names in self.published():
            historical = await self.history.among(names)
            size.current += await to_thread.run_sync(self.measure, {*names} - historical)
            size.historical += await to_thread.run_sync(self.measure, historical)
        return size

    async def remove_stale_temporary_files(self, age_seconds: float) -> int:
        return await to_thread.run_sync(
            remove_stale_temporary_files, self.root, self.library, age_seconds
        )

    async def count_published(self, after: str = "") -> int:
        query = f"SELECT count(*) FROM artifacts WHERE {_IS_PUBLISHED} AND name > ?"
        return int(await self.state.value(query, after))

    async def published(self, after: str = "") -> AsyncIterator[list[str]]:
        """Yield the names of all published artifacts, in batches."""
        query = f"SELECT name FROM artifacts WHERE {_IS_PUBLISHED} AND name > ? ORDER BY name"
        async for rows in self.state.batches(query, after=after):
            yield [row["name"] for row in rows]

    async def names_by_gid(self, gids: Sequence[int]) -> dict[int, list[str]]:
        names: dict[int, list[str]] = {}
        query = f"SELECT gid, name FROM artifacts WHERE gid IN {LISTED} ORDER BY gid, name"
        for gid, name in await self.state.run(query, listed(gids)):
            names.setdefault(gid, []).append(name)
        return names

    async def restore_from_library(self, name: str) -> bool:
        """Restore a damaged artifact from an intact Komga copy. True if there was one."""
        for path in await self.copies.paths_of(name):
            if await to_thread.run_sync(holds_artifact, self.library / path, name):
                await self._restore_from_copy(self.library / path, name)
                return True
        return False

    async def restore_if_damaged(self, copy: Placement) -> None:
        """Restore a copy's book in the store if it is damaged. Call before removing the copy."""
        if (
            await self.is_published(copy.artifact)
            and not await to_thread.run_sync(
                holds_artifact, self.root / copy.artifact, copy.artifact
            )
            and await self.restore_from_library(copy.artifact)
        ):
            log.warning("Restored a book from its Komga copy", path=self.root / copy.artifact)

    async def restore(self, name: str, temporary_file: Path) -> None:
        """Replace a damaged artifact with a flushed file that has its exact bytes."""
        await to_thread.run_sync(self._rename_into_place, {name: temporary_file})

    async def _restore_from_copy(self, copy: Path, name: str) -> None:
        temporary_file = await to_thread.run_sync(
            durable.copy_to_temporary, copy, self.root, ARTIFACT_PREFIX
        )
        await self.restore(name, temporary_file)

    def _remove(self, names: list[str]) -> set[str]:
        """Delete these books' files, and return the names that could not be deleted."""
        # A link or a folder that has taken a book's place is not ours.
        gone_or_ours = [n for n in names if self.present([n]) or not os.path.lexists(self.root / n)]
        markers = self.present(name + _PRUNED for name in names)
        failures = durable.remove_files(self.root, gone_or_ours + markers)
        for name, error in failures.items():
            log.warning("Cannot delete a book", path=self.root / name, cause=error.strerror)
        return set(failures)

    def _replace_with_marker(self, name: str) -> bool:
        with suppress(OSError):  # Without a free inode, making room matters more.
            create_owned(self.root / (name + _PRUNED))
        return not durable.remove_files(self.root, [name])

    def _rename_into_place(self, temporary_files: Mapping[str, Path]) -> list[Artifact]:
        for name, temporary_file in temporary_files.items():
            if holds_artifact(self.root / name, name):  # Keep the identical file.
                temporary_file.unlink(missing_ok=True)
            else:
                make_real_folder((self.root / name).parent)
                durable.rename(temporary_file, self.root / name)
                (self.root / (name + _PRUNED)).unlink(missing_ok=True)
        durable.sync_folders({(self.root / name).parent for name in temporary_files})
        return [as_artifact(name, os.lstat(self.root / name)) for name in temporary_files]


@dataclass(frozen=True)
class _DryRunStore(Store):
    _restored: dict[str, Path] = field(default_factory=dict)

    @override
    def file_of(self, name: str) -> Path:
        return self._restored.get(name, self.root / name)

    @override
    def lock(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    @override
    async def remove_stale_temporary_files(self, age_seconds: float) -> int:
        return 0

    @override
    async def _restore_from_copy(self, copy: Path, name: str) -> None:
        self._restored[name] = copy

    @override
    def _remove(self, names: list[str]) -> set[str]:
        return set()


def read_store(config: Config) -> AbstractAsyncContextManager[Store | None]:
    """Open the store read-only, or give None if there is none yet."""
    root, library = config.paths.artifact_store_path, config.paths.cbz_path
    if root and library and (root / DATABASE).exists():
        return Store.open_read_only(root, library)
    return nullcontext()


@asynccontextmanager
async def dry_run_store(root: Path, library: Path) -> AsyncIterator[Store]:
    """Open the store with a temporary copy of its state. No file in it is changed."""
    with tempfile.TemporaryDirectory(prefix="h2hdb-ingest-") as scratch:
        copy = Path(scratch, DATABASE)
        if await to_thread.run_sync(validate_state, root, library):
            async with Store.open_read_only(root, library) as real:
                await real.state.copy_to(copy)
        else:
            await to_thread.run_sync(create_state, root, library, copy.parent)
        async with Database.open(copy, unsafe_state) as state:
            await state.run_script(ADDED_TABLES)
            yield _DryRunStore(root, library, state)
