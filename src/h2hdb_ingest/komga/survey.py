"""Comparing Komga's folder with what it is to hold. Nothing here changes the folder."""

import os
from collections.abc import AsyncIterable, Collection, Iterable, Sequence

from anyio import to_thread

from h2hdb_ingest.komga.journal import claim_our_copies
from h2hdb_ingest.model import Placement, Signature
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.copies import Copy, Intent
from h2hdb_ingest.store.files import regular_file


async def free_paths(store: Store, paths: Sequence[str]) -> set[str]:
    """Those of `paths` where a book may go: nothing is there, or a file of ours."""
    ours = {copy.path for copy in await store.copies.at(paths)}
    return await to_thread.run_sync(
        lambda: {path for path in paths if is_free(f"{store.library}/{path}", path in ours)}
    )


def is_free(path: str, ours: bool) -> bool:
    # A folder is never ours, even where our file used to be.
    return (os.path.islink(path) or not os.path.isdir(path)) if ours else not os.path.lexists(path)


async def intact_copies(store: Store, paths: Iterable[str], *, inodes: bool) -> set[Placement]:
    """The copies at these paths that are still as we made them. Lost ones are noted as strays."""

    def sort(recorded: list[Copy]) -> tuple[set[Placement], list[Copy]]:
        intact, lost = set(), []
        for copy in recorded:
            status = regular_file(f"{store.library}/{copy.path}")
            if not status or status.st_mtime_ns != copy.signature.modified_ns:
                lost.append(copy)
            elif Signature.of(status).narrowed().matches(copy.signature, inodes=inodes):
                intact.add(Placement(copy.path, copy.artifact))
        return intact, lost

    intact, lost = await to_thread.run_sync(sort, await store.copies.at(paths))
    await store.strays.note(lost)
    return intact


async def find_changes(
    store: Store, books: AsyncIterable[Collection[Placement]], *, inodes: bool
) -> Intent:
    await claim_our_copies(store)
    intent = await store.copies.new_intent()
    async for page in books:
        await intent.add(page, await intact_copies(store, (b.path for b in page), inodes=inodes))
    return intent
