"""Giving Komga's copies the mode that `paths.cbz_mode` asks for, and opening their folders."""

import os
import stat
from collections.abc import Iterable
from pathlib import PurePosixPath

from anyio import to_thread

from h2hdb_ingest.komga.journal import intact_copies, signature_of
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.copies import Copy
from h2hdb_ingest.store.files import has_symlink

_OWNER_ONLY = 0o600


async def change_modes(store: Store, mode: int | None, *, inodes: bool) -> dict[str, OSError]:
    """Change the mode of every intact copy, and return the errors by path."""
    errors = {}

    def change(books: Iterable[tuple[str, str]]) -> list[Copy]:
        changed = []
        for path, artifact in books:
            try:
                os.chmod(store.library / path, mode or _OWNER_ONLY)
                changed.append(Copy(path, artifact, signature_of(store.library / path)))
            except OSError as error:
                errors[path] = error
        open_folders(store, (copy.path for copy in changed), mode)
        return changed

    async for copies in store.copies.batches():
        intact = await intact_copies(store, (copy.path for copy in copies), inodes=inodes)
        # With the new ctime recorded, no copy looks changed and is made again.
        await store.copies.record(await to_thread.run_sync(change, intact))
    return errors


def open_folders(store: Store, paths: Iterable[str], mode: int | None) -> None:
    """Open these copies' folders to all who may read them. Komga's own only gains rights."""
    if mode is None:
        return
    may_enter = (mode & 0o044) >> 2  # An execute bit for each read bit.
    wanted = 0o700 | mode | may_enter
    for name in {parent for path in paths for parent in PurePosixPath(path).parents}:
        try:
            current = stat.S_IMODE((folder := store.library / name).stat().st_mode)
            new = wanted | (current if folder == store.library else current & ~0o777)
            if new != current and not has_symlink(folder):
                folder.chmod(new)
        except OSError as error:
            log.warning("Cannot open a folder to other users", path=folder, cause=error.strerror)
