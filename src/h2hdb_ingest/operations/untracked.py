"""Books of ours in Komga's folder that the store does not track, as after a restore."""

import hashlib
import itertools
from collections.abc import Iterator
from contextlib import suppress

from anyio import to_thread

from h2hdb_ingest.cbz.stored import has_manifest
from h2hdb_ingest.policy.names import artifact_sha256, as_text
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.sqlite_files import BATCH_ROWS
from h2hdb_ingest.runtime.tasks import batches_from_thread
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.files import holds_artifact, regular_file


async def find_untracked(store: Store) -> list[str]:
    """Return the paths, relative to Komga's folder, of untracked files with our manifest."""

    def books() -> Iterator[str]:
        for folder, _, names in store.library.walk():
            prefix = f"{folder}/".removeprefix(f"{store.library}/")
            paths = (prefix + name for name in names if name.endswith(".cbz"))
            yield from (path for path in paths if as_text(path) == path)

    def is_ours(path: str) -> bool:
        return bool(regular_file(store.library / path)) and has_manifest(store.library / path)

    found = []
    async for paths in batches_from_thread(books(), BATCH_ROWS):
        untracked = await store.copies.untracked_among(paths)
        found += await to_thread.run_sync(list, filter(is_ours, untracked))
    return sorted(found)


async def delete_untracked(store: Store, paths: list[str]) -> set[str]:
    """Delete those whose exact bytes the store has too. Return the paths deleted."""
    artifacts = {artifact_sha256(name): name async for batch in store.published() for name in batch}

    def is_in_store(path: str) -> bool:
        with suppress(OSError), (store.library / path).open("rb") as file:
            name = artifacts.get(hashlib.file_digest(file, "sha256").hexdigest())
            return name is not None and holds_artifact(store.root / name, name)
        return False

    deleted: set[str] = set()
    for batch in itertools.batched(paths, BATCH_ROWS, strict=False):
        async with store.lock():  # A pass may have taken a path since it was listed.
            untracked = await store.copies.untracked_among(batch)
            in_store = await to_thread.run_sync(set, filter(is_in_store, untracked))
            failures = await to_thread.run_sync(durable.remove_files, store.library, in_store)
        deleted |= in_store - failures.keys()
    return deleted
