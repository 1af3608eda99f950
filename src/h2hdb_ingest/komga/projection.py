"""Making Komga's folder hold one independent copy of each current book."""

import errno
import os
from collections.abc import AsyncIterable, Sequence
from dataclasses import dataclass
from functools import partial

from anyio import to_thread

from h2hdb_ingest.komga.journal import (
    Copy,
    claim_interrupted_copies,
    is_settled,
    journal,
    record_copies,
    require_not_older,
    signature_of,
)
from h2hdb_ingest.model import Signature
from h2hdb_ingest.policy.names import artifact_gid
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.sqlite import LISTED, Row, listed
from h2hdb_ingest.runtime.tasks import map_in_threads
from h2hdb_ingest.store.artifacts import Store, holds_artifact, make_real_folder, regular_file
from h2hdb_ingest.store.litter import PROJECTION_PREFIX

# Copies wait on fsync, and a filesystem commits concurrent ones together.
_COPY_THREADS = 4
_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT)
# These concern one book: its artifact is damaged, or this filesystem rejects its name.
_BOOK_ERRORS = (errno.ENOENT, errno.EINVAL, errno.EILSEQ, errno.ENAMETOOLONG, errno.EEXIST)
_UNWANTED = "FROM current_projection WHERE path_name NOT IN (SELECT path_name FROM wanted)"


@dataclass
class Shortfall:
    """The books that could not be placed. The next projection tries them again."""

    books: int = 0
    disk_is_full: bool = False


async def free_paths(store: Store, paths: Sequence[str]) -> set[str]:
    """Those of `paths` where a book may go: nothing is there, or a file of ours."""
    query = f"SELECT path_name FROM current_projection WHERE path_name IN {LISTED}"
    ours = set(await store.state.column(query, listed(paths)))
    return await to_thread.run_sync(
        lambda: {path for path in paths if _is_free(f"{store.library}/{path}", path in ours)}
    )


async def find_changes(
    store: Store, books: AsyncIterable[Sequence[tuple[str, str]]], *, inodes: bool
) -> int:
    """Note the wanted (path, artifact) pairs, and count the files to copy or remove."""
    await claim_interrupted_copies(store)
    state = store.state
    await state.run_script(
        """DROP TABLE IF EXISTS temp.wanted;
        CREATE TEMP TABLE wanted (
            path_name TEXT PRIMARY KEY, artifact_name TEXT, gid INTEGER, stale INTEGER
        ) WITHOUT ROWID"""
    )
    async for page in books:
        query = f"SELECT * FROM current_projection WHERE path_name IN {LISTED}"
        recorded = await state.run(query, listed(path for path, _ in page))
        intact = await to_thread.run_sync(_intact_copies, store, recorded, inodes)
        await state.run_many(
            "INSERT INTO wanted VALUES (?, ?, ?, ?)",
            [(*book, artifact_gid(book[1]), book not in intact) for book in page],
        )
    counts = f"SELECT (SELECT count(*) FROM wanted WHERE stale) + (SELECT count(*) {_UNWANTED})"
    return int(await state.value(counts))


async def apply_changes(store: Store, revision: int, changes: int, progress: Progress) -> Shortfall:
    """Carry out what `find_changes` noted."""
    await require_not_older(store, revision)
    if not changes and await is_settled(store, revision):
        return Shortfall()
    progress.begin("updating Komga", changes, "books")
    async with journal(store, revision):
        shortfall = await _place_stale(store, progress)
        await _remove_unwanted(store, progress)
    return shortfall


def place_copy(store: Store, path: str, artifact: str, *, ours: bool) -> Copy | None:
    """Atomically put a flushed copy of `artifact` at `path`. Blocks; flush the folder after."""
    target = store.library / path
    try:
        # The file about to be replaced may be the only good copy that is left.
        if not holds_artifact(store.root / artifact, artifact):
            raise FileNotFoundError(errno.ENOENT, "it is damaged in the store; run verify --repair")
        make_real_folder(target.parent)
        draft = durable.copy_aside(store.root / artifact, target.parent, PROJECTION_PREFIX)
        # Checked last, to leave an operator's new file the least time to slip in between.
        if not _is_free(str(target), ours):
            draft.unlink()
            raise FileExistsError(errno.EEXIST, "a file that is not ours has this name")
        durable.rename(draft, target)
    except OSError as error:
        if error.errno not in _BOOK_ERRORS:
            raise
        log.warning("Cannot put a book in Komga", path=target, book=artifact, cause=error.strerror)
        return None
    return path, artifact, signature_of(target)


async def _place_stale(store: Store, progress: Progress) -> Shortfall:
    def place(row: Row) -> Copy | None:
        try:
            if not shortfall.disk_is_full:
                return place_copy(store, row["path_name"], row["artifact_name"], ours=row["ours"])
        except OSError as error:
            # Not raised, because the removals of this revision and of later ones make room.
            if error.errno not in _FULL_ERRORS:
                raise
            shortfall.disk_is_full = True
        finally:
            progress.advance()
        return None

    shortfall = Shortfall()
    async for rows in store.state.pages(
        """SELECT path_name, artifact_name,
            path_name IN (SELECT path_name FROM current_projection) AS ours
        FROM wanted WHERE stale AND path_name > ? ORDER BY path_name"""
    ):
        copies = [c for c in await map_in_threads(place, rows, workers=_COPY_THREADS) if c]
        folders = {(store.library / path).parent for path, _, _ in copies}
        await to_thread.run_sync(durable.sync_folders, folders)
        await record_copies(store, copies)
        shortfall.books += len(rows) - len(copies)
    return shortfall


async def _remove_unwanted(store: Store, progress: Progress) -> None:
    query = f"SELECT path_name {_UNWANTED} AND path_name > ? ORDER BY path_name"
    async for rows in store.state.pages(query):
        paths = [row["path_name"] for row in rows]
        files = await free_paths(store, paths)
        await to_thread.run_sync(partial(durable.remove_files, store.library, files))
        await store.state.run(
            f"DELETE FROM current_projection WHERE path_name IN {LISTED}", listed(paths)
        )
        progress.advance(len(paths))


def _is_free(path: str, ours: bool) -> bool:
    # A folder is never ours, even where our file used to be.
    return (os.path.islink(path) or not os.path.isdir(path)) if ours else not os.path.lexists(path)


def _intact_copies(store: Store, recorded: list[Row], inodes: bool) -> set[tuple[str, str]]:
    return {
        (path, artifact)
        for path, artifact, *signature in recorded
        if (status := regular_file(f"{store.library}/{path}"))
        and Signature.of(status).narrowed().matches(Signature(*signature), inodes=inodes)
    }
