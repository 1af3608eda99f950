"""Walking the download folder: stats only, and one folder in memory at a time."""

import errno
import itertools
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

from h2hdb_ingest.errors import GalleryError, RefusedError
from h2hdb_ingest.model import GALLERYINFO, Load
from h2hdb_ingest.policy.names import as_text, gid_of
from h2hdb_ingest.scan.options import Ignored

MAX_DEPTH = 32
_MOUNT_REMEDY = "Check its path, and that it is mounted."


@dataclass(slots=True)
class Folder:
    """One look at a folder. Its stamp changes whenever one of its files does."""

    locator: str
    has_info: bool = False
    file_count: int = 0
    bytes: int = 0
    newest_ns: int = 0
    problem: GalleryError | None = None
    # Trouble with one entry matters only if the folder turns out to be a gallery.
    bad_entry: GalleryError | None = None
    _entries: int = 0
    _inodes: int = 0

    def add(self, name: str, status: os.stat_result) -> None:
        # This runs for every file on every pass. Unlike that of text, the hash of numbers is
        # the same in each process; it is summed because a listing's order can vary.
        name_crc, changed_ns = crc32(name.encode("utf-8", "surrogateescape")), status.st_ctime_ns
        self._entries += hash((name_crc, status.st_size, status.st_mtime_ns, changed_ns))
        self._inodes += status.st_dev + status.st_ino
        self.file_count += 1
        self.bytes += status.st_size
        if changed_ns > self.newest_ns:
            self.newest_ns = changed_ns
        if name.lower() == GALLERYINFO:
            self.has_info = True

    @property
    def load(self) -> Load:
        return Load(1, self.file_count, self.bytes)

    @property
    def stamp(self) -> str:
        return f"{self._entries + bool(self.bad_entry):x}:{self._inodes:x}"

    def has_stamp(self, stamp: str | None, *, inodes: bool) -> bool:
        if stamp is None or self.problem:
            return False
        return stamp == self.stamp if inodes else stamp.split(":")[0] == self.stamp.split(":")[0]

    @property
    def needs_account(self) -> bool:
        """Must this folder end up published, a duplicate or held back?"""
        return self.has_info or self.problem is not None

    @property
    def is_gallery(self) -> bool:
        return self.has_info and gid_of(self.locator) is not None


class Tree:
    """The download folder. All of its methods block."""

    def __init__(self, root: Path, ignore: tuple[str, ...] = ()) -> None:
        self.root = root
        self.ignored = Ignored(ignore)

    def path(self, locator: str) -> str:
        return os.path.join(self.root, locator)

    def require_mounted(self, *, allow_empty: bool = False) -> None:
        try:
            with os.scandir(self.root) as entries:
                empty = all(entry.name in self.ignored for entry in entries)
        except OSError as error:
            cause = f"Cannot read the download folder {self.root}: {error.strerror}"
            raise RefusedError(cause, _MOUNT_REMEDY) from error
        if empty and not allow_empty:
            raise self.no_galleries()

    def no_galleries(self) -> RefusedError:
        return RefusedError(
            f"There is no gallery in {self.root}",
            f"{_MOUNT_REMEDY} If you did remove them all, run with --once --allow-removals.",
        )

    def walk(self, locator: str = "", *, recurse: bool = True) -> Iterator[Folder]:
        """Every folder at and below `locator`, each after its subfolders."""
        folder, subfolders = Folder(locator), []
        try:
            folder.newest_ns = os.stat(self.path(locator)).st_ctime_ns  # A removal shows only here.
            for entry in self._entries(locator):
                if entry.is_dir(follow_symlinks=False):
                    if recurse:
                        subfolders.append(f"{entry.name}/")
                elif not (
                    entry.is_symlink() and os.path.isdir(f"{self.path(locator)}/{entry.name}")
                ):
                    self._take_file(folder, entry)
                elif not self._stays_inside(link := os.path.join(locator, entry.name)):
                    # A target inside the root needs no account: it is reached by its own path.
                    yield Folder(link, problem=_linked_folder())
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR):  # Removed since it was listed.
                return
            folder.problem = GalleryError.unreadable("the folder", error)
        # In locator order, so that instalments meet galleries in the order that a plan names
        # them, and the index is written from front to back.
        for name in sorted(subfolders):
            yield from self._descend(os.path.join(locator, name[:-1]))
        yield folder

    def look(self, locator: str) -> Folder | None:
        """One folder alone, or None if it is seen to be gone or is now ignored."""
        if any(part in self.ignored for part in locator.split("/")):
            return None
        if os.path.realpath(self.path(locator)) != self.path(locator).rstrip("/"):
            moved_within_root = self._stays_inside(locator) and os.path.isdir(self.path(locator))
            return None if moved_within_root else Folder(locator, problem=_linked_folder())
        found = (f for f in self.walk(locator, recurse=False) if f.locator == locator)
        return next(found, None)

    def subfolders(self, locator: str, limit: int) -> list[str]:
        try:
            names = (e.name for e in self._entries(locator) if e.is_dir(follow_symlinks=False))
            return sorted(os.path.join(locator, name) for name in itertools.islice(names, limit))
        except OSError:
            return []

    def files(self, locator: str) -> Iterator[tuple[str, os.stat_result]]:
        """A gallery's source files. Raises GalleryError if one cannot be accounted for."""
        try:
            for entry in self._entries(locator):
                if not entry.is_dir():
                    yield entry.name, self._status(locator, entry)
        except OSError as error:
            raise GalleryError.unreadable("the folder", error) from error

    def _entries(self, locator: str) -> Iterator[os.DirEntry[str]]:
        with ExitStack() as stack:
            # By descriptor, so that each stat resolves one name instead of a whole path.
            descriptor = os.open(self.path(locator), os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            for entry in stack.enter_context(os.scandir(descriptor)):
                if entry.name not in self.ignored:
                    yield entry

    def _descend(self, locator: str) -> Iterator[Folder]:
        if locator.count("/") < MAX_DEPTH:
            yield from self.walk(locator)
        else:
            cause = f"It lies more than {MAX_DEPTH} folders deep"
            yield Folder(locator, problem=GalleryError(cause, "Move it nearer the top."))

    def _take_file(self, folder: Folder, entry: os.DirEntry[str]) -> None:
        try:
            folder.add(entry.name, self._status(folder.locator, entry))
        except GalleryError as error:
            folder.bad_entry = error
            folder.has_info |= entry.name == GALLERYINFO

    def _status(self, locator: str, entry: os.DirEntry[str]) -> os.stat_result:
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


def _linked_folder() -> GalleryError:
    return GalleryError(
        "It is reached through a symbolic link, and those are not followed",
        "Move or mount the real folder here, or add the link's name to paths.ignore.",
    )
