"""Listing one folder of the download folder: its entries, their `stat` values and their links."""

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

_GONE_ERRORS = (errno.ENOENT, errno.ENOTDIR)

type _Entry = os.DirEntry[str] | _PathEntry
type Files = Iterator[tuple[str, os.stat_result]]


@dataclass(slots=True)
class FolderListing:
    """A folder with its plain files added, and the entries that may be separate galleries."""

    folder: Folder
    files: list[str] = field(default_factory=list)
    subfolders: list[str] = field(default_factory=list)
    archives: list[str] = field(default_factory=list)
    external_links: list[str] = field(default_factory=list)


class Lister:
    """Lists folders by their locators, without the ignored names. All of its methods block."""

    def __init__(self, root: Path, ignored: Ignored) -> None:
        self._root, self._ignored = root, ignored

    def path(self, locator: str) -> str:
        return os.path.join(self._root, locator)

    def listing(self, locator: str) -> FolderListing | None:
        """Return a folder's listing, or None if it is gone."""
        listing = FolderListing(folder := Folder(locator))
        try:
            # Removing a file changes only the folder's own ctime.
            folder.newest_ns = os.stat(self.path(locator)).st_ctime_ns
            for entry in self.entries(locator):
                name = entry.name
                if entry.is_dir(follow_symlinks=False):
                    listing.subfolders.append(name)
                elif entry.is_symlink() and os.path.isdir(f"{self.path(locator)}/{name}"):
                    # A target inside the root is skipped, since the walk reaches it directly.
                    if not self.is_inside_root(os.path.join(locator, name)):
                        listing.external_links.append(name)
                elif name.lower().endswith(ARCHIVE_SUFFIXES):
                    listing.archives.append(name)
                else:
                    listing.files.append(name)
                    self._add_entry(folder, locator, entry)
        except OSError as error:
            if error.errno in _GONE_ERRORS:  # Removed since it was listed.
                return None
            folder.problem = GalleryError.unreadable("the folder", error)
        return listing

    def direct_files(
        self, locator: str, subfolders: list[str], wanted: Callable[[str], bool] = bool
    ) -> Files:
        """Yield the wanted files of a folder, and append its subfolders' names to `subfolders`."""
        try:
            for entry in self.entries(locator):
                if entry.is_dir(follow_symlinks=False):
                    subfolders.append(entry.name)
                elif wanted(entry.name) and not entry.is_dir():
                    yield entry.name, self._stat(locator, entry)
        except OSError as error:
            raise GalleryError.unreadable("the folder", error) from error

    def add_path(self, folder: Folder, locator: str) -> None:
        parent, name = os.path.split(locator)
        self._add_entry(folder, parent, _PathEntry(self.path(parent), name))

    def entries(self, locator: str) -> Iterator[os.DirEntry[str]]:
        with ExitStack() as stack:
            # List by descriptor, so that each stat resolves one name instead of a whole path.
            descriptor = os.open(self.path(locator), os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            for entry in stack.enter_context(os.scandir(descriptor)):
                if entry.name not in self._ignored:
                    yield entry

    def _add_entry(self, folder: Folder, locator: str, entry: _Entry) -> None:
        try:
            folder.add(entry.name, self._stat(locator, entry))
        except GalleryError as error:
            folder.bad_entry = error
            folder.has_galleryinfo |= entry.name == GALLERYINFO

    def _stat(self, locator: str, entry: _Entry) -> os.stat_result:
        try:
            status = entry.stat()
        except OSError as error:
            if entry.is_symlink():
                cause = f"{as_text(entry.name)} is a broken symbolic link"
                remedy = "Restore its target or remove it."
                raise GalleryError(cause, remedy, transient=True) from error
            raise GalleryError.unreadable(as_text(entry.name), error) from error
        if not stat.S_ISREG(status.st_mode):
            raise GalleryError(f"{as_text(entry.name)} is not a regular file", "Remove it.")
        if entry.is_symlink() and not self.is_inside_root(os.path.join(locator, entry.name)):
            cause = f"{as_text(entry.name)} links to a file outside the download folder"
            raise GalleryError(cause, "Replace the link with a copy of the file.")
        return status

    def is_inside_root(self, locator: str) -> bool:
        return Path(os.path.realpath(self.path(locator))).is_relative_to(self._root)


def is_gone(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return error.errno in _GONE_ERRORS
    return False


class _PathEntry:
    """The part of `os.DirEntry` that `Lister` uses, for a path. It costs one `stat`."""

    def __init__(self, folder: str, name: str) -> None:
        self.name, self._path = name, os.path.join(folder, name)
        self._lstat: os.stat_result | None = None

    def is_symlink(self) -> bool:
        return self._lstat is not None and stat.S_ISLNK(self._lstat.st_mode)

    def stat(self) -> os.stat_result:
        self._lstat = os.lstat(self._path)
        return os.stat(self._path) if self.is_symlink() else self._lstat
