"""The artifact store: immutable books, and the references that keep them."""

import hashlib
import os
import stat
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.model import Artifact
from h2hdb_ingest.policy.names import artifact_gid, artifact_sha256
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.locks import flock
from h2hdb_ingest.runtime.sqlite import LISTED, Database, Row, listed
from h2hdb_ingest.store.legacy import LEGACY_PROTECTION
from h2hdb_ingest.store.litter import ARTIFACT_PREFIX
from h2hdb_ingest.store.state import DATABASE, ensure_state, unsafe_state

LOCK = ".h2hdb-cbz-state.lock"

_PRUNABLE = """
SELECT name FROM artifacts WHERE NOT published
AND NOT EXISTS (SELECT 1 FROM protections WHERE artifact_name = name)
AND NOT EXISTS (SELECT 1 FROM current_projection WHERE artifact_name = name)
AND NOT EXISTS (SELECT 1 FROM pending_projection WHERE artifact_name = name)
AND name > ? ORDER BY name
"""


@dataclass(frozen=True)
class Store:
    """Every method that writes expects its caller to hold `lock()`."""

    root: Path
    library: Path
    state: Database

    @classmethod
    @asynccontextmanager
    async def open(cls, root: Path, library: Path) -> AsyncIterator[Store]:
        for folder in (root, library):
            await to_thread.run_sync(durable.make_folder, folder)
        async with flock(root / LOCK):
            await to_thread.run_sync(ensure_state, root, library)
        async with Database.open(root / DATABASE, unsafe_state) as state:
            await state.run_script("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
            yield cls(root, library, state)

    @classmethod
    @asynccontextmanager
    async def peek(cls, root: Path, library: Path) -> AsyncIterator[Store]:
        """For reading alone: it takes no lock, and creates nothing."""
        async with Database.open(root / DATABASE, unsafe_state, read_only=True) as state:
            yield cls(root, library, state)

    def lock(self) -> AbstractAsyncContextManager[None]:
        """The publication lock, which all publishers of one catalog share."""
        return flock(self.root / LOCK)

    async def add(self, drafts: Mapping[str, Path], protection: str) -> list[Artifact]:
        """Move flushed temporary files to their artifact names."""
        # Recorded first, so that a crash never leaves a book that the state does not know.
        await self.protect(list(drafts), protection)
        return await to_thread.run_sync(self._move_in, drafts)

    async def protect(self, names: Sequence[str], protection: str = LEGACY_PROTECTION) -> None:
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

    async def release(
        self, protection: str = LEGACY_PROTECTION, *, published: bool = False
    ) -> None:
        """Drop one holder's references. What it `published` is kept for good."""
        async with self.state.transaction():
            if published:
                await self.state.run(
                    """UPDATE artifacts SET published = 1 WHERE NOT published
                    AND name IN (SELECT artifact_name FROM protections WHERE protection_id = ?)""",
                    protection,
                )
            await self.state.run("DELETE FROM protections WHERE protection_id = ?", protection)

    async def prune(self) -> int:
        """Delete the artifacts that were never published and that nobody holds."""
        pruned = 0
        async for rows in self.state.pages(_PRUNABLE):
            names = [row["name"] for row in rows]
            await to_thread.run_sync(durable.remove_files, self.root, names)
            await self.state.run(f"DELETE FROM artifacts WHERE name IN {LISTED}", listed(names))
            pruned += len(names)
        return pruned

    def published(self) -> AsyncIterator[list[Row]]:
        """Every artifact that a revision names, and whether Komga shows it now."""
        return self.state.pages(
            """SELECT name, name IN (SELECT artifact_name FROM current_projection) FROM artifacts
            WHERE published AND name > ? ORDER BY name"""
        )

    async def names_by_gid(self, gids: Sequence[int]) -> dict[int, list[str]]:
        names: dict[int, list[str]] = {}
        query = f"SELECT gid, name FROM artifacts WHERE gid IN {LISTED} ORDER BY gid, name"
        for gid, name in await self.state.run(query, listed(gids)):
            names.setdefault(gid, []).append(name)
        return names

    async def restore_from_library(self, name: str) -> bool:
        """Put a damaged artifact back from its Komga copy, if that has the exact bytes."""
        query = "SELECT path_name FROM current_projection WHERE artifact_name = ?"
        for copy in await self.state.column(query, name):
            if await to_thread.run_sync(holds_artifact, self.library / copy, name):
                draft = await to_thread.run_sync(
                    durable.copy_aside, self.library / copy, self.root, ARTIFACT_PREFIX
                )
                await self.restore(name, draft)
                return True
        return False

    async def restore(self, name: str, draft: Path) -> None:
        """Replace a damaged artifact with a flushed file that has its exact bytes."""
        await to_thread.run_sync(self._move_in, {name: draft})

    def _move_in(self, drafts: Mapping[str, Path]) -> list[Artifact]:
        for name, draft in drafts.items():
            if holds_artifact(self.root / name, name):
                draft.unlink(missing_ok=True)  # A published file is not replaced by its twin.
            else:
                make_real_folder((self.root / name).parent)
                durable.rename(draft, self.root / name)
        durable.sync_folders({(self.root / name).parent for name in drafts})
        return [_artifact(name, os.lstat(self.root / name)) for name in drafts]


def make_real_folder(folder: Path) -> None:
    if os.path.realpath(folder) != str(folder):
        raise unsafe_state(f"{folder} is a symbolic link, which could lead out of its root")
    durable.make_folder(folder)


def regular_file(path: str | Path) -> os.stat_result | None:
    try:
        status = os.lstat(path)
    except FileNotFoundError, NotADirectoryError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def describe(root: Path, name: str) -> Artifact | None:
    status = regular_file(f"{root}/{name}")
    return status and _artifact(name, status)


def _artifact(name: str, status: os.stat_result) -> Artifact:
    return Artifact(name, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))


def holds_artifact(path: Path, name: str) -> bool:
    """Is `path` a regular file with exactly the bytes that the artifact's name promises?"""
    with suppress(OSError):  # A bad sector is one book's damage, and must stop no other.
        if regular_file(path):
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == artifact_sha256(name)
    return False
