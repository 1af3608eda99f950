"""Crash-safe writes: write a temporary file, fsync it, rename it, and fsync its folder."""

import errno
import fcntl
import functools
import os
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedRandom
from pathlib import Path
from typing import IO

from h2hdb_ingest.errors import causes
from h2hdb_ingest.runtime.ownership import make_owned_folder, open_owned

FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT)


def temporary_path(folder: Path, prefix: str) -> Path:
    return folder / f"{prefix}{uuid.uuid4().hex}.tmp"


@contextmanager
def private_file(path: Path) -> Iterator[BufferedRandom]:
    """Create an owner-only file. Flush it when the block ends, or remove it if the block fails."""
    try:
        with open(open_owned(path, os.O_RDWR | os.O_CREAT | os.O_EXCL), "r+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except BaseException as error:
        path.unlink(missing_ok=True)
        # A failed write carries no path, and "no space left" is no help without one.
        if isinstance(cause := causes(error)[0], OSError) and cause.filename is None:
            cause.filename = str(path.parent)
        raise


def require_free_space(file: IO[bytes]) -> None:
    """Raise ENOSPC before the disk is quite full, so that databases on it stay writable."""
    disk = os.fstatvfs(file.fileno())
    reserve = min(max(disk.f_blocks * disk.f_frsize // 100, 3 << 19), 256 << 20)
    if disk.f_blocks and disk.f_bavail * disk.f_frsize < reserve:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def copy_to_temporary(source: Path, folder: Path, prefix: str, mode: int | None = None) -> Path:
    """Copy `source` to a flushed temporary file in `folder`, and return that file's path."""
    temporary = temporary_path(folder, prefix)
    with source.open("rb") as original, private_file(temporary) as copy:
        if mode is not None:
            os.fchmod(copy.fileno(), mode)
        if not _reflink(original, copy):
            same_disk = os.fstat(original.fileno()).st_dev == os.fstat(copy.fileno()).st_dev
            while block := original.read(1 << 20):
                if same_disk:
                    require_free_space(copy)
                copy.write(block)
    return temporary


def can_reflink(source: Path, folder: Path) -> bool:
    """True if a copy of `source` in `folder` would share its blocks. No file is left behind."""
    try:
        with (
            source.open("rb") as original,
            open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600), "wb") as copy,
        ):
            return _reflink(original, copy)
    except OSError:
        return False


def _reflink(original: IO[bytes], copy: IO[bytes]) -> bool:
    try:
        fcntl.ioctl(copy, fcntl.FICLONE, original.fileno())
    except OSError:  # Reflinks are unsupported, or the files are on different filesystems.
        return False
    return True


def rename(temporary: Path, target: Path) -> None:
    try:
        os.replace(temporary, target)
    except OSError:
        temporary.unlink(missing_ok=True)
        raise


def nearest_folder(path: Path) -> Path:
    """Return `path` if it is a folder, or else its nearest ancestor that exists."""
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def has_entries(folder: Path) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return any(entries)
    return False


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        make_owned_folder(folder)
        sync_folders([folder.parent])


def remove_files(root: Path, names: Collection[str]) -> dict[str, OSError]:
    """Remove as many of the files as possible, and return the errors by name."""
    failures = {}
    for name in names:
        try:
            (root / name).unlink(missing_ok=True)
        except OSError as error:
            failures[name] = error
    remove_emptied_folders(root, set(names) - failures.keys())
    return failures


def remove_emptied_folders(root: Path, gone: Iterable[str]) -> None:
    """Flush the removal of these files below `root`, and remove the folders left empty."""
    folders = {(root / name).parent for name in gone}
    sync_folders({_remove_if_empty(folder, root) for folder in folders})


def _remove_if_empty(folder: Path, root: Path) -> Path:
    while folder != root:
        try:
            folder.rmdir()
        except FileNotFoundError:
            pass
        except OSError:
            break
        folder = folder.parent
    return folder


def sync_folders(folders: Iterable[Path]) -> None:
    for folder in folders:
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:  # Emptied and removed meanwhile; its parent is flushed.
            continue
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
            _warn_of_unflushable_folders()
        finally:
            os.close(descriptor)


@functools.cache
def _warn_of_unflushable_folders() -> None:
    from h2hdb_ingest.runtime.logs import log  # Imported late, so that workers start quickly.

    log.warning(
        "This filesystem cannot flush folders",
        effect="after a power cut, the newest books may have to be built or copied again",
    )
