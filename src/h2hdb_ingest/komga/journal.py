"""The projection journal: which paths in Komga's folder are ours, even after a crash."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.model import Placement, Signature
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.copies import Copy, Intent
from h2hdb_ingest.store.files import holds_artifact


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


async def claim_interrupted_copies(store: Store) -> None:
    """Own the pending paths that hold exactly their artifact. Anything else is not ours."""

    def finished(pending: list[Placement]) -> list[Copy]:
        return [
            Copy(path, artifact, signature_of(store.library / path))
            for path, artifact in pending
            if holds_artifact(store.library / path, artifact)
            and not _is_link_to(store.library / path, store.root / artifact)
        ]

    async for pending in store.copies.interrupted():
        await store.copies.record(await to_thread.run_sync(finished, pending))


def _is_link_to(copy: Path, artifact: Path) -> bool:
    return artifact.exists() and copy.samefile(artifact)
