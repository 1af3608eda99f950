"""Which files in Komga's folder are ours, even after a crash, and which of them must change."""

import os
from collections.abc import AsyncIterable, Collection, Iterable, Sequence
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.model import Placement, Signature
from h2hdb_ingest.policy.names import artifact_gid, artifact_sha256
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.copies import Copy, Intent, MissingCopy
from h2hdb_ingest.store.files import (
    has_symlink,
    holds_artifact,
    regular_file,
    sha256_of,
    signature_at,
)


def signature_of(path: Path) -> Signature:
    return Signature.of(os.lstat(path)).narrowed()


async def require_not_older(store: Store, revision: int) -> None:
    if revision < (newest := await store.copies.newest_revision()):
        raise RefusedError(
            f"{store.library} shows revision {newest}, but the catalog is at revision {revision}",
            "Check that the catalog belongs with this store. If you restored or replaced it, run "
            "`h2hdb-ingest --once --accept-catalog`; see docs/recovery.md.",
        )


async def claim_our_copies(store: Store) -> None:
    """Record as ours the exact copies that a kill or a lost mount left unrecorded."""
    async for pending in store.copies.interrupted():
        candidates = list(pending)
        for path, artifact in await to_thread.run_sync(_existing, store, pending):
            # An interrupted move leaves the gid's older book at the new path.
            older = await store.copies.artifacts_of(artifact_gid(artifact))
            candidates += [Placement(path, name) for name in older if name != artifact]
        await claim_exact_copies(store, candidates)
    async for missing_copies in store.missing_copies.untracked():
        reappeared = await to_thread.run_sync(_reappeared, store, missing_copies)
        await claim_exact_copies(store, reappeared)


async def claim_exact_copies(store: Store, candidates: list[Placement]) -> None:
    await store.copies.record(await to_thread.run_sync(_exact_copies, store, candidates))


def _existing(store: Store, books: list[Placement]) -> list[Placement]:
    return [book for book in books if regular_file(store.library / book.path)]


def _reappeared(store: Store, missing_copies: list[MissingCopy]) -> list[Placement]:
    return [
        Placement(path, artifact)
        for path, artifact, modified_ns in missing_copies
        if (status := regular_file(store.library / path)) and status.st_mtime_ns == modified_ns
    ]


def _exact_copies(store: Store, candidates: list[Placement]) -> list[Copy]:
    return [
        Copy(path, artifact, signature_of(file))
        for path, artifact in candidates
        if holds_artifact(file := store.library / path, artifact)
        and not (has_symlink(file.parent) or _is_link_to(file, store.root / artifact))
    ]


def _is_link_to(copy: Path, artifact: Path) -> bool:
    return artifact.exists() and copy.samefile(artifact)


async def free_paths(store: Store, paths: Sequence[str]) -> set[str]:
    """Return the paths where a book may be written: those that are vacant or hold our file."""
    ours = {copy.path for copy in await store.copies.at(paths)}
    return await to_thread.run_sync(
        lambda: {path for path in paths if is_free(f"{store.library}/{path}", path in ours)}
    )


def is_free(path: str, ours: bool) -> bool:
    # A folder is never ours, even where our file used to be.
    return (os.path.islink(path) or not os.path.isdir(path)) if ours else not os.path.lexists(path)


async def intact_copies(store: Store, paths: Iterable[str], *, inodes: bool) -> set[Placement]:
    """Return the unchanged copies at these paths, and record those that are missing."""

    def classify(recorded: list[Copy]) -> tuple[set[Placement], list[Copy]]:
        intact, missing = set(), []
        for copy in recorded:
            status = regular_file(f"{store.library}/{copy.path}")
            if not status or status.st_mtime_ns != copy.signature.modified_ns:
                missing.append(copy)
            elif Signature.of(status).narrowed().matches(copy.signature, inodes=inodes):
                intact.add(Placement(copy.path, copy.artifact))
        return intact, missing

    intact, missing = await to_thread.run_sync(classify, await store.copies.at(paths))
    await store.missing_copies.record(missing)
    return intact


async def changed_copies(store: Store, paths: Iterable[str]) -> set[str]:
    """Return the paths among these where someone has changed the bytes of our copy."""
    changed = set()
    for copy in await store.copies.at(paths):
        if digest := await to_thread.run_sync(_digest_if_touched, store.library, copy):
            # After a kill, it may hold another book of its gid than the recorded one.
            books = await store.names_by_gid([artifact_gid(copy.artifact) or 0])
            if digest not in {artifact_sha256(name) for names in books.values() for name in names}:
                changed.add(copy.path)
    return changed


def _digest_if_touched(library: Path, copy: Copy) -> str | None:
    signature = signature_at(path := library / copy.path)
    return sha256_of(path) if signature and signature.narrowed() != copy.signature else None


async def find_changes(
    store: Store,
    books: AsyncIterable[Collection[Placement]],
    gids: Collection[int] | None = None,
    *,
    inodes: bool,
) -> Intent:
    await claim_our_copies(store)
    intent = await store.copies.new_intent(gids)
    async for batch in books:
        await intent.add(batch, await intact_copies(store, (b.path for b in batch), inodes=inodes))
    return intent
