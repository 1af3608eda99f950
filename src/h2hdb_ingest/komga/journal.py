"""The projection journal: which paths in Komga's folder are ours, even after a crash."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.model import Placement, Signature
from h2hdb_ingest.policy.names import artifact_gid
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.copies import Copy, Intent
from h2hdb_ingest.store.files import holds_artifact, is_linked, regular_file
from h2hdb_ingest.store.strays import Stray


def signature_of(path: Path) -> Signature:
    return Signature.of(os.lstat(path)).narrowed()


async def require_not_older(store: Store, revision: int) -> None:
    if revision < (newest := await store.copies.newest_revision()):
        raise RefusedError(
            f"{store.library} shows revision {newest}, but the catalog is at revision {revision}",
            "Check that the catalog belongs with this store. If you restored or replaced it, run "
            "with --once --accept-catalog; see docs/recovery.md.",
        )


@asynccontextmanager
async def journal(intent: Intent, revision: int) -> AsyncIterator[None]:
    """Write the intent down, and settle it if the block completes."""
    await intent.write(revision)
    yield
    await intent.settle(revision)


async def claim_our_copies(store: Store) -> None:
    """Own the files that a kill or a lost mount left unrecorded. Anything else is not ours."""
    async for pending in store.copies.interrupted():
        suspects = list(pending)
        for path, artifact in await to_thread.run_sync(_existing, store, pending):
            # A move puts the gid's older book there first.
            older = await store.copies.artifacts_of(artifact_gid(artifact))
            suspects += [Placement(path, name) for name in older if name != artifact]
        await store.copies.record(await to_thread.run_sync(_exact, store, suspects))
    async for strays in store.strays.disowned():
        returned = await to_thread.run_sync(_returned, store, strays)
        await store.copies.record(await to_thread.run_sync(_exact, store, returned))


def _existing(store: Store, books: list[Placement]) -> list[Placement]:
    return [book for book in books if regular_file(store.library / book.path)]


def _returned(store: Store, strays: list[Stray]) -> list[Placement]:
    return [
        Placement(path, artifact)
        for path, artifact, modified_ns in strays
        if (status := regular_file(store.library / path)) and status.st_mtime_ns == modified_ns
    ]


def _exact(store: Store, suspects: list[Placement]) -> list[Copy]:
    return [
        Copy(path, artifact, signature_of(file))
        for path, artifact in suspects
        if holds_artifact(file := store.library / path, artifact)
        and not (is_linked(file.parent) or _is_link_to(file, store.root / artifact))
    ]


def _is_link_to(copy: Path, artifact: Path) -> bool:
    return artifact.exists() and copy.samefile(artifact)
