"""Listing one folder of the download tree, with all that can be wrong with an entry."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import GALLERYINFO
from h2hdb_ingest.policy.formats import ARCHIVE_SUFFIXES
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.scan.folder import Folder
from h2hdb_ingest.scan.options import Ignored

_GONE = (errno.ENOENT, errno.ENOTDIR)

type _Entry = os.DirEntry[str] | _Named
type Files = Iterator[tuple[str, os.stat_result]]


@dataclass(slots=True)
class Listing:
    """A folder with its own files counted, and the names of what may stand for itself."""

    folder: Folder
    subfolders: list[str] = field(default_factory=list)
    archives: list[str] = field(default_factory=list)
    links_out: list[str] = field(default_factory=list)


class Disk:
    """All of its methods block."""

    def __init__(self, root: Path, ignore: tuple[str, ...]) -> None:
        self.root = root
        self.ignored = Ignored(ignore)

    def path(self, locator: str) -> str:
        return os.path.join(self.root, locator)

    def _list(self, locator: str) -> Listing | None:
        listing = Listing(folder := Folder(locator))
        try:
            folder.newest_ns = os.stat(self.path(locator)).st_ctime_ns  # A removal shows only here.
            for entry in self._entries(locator):
                name = entry.name
                if entry.is_dir(follow_symlinks=False):
                    listing.subfolders.append(name)
                elif entry.is_symlink() and os.path.isdir(f"{self.path(locator)}/{name}"):
                    # A target inside the root needs no account: it is reached by its own path.
                    if not self._stays_inside(os.path.join(locator, name)):
                        listing.links_out.append(name)
                elif name.lower().endswith(ARCHIVE_SUFFIXES):
                    listing.archives.append(name)
                else:
                    self._take_file(folder, locator, entry)
        except OSError as error:
            if error.errno in _GONE:  # Removed since it was listed.
                return None
            folder.problem = GalleryError.unreadable("the folder", error)
        return listing

    def _own_files(
        self, locator: str, subfolders: list[str], wanted: Callable[[str], bool] = bool
    ) -> Files:
        try:
            for entry in self._entries(locator):
                if entry.is_dir(follow_symlinks=False):
                    subfolders.append(entry.name)
                elif wanted(entry.name) and not entry.is_dir():
                    yield entry.name, self._status(locator, entry)
        except OSError as error:
            raise GalleryError.unreadable("the folder", error) from error

    def _take_named(self, folder: Folder, locator: str) -> None:
        parent, name = os.path.split(locator)
        self._take_file(folder, parent, _Named(self.path(parent), name))

    def _entries(self, locator: str) -> Iterator[os.DirEntry[str]]:
        with ExitStack() as stack:
            # By descriptor, so that each stat resolves one name instead of a whole path.
            descriptor = os.open(self.path(locator), os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            for entry in stack.enter_context(os.scandir(descriptor)):
                if entry.name not in self.ignored:
                    yield entry

    def _take_file(self, folder: Folder, locator: str, entry: _Entry) -> None:
        try:
            folder.add(entry.name, self._status(locator, entry))
        except GalleryError as error:
            folder.bad_entry = error
            folder.has_info |= entry.name == GALLERYINFO

    def _status(self, locator: str, entry: _Entry) -> os.stat_result:
        try:
            status = entry.stat()
        except OSError as error:
            if entry.is_symlink():
                cause = f"{as_text(entry.name)} is a broken symbolic link"
                raise GalleryError(cause, "Restore its target or remove it.", True) from error
            raise GalleryError.unreadable(as_text(entry.name), error) from error
        if not stat.S_ISREG(status.st_mode):
            raise GalleryError(f"{as_text(entry.name)} is not a regular file", "Remove it.")
        if entry.is_symlink() and not self._stays_inside(os.path.join(locator, entry.name)):
            cause = f"{as_text(entry.name)} links to a file outside the download folder"
            raise GalleryError(cause, "Replace the link with a copy of the file.")
        return status

    def _stays_inside(self, locator: str) -> bool:
        return Path(os.path.realpath(self.path(locator))).is_relative_to(self.root)


def is_gone(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return error.errno in _GONE
    return False


class _Named:
    """Stands in for a directory entry whose listing is over. It costs one `stat`."""

    def __init__(self, folder: str, name: str) -> None:
        self.name, self._path = name, os.path.join(folder, name)
        self._link: os.stat_result | None = None

    def is_symlink(self) -> bool:
        return self._link is not None and stat.S_ISLNK(self._link.st_mode)

    def stat(self) -> os.stat_result:
        self._link = os.lstat(self._path)
        return os.stat(self._path) if self.is_symlink() else self._link
