"""Making Komga's folder hold one independent copy of each current book."""

import errno
import os
from collections.abc import AsyncIterable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from anyio import to_thread

from h2hdb_ingest.komga.journal import (
    claim_interrupted_copies,
    journal,
    require_not_older,
    signature_of,
)
from h2hdb_ingest.model import Placement, Signature
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.tasks import map_in_threads
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.copies import Copy, Intent
from h2hdb_ingest.store.files import holds_artifact, make_real_folder, regular_file
from h2hdb_ingest.store.litter import PROJECTION_PREFIX

# Copies wait on fsync, and a filesystem commits concurrent ones together.
_COPY_THREADS = 4
_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT)
# These concern one book: its artifact is damaged, or this filesystem rejects its name.
_BOOK_ERRORS = (errno.ENOENT, errno.EINVAL, errno.EILSEQ, errno.ENAMETOOLONG, errno.EEXIST)


@dataclass
class Shortfall:
    """The books that could not be placed. The next projection tries them again."""

    books: int = 0
    disk_is_full: bool = False


async def free_paths(store: Store, paths: Sequence[str]) -> set[str]:
    """Those of `paths` where a book may go: nothing is there, or a file of ours."""
    ours = {copy.path for copy in await store.copies.at(paths)}
    return await to_thread.run_sync(
        lambda: {path for path in paths if _is_free(f"{store.library}/{path}", path in ours)}
    )


async def intact_among(store: Store, books: Iterable[Placement], *, inodes: bool) -> set[Placement]:
    """The copies at these books' paths that are still as we made them."""
    recorded = await store.copies.at(book.path for book in books)
    return await to_thread.run_sync(
        lambda: {
            Placement(path, artifact)
            for path, artifact, signature in recorded
            if (status := regular_file(f"{store.library}/{path}"))
            and Signature.of(status).narrowed().matches(signature, inodes=inodes)
        }
    )


async def find_changes(
    store: Store, books: AsyncIterable[Sequence[Placement]], *, inodes: bool
) -> Intent:
    await claim_interrupted_copies(store)
    intent = await store.copies.new_intent()
    async for page in books:
        await intent.add(page, await intact_among(store, page, inodes=inodes))
    return intent


async def apply_changes(
    store: Store, intent: Intent, revision: int, progress: Progress
) -> Shortfall:
    await require_not_older(store, revision)
    changes = await intent.count_changes()
    if not changes and await store.copies.are_settled_at(revision):
        return Shortfall()
    progress.begin("updating Komga", changes, "books")
    async with journal(intent, revision):
        shortfall = await _place_stale(store, intent, progress)
        await _remove_unwanted(store, intent, progress)
    return shortfall


async def copy_again(store: Store, book: Placement) -> bool:
    """Replace one copy of ours. False if the store has no sound book to make it from."""
    if copy := await to_thread.run_sync(lambda: place_copy(store, *book, ours=True)):
        await _record(store, [copy])
    return copy is not None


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
    return Copy(path, artifact, signature_of(target))


async def _place_stale(store: Store, intent: Intent, progress: Progress) -> Shortfall:
    def place(book: Placement) -> Copy | None:
        try:
            if not shortfall.disk_is_full:
                return place_copy(store, *book, ours=book.path in ours)
        except OSError as error:
            # Not raised, because the removals of this revision and of later ones make room.
            if error.errno not in _FULL_ERRORS:
                raise
            shortfall.disk_is_full = True
        finally:
            progress.advance()
        return None

    shortfall = Shortfall()
    async for books in intent.to_place():
        ours = {copy.path for copy in await store.copies.at(book.path for book in books)}
        copies = [c for c in await map_in_threads(place, books, workers=_COPY_THREADS) if c]
        await _record(store, copies)
        shortfall.books += len(books) - len(copies)
    return shortfall


async def _record(store: Store, copies: list[Copy]) -> None:
    folders = {(store.library / copy.path).parent for copy in copies}
    await to_thread.run_sync(durable.sync_folders, folders)
    await store.copies.record(copies)


async def _remove_unwanted(store: Store, intent: Intent, progress: Progress) -> None:
    async for books in intent.to_remove():
        paths = [book.path for book in books]
        files = await free_paths(store, paths)
        await to_thread.run_sync(partial(durable.remove_files, store.library, files))
        await store.copies.forget(paths)
        progress.advance(len(paths))


def _is_free(path: str, ours: bool) -> bool:
    # A folder is never ours, even where our file used to be.
    return (os.path.islink(path) or not os.path.isdir(path)) if ours else not os.path.lexists(path)
