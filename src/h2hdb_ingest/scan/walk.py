"""Walking the download folder: what is a gallery, what is part of one, and what is neither."""

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from h2hdb_ingest.errors import GalleryError, RefusedError
from h2hdb_ingest.model import Signature
from h2hdb_ingest.policy.formats import is_archive, is_readable_archive
from h2hdb_ingest.policy.names import gid_of, leaf
from h2hdb_ingest.policy.pages import may_be_page
from h2hdb_ingest.scan.disk import Disk, Files, Listing, is_gone
from h2hdb_ingest.scan.folder import (
    NO_GID,
    NO_METADATA_YET,
    SETTING_IS_OFF,
    SEVERAL_ARCHIVES,
    UNREADABLE_ARCHIVE,
    Folder,
)
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.scan.metadata.readers import identify

MAX_DEPTH = 32
_MOUNT_REMEDY = "Check its path, and that it is mounted."


class Tree(Disk):
    """The download folder. All of its methods block."""

    def __init__(
        self, root: Path, ignore: tuple[str, ...] = (), other_formats: bool = False
    ) -> None:
        super().__init__(root, ignore)
        self.other_formats = other_formats

    def require_mounted(self, *, allow_empty: bool = False) -> None:
        try:
            with os.scandir(self.root) as entries:
                empty = all(entry.name in self.ignored for entry in entries)
        except OSError as error:
            cause = f"Cannot read the download folder {self.root}: {error.strerror}"
            raise RefusedError(cause, _MOUNT_REMEDY) from error
        if empty and not allow_empty:
            raise self.no_galleries()

    def no_galleries(self, not_imported: int = 0) -> RefusedError:
        others = f"; `status` says why {not_imported:,} in it are not imported" * bool(not_imported)
        return RefusedError(
            f"There is no gallery in {self.root}{others}",
            f"{_MOUNT_REMEDY} If you did remove them all, run with --once --allow-removals.",
        )

    def walk(self, locator: str = "", *, in_gallery: bool = False) -> Iterator[Folder]:
        """Every folder and archive at and below `locator`, but for the parts of a gallery."""
        if not (listing := self._list(locator)):
            return
        is_owner = self._take_parts(listing)
        for name in listing.links_out:
            yield Folder(os.path.join(locator, name), problem=_linked_folder())
        # In locator order, so that instalments meet galleries in the order that a plan names
        # them, and the index is written from front to back.
        for name in sorted([*listing.archives, *(f"{name}/" for name in listing.subfolders)]):
            below = os.path.join(locator, name.removesuffix("/"))
            if name.endswith("/"):
                yield from self._descend(below, is_owner or in_gallery)
            elif archive := self._archive(below):
                yield archive
        if not in_gallery or listing.folder.problem or self._stands_alone(listing):
            yield listing.folder

    def look(self, locator: str) -> Folder | None:
        """One folder or archive alone, or None if it is seen to be gone or is now ignored."""
        if any(part in self.ignored for part in locator.split("/")):
            return None
        if is_archive(locator) and not os.path.isdir(self.path(locator)):
            return self._archive(locator)
        if os.path.realpath(self.path(locator)) != self.path(locator).rstrip("/"):
            moved_within_root = self._stays_inside(locator) and os.path.isdir(self.path(locator))
            return None if moved_within_root else Folder(locator, problem=_linked_folder())
        if not (listing := self._list(locator)):
            return None
        self._take_parts(listing)
        return listing.folder

    def children(self, locator: str, limit: int) -> list[str]:
        """Some of its subfolders and archives."""
        try:
            names = (
                entry.name
                for entry in self._entries(locator)
                if entry.is_dir(follow_symlinks=False)
                or (self.other_formats and is_readable_archive(entry.name))
            )
            return sorted(os.path.join(locator, name) for name in itertools.islice(names, limit))
        except OSError:
            return []

    def files(self, locator: str, *, parts: bool) -> Files:
        """A gallery's files by their paths in it. Raises GalleryError if one cannot be told."""
        subfolders: list[str] = []
        if parts:
            yield from self._own_files(locator, subfolders)
            yield from self._pages_below(locator, subfolders)
        else:
            yield from self._own_files(locator, subfolders, lambda name: not is_archive(name))

    def _take_parts(self, listing: Listing) -> bool:
        """Say what the folder is. A gallery takes its archives and subfolders for its own."""
        folder = listing.folder
        folder.is_other_format = self.other_formats and bool(folder.metadata and folder.locator)
        if not (folder.locator and (folder.has_info or self._owns_its_parts(listing))):
            if not folder.is_candidate:
                self._note_reason(listing)
            return False
        # As a gallery, a shelf would hide its archives, and could be listed for deletion with them.
        if (
            self.other_formats
            and sum(map(is_readable_archive, listing.archives)) > 1
            and not folder.is_gallery
        ):
            folder.is_other_format = False
            if folder.has_info:
                folder.problem = SEVERAL_ARCHIVES
            else:
                folder.not_imported = SEVERAL_ARCHIVES
            return False
        folder.has_parts = True
        for name in listing.archives:
            self._take_named(folder, f"{folder.locator}/{name}")
        try:
            for name, status in self._pages_below(folder.locator, listing.subfolders):
                folder.add(name, status)
        except GalleryError as error:
            folder.bad_entry = error
        if self.other_formats and not folder.images and len(listing.archives) == 1:
            folder.packed_in = next(filter(is_readable_archive, listing.archives), None)
        listing.archives = []
        return True

    def _note_reason(self, listing: Listing) -> None:
        folder, is_wrapper = (
            listing.folder,
            len(listing.archives) == 1 and not listing.folder.images,
        )
        if folder.metadata and folder.locator and (folder.images or is_wrapper):
            folder.not_imported = SETTING_IS_OFF
            listing.archives = [] if is_wrapper else listing.archives
        elif folder.images:
            folder.not_imported = NO_METADATA_YET if gid_of(folder.locator) else NO_GID

    def _owns_its_parts(self, listing: Listing, *, for_certain: bool = False) -> bool:
        """A shelf of galleries can have an info.txt too, and only its content tells them apart."""
        folder = listing.folder
        if not (self.other_formats and folder.metadata):
            return False
        if not (for_certain or listing.subfolders or listing.archives):
            return False
        with suppress(OSError, GalleryError):
            paths = {
                name.lower(): f"{self.path(folder.locator)}/{name}" for name in folder.metadata
            }
            files = {k: ListedFile(p, Signature.of(os.stat(p)), leaf(p)) for k, p in paths.items()}
            return identify(files, leaf(folder.locator), None) is not None
        return False

    def _pages_below(self, locator: str, subfolders: list[str], prefix: str = "") -> Files:
        for name in subfolders:
            below = os.path.join(locator, name)
            # Programs keep their thumbnails in hidden folders.
            if name.startswith(".") or below.count("/") >= MAX_DEPTH:
                continue
            listing = self._list(below)
            if listing and not self._stands_alone(listing):
                deeper: list[str] = []
                for page, status in self._own_files(below, deeper, may_be_page):
                    yield f"{prefix}{name}/{page}", status
                yield from self._pages_below(below, deeper, f"{prefix}{name}/")

    def _stands_alone(self, listing: Listing) -> bool:
        return listing.folder.has_info or self._owns_its_parts(listing, for_certain=True)

    def _archive(self, locator: str) -> Folder | None:
        archive = Folder(locator, is_archive=True)
        if self.other_formats and is_readable_archive(locator):
            archive.is_other_format = True
            self._take_named(archive, locator)
        else:
            archive.not_imported = (
                SETTING_IS_OFF if is_readable_archive(locator) else UNREADABLE_ARCHIVE
            )
        return archive if archive.file_count or not is_gone(self.path(locator)) else None

    def _descend(self, locator: str, in_gallery: bool) -> Iterator[Folder]:
        if locator.count("/") < MAX_DEPTH:
            yield from self.walk(locator, in_gallery=in_gallery)
        else:
            cause = f"It lies more than {MAX_DEPTH} folders deep"
            yield Folder(locator, problem=GalleryError(cause, "Move it nearer the top."))


def _linked_folder() -> GalleryError:
    return GalleryError(
        "It is reached through a symbolic link, and those are not followed",
        "Move or mount the real folder here, or add the link's name to paths.ignore.",
    )
