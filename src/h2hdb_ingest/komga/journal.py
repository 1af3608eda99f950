"""The projection journal: which paths in Komga's folder are ours, even after a crash."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.model import Signature
from h2hdb_ingest.runtime.sqlite import Row
from h2hdb_ingest.store.artifacts import Store, holds_artifact

type Copy = tuple[str, str, Signature]


def signature_of(path: Path) -> Signature:
    return Signature.of(os.lstat(path)).narrowed()


async def require_not_older(store: Store, revision: int) -> None:
    newest = await store.state.value(
        """SELECT max(coalesce(current_revision, 0), coalesce(pending_revision, 0))
        FROM projection_revision"""
    )
    if revision < newest:
        raise RefusedError(
            f"{store.library} shows revision {newest}, but the catalog is at revision {revision}",
            "Check that the catalog belongs with this store; after restoring an older catalog, "
            "see docs/recovery.md.",
        )


async def is_settled(store: Store, revision: int) -> bool:
    """Has the projection of `revision` run to its end?"""
    query = "SELECT current_revision IS ? AND pending_revision IS NULL FROM projection_revision"
    return bool(await store.state.value(query, revision))


@asynccontextmanager
async def journal(store: Store, revision: int) -> AsyncIterator[None]:
    """Record all of `temp.wanted` as our intent, and settle it if the block completes."""
    state = store.state
    async with state.transaction():
        await state.run(
            """INSERT INTO artifacts SELECT artifact_name, gid, 1 FROM wanted WHERE true
            ON CONFLICT DO UPDATE SET published = 1 WHERE NOT published"""
        )
        await state.run("DELETE FROM pending_projection")
        await state.run(
            "INSERT INTO pending_projection SELECT path_name, artifact_name FROM wanted"
        )
        await state.run("UPDATE projection_revision SET pending_revision = ?", revision)
    yield
    async with state.transaction():
        await state.run("DELETE FROM pending_projection")
        await state.run(
            "UPDATE projection_revision SET current_revision = ?, pending_revision = NULL", revision
        )


async def record_copies(store: Store, copies: Sequence[Copy]) -> None:
    async with store.state.transaction():
        await store.state.run_many(
            "INSERT OR REPLACE INTO current_projection VALUES (?, ?, ?, ?, ?, ?, ?)",
            [(path, artifact, *signature) for path, artifact, signature in copies],
        )


async def claim_interrupted_copies(store: Store) -> None:
    """Own the pending paths that hold exactly their artifact. Anything else is not ours."""

    def finished(rows: list[Row]) -> list[Copy]:
        return [
            (path, artifact, signature_of(store.library / path))
            for path, artifact in rows
            if holds_artifact(store.library / path, artifact)
            and not _is_link_to(store.library / path, store.root / artifact)
        ]

    async for rows in store.state.pages(
        """SELECT path_name, artifact_name FROM pending_projection
        WHERE path_name NOT IN (SELECT path_name FROM current_projection)
        AND path_name > ? ORDER BY path_name"""
    ):
        await record_copies(store, await to_thread.run_sync(finished, rows))


def _is_link_to(copy: Path, artifact: Path) -> bool:
    return artifact.exists() and copy.samefile(artifact)
