"""Syncing Komga's folder, so that it holds one independent copy of each current book."""

import errno
import math
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.komga.journal import (
    changed_copies,
    free_paths,
    intact_copies,
    is_free,
    require_not_older,
    signature_of,
)
from h2hdb_ingest.komga.modes import open_folders
from h2hdb_ingest.model import Placement, Signature
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.durable import FULL_ERRORS
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.tasks import map_in_threads
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.copies import Copy, Intent
from h2hdb_ingest.store.files import (
    PROJECTION_PREFIX,
    SYMLINK_REMEDY,
    holds_artifact,
    make_real_folder,
    regular_file,
)

_MAX_LISTED_ERRORS = 20
_PERMISSIONS_REMEDY = "Let this user write to the file and its folder, with chown perhaps."
_REMEDIES = {
    **dict.fromkeys(FULL_ERRORS, "Make room, or remove galleries."),
    **dict.fromkeys((errno.EACCES, errno.EPERM), _PERMISSIONS_REMEDY),
    errno.EROFS: "Mount Komga's folder writable for this program.",
    errno.ELOOP: SYMLINK_REMEDY,
    errno.EEXIST: "Nothing to do; the book gets another name on the next pass.",
    errno.ENOMEDIUM: "Mount it. If it is no longer meant to be a mount, put any file into it.",
}
# Copying mostly waits on fsync, and a filesystem commits concurrent fsyncs together.
_COPY_THREADS = 4
CANNOT_PLACE, _CANNOT_REMOVE = "Cannot put a book in Komga", "Cannot remove a book from Komga"

# Called with the paths of the copies that someone had changed, once they are replaced or removed.
type _OnReplaced = Callable[[set[str]], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class CopyError:
    path: str
    cause: str
    remedy: str


@dataclass
class CopyErrors:
    """The files that could not be synced and will be retried. Only the first few are listed."""

    count: int = 0
    disk_is_full: bool = False
    errors: list[CopyError] = field(default_factory=list)

    def add(self, event: str, path: Path, error: OSError, count: int = 1) -> None:
        self.count += count
        self.disk_is_full |= error.errno in FULL_ERRORS
        if len(self.errors) < _MAX_LISTED_ERRORS:
            cause = as_text(error.strerror or str(error))
            remedy = _REMEDIES.get(error.errno or 0, "It is tried again on the next pass.")
            self.errors.append(CopyError(as_text(str(path)), f"{event}: {cause}", remedy))
            log.warning(event, path=path, cause=cause, remedy=remedy)


async def apply_changes(
    store: Store,
    intent: Intent,
    revision: int,
    progress: Progress,
    on_replaced: _OnReplaced,
    *,
    inodes: bool,
    mode: int | None,
) -> CopyErrors:
    await require_not_older(store, revision)
    changes = await intent.count_changes()
    if not changes and await store.copies.is_projected(revision):
        return CopyErrors()
    progress.begin("updating Komga", changes, "books")
    projection = _Projection(store, intent, progress, on_replaced, inodes, mode)
    await intent.write(revision)
    # Moves need no space, and Komga detects a rename only if the old name is gone first.
    await projection.move()
    await projection.remove()
    await projection.place()
    await projection.remove()  # Books that could not be moved have now been copied.
    await intent.complete(revision)
    return projection.copy_errors


async def copy_again(store: Store, book: Placement, mode: int | None) -> bool:
    """Recopy a book from the store. Return False if it is damaged there or the write fails."""
    try:
        copy = await to_thread.run_sync(lambda: place_copy(store, *book, ours=True, mode=mode))
    except OSError:
        return False
    await _record(store, [copy])
    return True


def place_copy(store: Store, path: str, artifact: str, *, ours: bool, mode: int | None) -> Copy:
    """Atomically put a flushed copy of `artifact` at `path`.

    Does blocking I/O. The caller must flush the folder afterwards.
    """
    target = store.library / path
    # The file about to be replaced may be the only good copy that is left.
    if not holds_artifact(store.root / artifact, artifact):
        raise FileNotFoundError(errno.ENOENT, "it is damaged in the store; run verify --repair")
    make_real_folder(target.parent)
    open_folders(store, [path], mode)
    temporary_file = durable.copy_to_temporary(
        store.root / artifact, target.parent, PROJECTION_PREFIX, mode
    )
    # Checked last, to narrow the race with a user who creates a file at this path.
    if not is_free(str(target), ours):
        temporary_file.unlink()
        raise FileExistsError(errno.EEXIST, "a file that is not ours has this name")
    durable.rename(temporary_file, target)
    return Copy(path, artifact, signature_of(target))


@dataclass
class _Projection:
    store: Store
    intent: Intent
    progress: Progress
    on_replaced: _OnReplaced
    inodes: bool
    mode: int | None
    copy_errors: CopyErrors = field(default_factory=CopyErrors)
    _failed_paths: set[str] = field(default_factory=set)
    # The size of the smallest book that did not fit on the disk, even when copied alone.
    _too_large_bytes: float = math.inf

    async def move(self) -> None:
        store = self.store
        async for moves in self.intent.to_move():
            old = {copy.path: copy for copy in await store.copies.at(p for p, _ in moves)}
            intact = await intact_copies(store, old, inodes=self.inodes)
            moved = await to_thread.run_sync(self._move_files, moves)
            copies = []
            for path, new, signature in moved:
                # A modified copy keeps its old signature, so that it is still seen as modified.
                copy = old[path]._replace(path=new.path)
                is_intact = Placement(path, copy.artifact) in intact
                copies.append(copy._replace(signature=signature) if is_intact else copy)
            await _record(store, copies)
            vacated = [path for path, *_ in moved]
            await to_thread.run_sync(durable.remove_emptied_folders, store.library, vacated)
            await store.copies.forget(vacated)
            done = [new.path for path, new, _ in moved if (path, new.artifact) in intact]
            await self.intent.mark_placed(done)
            self.progress.advance(len(moved) + len(done))

    async def remove(self) -> None:
        store = self.store
        async for batch in self.intent.to_remove():
            books = [book for book in batch if book.path not in self._failed_paths]
            await intact_copies(store, (book.path for book in books), inodes=self.inodes)
            books = [book for book in books if await self._is_safe_to_remove(book, _CANNOT_REMOVE)]
            files = await free_paths(store, [book.path for book in books])
            changed = await changed_copies(store, files)
            failures = await to_thread.run_sync(durable.remove_files, store.library, files)
            for path, error in failures.items():
                self._record_failure(_CANNOT_REMOVE, path, error)
            await self.on_replaced(changed - self._failed_paths)
            await store.copies.forget({book.path for book in books} - self._failed_paths)
            self.progress.advance(len(books))

    async def place(self) -> None:
        async for batch in self.intent.to_place():
            ours = {c.path: c.artifact for c in await self.store.copies.at(b.path for b in batch)}
            books = [
                book
                for book in batch
                if ours.get(book.path, book.artifact) == book.artifact
                or await self._is_safe_to_remove(
                    Placement(book.path, ours[book.path]), CANNOT_PLACE
                )
            ]
            changed = await changed_copies(self.store, ours)
            copies = await self._copy(books, set(ours))
            await self.on_replaced(changed & {copy.path for copy in copies})
            await _record(self.store, copies)
            await self.intent.mark_placed(copy.path for copy in copies)

    async def _is_safe_to_remove(self, copy: Placement, event: str) -> bool:
        try:
            await self.store.restore_if_damaged(copy)
        except OSError as error:
            error.strerror = f"it is the last good copy, and the store says: {error.strerror}"
            self._record_failure(event, copy.path, error)
        return copy.path not in self._failed_paths

    async def _copy(self, books: list[Placement], ours: set[str]) -> list[Copy]:
        def attempt(book: Placement) -> Copy | OSError:
            try:
                if self._size(book) >= self._too_large_bytes:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return place_copy(self.store, *book, ours=book.path in ours, mode=self.mode)
            except OSError as error:
                return error
            finally:
                self.progress.advance(0)

        outcomes = await map_in_threads(attempt, books, workers=_COPY_THREADS)
        failures = {b: o for b, o in zip(books, outcomes, strict=True) if isinstance(o, OSError)}
        # Concurrent copies compete for free space, so retry each failed one alone.
        for book in await to_thread.run_sync(lambda: sorted(failures, key=self._size)):
            outcome: Copy | OSError = failures[book]
            if failures[book].errno in FULL_ERRORS:
                outcomes.append(outcome := await to_thread.run_sync(attempt, book))
            if isinstance(outcome, OSError):
                self._record_failure(CANNOT_PLACE, book.path, outcome)
                if outcome.errno in FULL_ERRORS:
                    self._too_large_bytes = min(self._too_large_bytes, self._size(book))
        self.progress.advance(len(books))
        return [outcome for outcome in outcomes if isinstance(outcome, Copy)]

    def _move_files(
        self, moves: list[tuple[str, Placement]]
    ) -> list[tuple[str, Placement, Signature]]:
        library, moved = self.store.library, []
        for path, new in moves:
            target = library / new.path
            with suppress(OSError):  # It is then copied instead, which reports any error.
                if regular_file(library / path) and not os.path.lexists(target):
                    make_real_folder(target.parent)
                    open_folders(self.store, [new.path], self.mode)
                    os.rename(library / path, target)
                    moved.append((path, new, signature_of(target)))
        return moved

    def _record_failure(self, event: str, path: str, error: OSError) -> None:
        self._failed_paths.add(path)
        self.copy_errors.add(event, self.store.library / path, error)

    def _size(self, book: Placement) -> int:
        status = regular_file(self.store.root / book.artifact)
        return status.st_size if status else 0


async def _record(store: Store, copies: list[Copy]) -> None:
    folders = {(store.library / copy.path).parent for copy in copies}
    await to_thread.run_sync(durable.sync_folders, folders)
    await store.copies.record(copies)
