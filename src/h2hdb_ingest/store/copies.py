"""The state's record of Komga's folder: current, pending and missing copies, and folder names."""

import itertools
import os
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from h2hdb_ingest.model import Placement, Signature
from h2hdb_ingest.policy.names import artifact_gid, collision_key
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_UNWANTED = "FROM current_projection WHERE +path_name NOT IN (SELECT path_name FROM wanted)"
_OF_GIDS = "AND artifact_name IN (SELECT name FROM artifacts WHERE gid IN intended_gids)"
_MISSING_COPIES = "h2hdb_ingest_strays_v1"
MISSING_COPIES_TABLE = f"""CREATE TABLE IF NOT EXISTS {_MISSING_COPIES} (
    path_name TEXT, artifact_name TEXT, modified_ns INTEGER, UNIQUE (path_name, modified_ns)
)"""
_RESTORED_FOLDERS = "h2hdb_ingest_folders_v1"
RESTORED_FOLDERS_TABLE = (
    f"CREATE TABLE IF NOT EXISTS {_RESTORED_FOLDERS} (path_name TEXT PRIMARY KEY)"
)


class Copy(NamedTuple):
    path: str
    artifact: str
    signature: Signature


@dataclass(frozen=True)
class Copies:
    _state: Database

    async def count(self) -> int:
        return int(await self._state.value("SELECT count(*) FROM current_projection"))

    def batches(self) -> AsyncIterator[list[Placement]]:
        return _placements(self._state, "FROM current_projection WHERE true")

    async def at(self, paths: Iterable[str]) -> list[Copy]:
        query = f"SELECT * FROM current_projection WHERE path_name IN {LISTED}"
        rows = await self._state.run(query, listed(paths))
        return [Copy(path, artifact, Signature(*stat)) for path, artifact, *stat in rows]

    async def folders(self) -> list[str]:
        """Return the folders that hold copies, each with a slash at its end."""
        folders = {os.path.dirname(copy.path) async for batch in self.batches() for copy in batch}
        return [f"{folder}/" for folder in sorted(folders) if folder]

    async def remember_folders(self, folders: Iterable[str]) -> None:
        """Have new folders spelled like these, which come from a backup."""
        query = f"INSERT OR IGNORE INTO {_RESTORED_FOLDERS} SELECT * FROM {LISTED}"
        await self._state.run(query, listed(folders))

    async def gids(self) -> list[int]:
        return await self._state.column(
            "SELECT gid FROM current_projection JOIN artifacts ON name = artifact_name WHERE gid"
        )

    async def untracked_among(self, paths: Iterable[str]) -> list[str]:
        return await self._state.column(
            f"""SELECT value FROM {LISTED}
            WHERE value NOT IN (SELECT path_name FROM current_projection)
            AND value NOT IN (SELECT path_name FROM pending_projection)""",
            listed(paths),
        )

    async def paths_of(self, artifact: str) -> list[str]:
        query = "SELECT path_name FROM current_projection WHERE artifact_name = ?"
        return await self._state.column(query, artifact)

    async def artifacts_of(self, gid: int | None) -> list[str]:
        return await self._state.column(
            """SELECT name FROM artifacts WHERE gid = ?
            AND EXISTS (SELECT 1 FROM current_projection WHERE artifact_name = name)""",
            gid,
        )

    async def record(self, copies: Sequence[Copy]) -> None:
        if not copies:
            return
        async with self._state.transaction():
            await self._state.run_many(
                "INSERT OR IGNORE INTO artifacts (name, gid) VALUES (?, ?)",
                [(copy.artifact, artifact_gid(copy.artifact)) for copy in copies],
            )
            await self._state.run_many(
                "INSERT OR REPLACE INTO current_projection VALUES (?, ?, ?, ?, ?, ?, ?)",
                [(path, artifact, *signature) for path, artifact, signature in copies],
            )

    async def forget(self, paths: Iterable[str]) -> None:
        query = f"DELETE FROM current_projection WHERE path_name IN {LISTED}"
        await self._state.run(query, listed(paths))

    def interrupted(self) -> AsyncIterator[list[Placement]]:
        """Yield the copies that an interrupted projection planned but did not record as made."""
        return _placements(
            self._state,
            """FROM pending_projection
            WHERE path_name NOT IN (SELECT path_name FROM current_projection)""",
        )

    async def is_still_wanted(self, copy: Placement) -> bool:
        """True unless a publisher is replacing or removing this copy, or has done so."""
        return bool(
            await self._state.value(
                """SELECT 1 FROM current_projection, projection_revision
                WHERE path_name = ?1 AND artifact_name = ?2 AND (pending_revision IS NULL
                    OR (?1, ?2) IN (SELECT path_name, artifact_name FROM pending_projection))""",
                *copy,
            )
        )

    async def newest_revision(self) -> int:
        return int(
            await self._state.value(
                """SELECT max(coalesce(current_revision, 0), coalesce(pending_revision, 0))
                FROM projection_revision"""
            )
        )

    async def forget_revision(self) -> None:
        """Allow any revision to be projected next, since another catalog has its own numbering."""
        await self._state.run(
            "UPDATE projection_revision SET current_revision = NULL, pending_revision = NULL"
        )

    async def is_projected(self, revision: int) -> bool:
        """True if the projection of `revision` has finished."""
        query = "SELECT current_revision IS ? AND pending_revision IS NULL FROM projection_revision"
        return bool(await self._state.value(query, revision))

    async def new_intent(self, gids: Collection[int] | None = None) -> Intent:
        """Start an empty intent, replacing any earlier one. It is durable only after `write`.

        With `gids`, it leaves the copies of all other gids alone.
        """
        await self._state.run_script(
            """DROP TABLE IF EXISTS temp.wanted;
            CREATE TEMP TABLE wanted (
                path_name TEXT PRIMARY KEY, artifact_name TEXT, gid INTEGER, stale INTEGER
            ) WITHOUT ROWID;
            DROP TABLE IF EXISTS temp.intended_gids;
            CREATE TEMP TABLE intended_gids (gid INTEGER PRIMARY KEY)"""
        )
        await self._state.run(
            f"INSERT INTO intended_gids SELECT * FROM {LISTED}", listed(gids or ())
        )
        return Intent(self._state, _UNWANTED if gids is None else f"{_UNWANTED} {_OF_GIDS}")


@dataclass(frozen=True)
class Intent:
    """Every copy that Komga's folder should hold once the projection has finished."""

    _state: Database
    _unwanted: str

    async def add(self, wanted: Iterable[Placement], intact: set[Placement]) -> None:
        await self._state.run_many(
            "INSERT INTO wanted VALUES (?, ?, ?, ?)",
            [(*book, artifact_gid(book.artifact), book not in intact) for book in wanted],
        )

    async def count_changes(self) -> int:
        query = f"SELECT (SELECT count(*) FROM wanted WHERE stale) + count(*) {self._unwanted}"
        return int(await self._state.value(query))

    async def to_move(self) -> AsyncIterator[list[tuple[str, Placement]]]:
        """Yield (old path, new placement) for each gid whose copy can be moved to a new path."""
        async for rows in self._state.batches(
            """SELECT wanted.path_name, wanted.artifact_name, min(old.path_name)
            FROM wanted CROSS JOIN artifacts USING (gid)
            CROSS JOIN current_projection AS old ON old.artifact_name = name
            WHERE stale AND old.path_name NOT IN (SELECT path_name FROM wanted)
            AND wanted.path_name NOT IN (SELECT path_name FROM current_projection)
            AND wanted.path_name > ? GROUP BY wanted.path_name ORDER BY wanted.path_name"""
        ):
            yield [(old, Placement(path, artifact)) for path, artifact, old in rows]

    async def mark_placed(self, paths: Iterable[str]) -> None:
        await self._state.run(
            f"UPDATE wanted SET stale = 0 WHERE path_name IN {LISTED}", listed(paths)
        )

    def to_place(self) -> AsyncIterator[list[Placement]]:
        return _placements(self._state, "FROM wanted WHERE stale")

    def to_remove(self) -> AsyncIterator[list[Placement]]:
        """Yield the unwanted copies, except those whose gid has yet to be placed at a new path."""
        return _placements(
            self._state,
            f"""{self._unwanted} AND artifact_name NOT IN (
                SELECT name FROM wanted CROSS JOIN artifacts USING (gid) WHERE stale
                AND path_name NOT IN (SELECT path_name FROM current_projection)
            )""",
        )

    async def write(self, revision: int) -> None:
        state = self._state
        async with state.transaction():
            await state.run(
                "INSERT OR IGNORE INTO artifacts (name, gid) SELECT artifact_name, gid FROM wanted"
            )
            await state.run("DELETE FROM pending_projection")
            await state.run(
                "INSERT INTO pending_projection SELECT path_name, artifact_name FROM wanted"
            )
            await state.run("UPDATE projection_revision SET pending_revision = ?", revision)

    async def complete(self, revision: int) -> None:
        async with self._state.transaction():
            await self._state.run("DELETE FROM pending_projection")
            await self._state.run(
                "UPDATE projection_revision SET current_revision = ?, pending_revision = NULL",
                revision,
            )


async def _placements(state: Database, source: str) -> AsyncIterator[list[Placement]]:
    query = f"SELECT path_name, artifact_name {source} AND path_name > ? ORDER BY path_name"
    async for rows in state.batches(query):
        yield [Placement(*row) for row in rows]


class MissingCopy(NamedTuple):
    path: str
    artifact: str
    modified_ns: int


@dataclass(frozen=True)
class MissingCopies:
    """Copies that vanished from Komga's folder, remembered in case a lost mount returns."""

    _state: Database

    async def record(self, copies: Iterable[Copy]) -> None:
        if rows := [(path, artifact, stat.modified_ns) for path, artifact, stat in copies]:
            await self._state.run_many(
                f"INSERT OR IGNORE INTO {_MISSING_COPIES} VALUES (?, ?, ?)", rows
            )

    async def untracked(self) -> AsyncIterator[list[MissingCopy]]:
        """Yield the missing copies whose paths are no longer recorded as ours."""
        async for rows in self._state.batches(
            f"""SELECT rowid, * FROM {_MISSING_COPIES}
            WHERE path_name NOT IN (SELECT path_name FROM current_projection)
            AND rowid > ? ORDER BY rowid""",
            after=0,
        ):
            yield [MissingCopy(*row[1:]) for row in rows]


@dataclass(frozen=True)
class Spellings:
    """One spelling for folder names that would collide, such as those that differ in case."""

    _state: Database

    @classmethod
    async def of_our_copies(cls, state: Database) -> Spellings:
        """Start afresh from the folders of our copies, so that those keep their spelling."""
        await state.run_script(
            """DROP TABLE IF EXISTS temp.spellings;
            CREATE TEMP TABLE spellings (key TEXT PRIMARY KEY, name TEXT) WITHOUT ROWID"""
        )
        spellings = cls(state)
        for table in ("current_projection", "pending_projection", _RESTORED_FOLDERS):
            query = f"SELECT path_name FROM {table} WHERE path_name > ? ORDER BY path_name"
            async for rows in state.batches(query, size=2048):
                await spellings.normalize([row[0].split("/")[:-1] for row in rows])
        return spellings

    async def normalize(self, paths: Sequence[list[str]]) -> list[list[str]]:
        """Return each list of folders with every folder spelled as it was first seen."""
        keys = [list(itertools.accumulate(f"{collision_key(f)}/" for f in path)) for path in paths]
        query = f"SELECT key, name FROM spellings WHERE key IN {LISTED}"
        names = await self._state.mapping(query, listed(itertools.chain(*keys)))
        known = set(names)
        normalized = [
            [names.setdefault(key, folder) for key, folder in zip(*pair, strict=True)]
            for pair in zip(keys, paths, strict=True)
        ]
        if new := [(key, names[key]) for key in names.keys() - known]:
            await self._state.run_many("INSERT INTO spellings VALUES (?, ?)", new)
        return normalized
