"""Giving what root creates to the owner of its folder, so that `sudo` locks nobody out.

Dropping root's rights instead would break a library whose downloads only root can read.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path


def open_owned(path: str | Path, flags: int, mode: int = 0o600) -> int:
    """Like `os.open`, but root gives the file to its folder's owner. It can be an `opener`."""
    descriptor = os.open(path, flags, mode)
    if os.geteuid() == 0:
        with suppress(OSError):  # Some filesystems have no owners, and NFS may not trust root.
            _give_to_folder_owner(descriptor, Path(path))
    return descriptor


def create_owned(path: Path, mode: int = 0o600) -> None:
    """Create an empty file unless it exists. This drops the process's SQLite locks on it."""
    os.close(open_owned(path, os.O_CREAT, mode))


def make_owned_folder(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    os.close(open_owned(folder, os.O_DIRECTORY))


def _give_to_folder_owner(descriptor: int, path: Path) -> None:
    file, folder = os.fstat(descriptor), path.parent.stat()
    # A link could lead to any of root's files, which must stay root's.
    is_link = not os.path.samestat(file, path.lstat()) or (
        file.st_nlink > 1 and not stat.S_ISDIR(file.st_mode)
    )
    if file.st_uid == 0 and folder.st_uid != 0 and not is_link:
        os.fchown(descriptor, folder.st_uid, folder.st_gid)
