"""Walking the download folder, and deciding which folders and archives are galleries."""

import itertools
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from h2hdb_ingest.config import Paths
from h2hdb_ingest.errors import GalleryError, RefusedError
from h2hdb_ingest.policy.formats import (
    READABLE_SUFFIXES,
    archive_with_pages,
    is_archive,
    is_named_as_book,
    is_page_archive,
    is_readable_archive,
    without_archive_suffix,
)
from h2hdb_ingest.policy.names import gid_of, leaf
from h2hdb_ingest.policy.pages import may_be_page
from h2hdb_ingest.scan import local_books
from h2hdb_ingest.scan.folder import (
    NO_GID,
    NO_METADATA_YET,
    OTHER_FORMATS_OFF,
    SEVERAL_ARCHIVES,
    Folder,
    why_unread,
)
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.scan.listing import Files, FolderListing, Lister, is_gone
from h2hdb_ingest.scan.metadata.common import Metadata
from h2hdb_ingest.scan.metadata.readers import read_metadata
from h2hdb_ingest.scan.options import Ignored

_MAX_DEPTH = 32
_MOUNT_REMEDY = "Check its path, and that it is mounted."


class Tree:
    """The download folder. All of its methods block."""

    def __init__(
        self,
        root: Path,
        ignore: tuple[str, ...] = (),
        other_formats: bool = False,
        local_books: bool = False,
    ) -> None:
        self.root = root
        self.ignored = Ignored(ignore)
        self.other_formats = other_formats
        self.local_books = local_books
        self._lister = Lister(root, self.ignored)

    @classmethod
    def of(cls, paths: Paths) -> Tree:
        return cls(paths.download_path, paths.ignore, paths.other_formats, paths.local_books)

    def path(self, locator: str) -> str:
        return self._lister.path(locator)

    def archive_path(self, folder: Folder) -> str:
        """Return the path of the archive that a gallery is, or that holds its pages."""
        path = self.path(folder.locator)
        return f"{path}/{folder.packed_in}" if folder.packed_in else path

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
        cause = f"There is no gallery in {self.root}"
        if not_imported:
            cause += f"; `h2hdb-ingest status` says why {not_imported:,} in it are not imported"
        return RefusedError(
            cause,
            f"{_MOUNT_REMEDY} If you did remove them all, run "
            "`h2hdb-ingest --once --allow-removals`.",
        )

    def walk(
        self, locator: str = "", *, in_gallery: bool = False, only: Collection[str] | None = None
    ) -> Iterator[Folder]:
        """Yield every folder and archive at or below `locator` that is not part of a gallery.

        With `only`, yield just what is in those places or on the way to them.
        """
        if not (listing := self._lister.listing(locator)) or self._describes_archive(listing):
            return
        has_parts = self._classify(listing)
        # The subfolders of an unfinished download will be part of it.
        has_parts |= listing.folder.not_imported is local_books.UNFINISHED
        if only is not None and locator in only:
            only = None
        is_wanted = None if only is None else _next_names(locator, only).__contains__
        for name in filter(is_wanted, listing.external_links):
            yield Folder(os.path.join(locator, name), problem=_linked_folder_error())
        # Locator order makes instalments take galleries in the order in which a plan names them,
        # and makes writes to the index sequential.
        subfolders = (f"{name}/" for name in filter(is_wanted, listing.subfolders))
        stems = set(listing.subfolders if listing.archives else ())
        for name in sorted([*filter(is_wanted, listing.archives), *subfolders]):
            below = os.path.join(locator, name.removesuffix("/"))
            if name.endswith("/"):
                yield from self._descend(below, has_parts or in_gallery, only)
            elif archive := self._archive(below, without_archive_suffix(name) in stems):
                yield archive
        if not in_gallery or listing.folder.problem or self._is_separate_gallery(listing):
            yield listing.folder

    def inspect(self, locator: str) -> Folder | None:
        """Return one folder or archive, or None if it is gone or ignored."""
        if any(part in self.ignored for part in locator.split("/")):
            return None
        path = self.path(locator)
        if is_archive(locator) and not os.path.isdir(path):
            stem = without_archive_suffix(locator)
            has_folder = leaf(stem) not in self.ignored and not os.path.islink(self.path(stem))
            return self._archive(locator, has_folder and os.path.isdir(self.path(stem)))
        if os.path.realpath(path) != path.rstrip("/"):
            moved_within_root = self._lister.is_inside_root(locator) and os.path.isdir(path)
            return None if moved_within_root else Folder(locator, problem=_linked_folder_error())
        if not (listing := self._lister.listing(locator)) or self._describes_archive(listing):
            return None
        self._classify(listing)
        return listing.folder

    def children(self, locator: str, limit: int) -> list[str]:
        """Return the locators of up to `limit` subfolders and readable archives."""
        try:
            names = (
                entry.name
                for entry in self._lister.entries(locator)
                if entry.is_dir(follow_symlinks=False)
                or (self.other_formats and is_readable_archive(entry.name))
            )
            return sorted(os.path.join(locator, name) for name in itertools.islice(names, limit))
        except OSError:
            return []

    def files(self, locator: str, *, parts: bool) -> Files:
        """Yield each file of a gallery with its relative path. Raise GalleryError on a bad one."""
        subfolders: list[str] = []
        if parts:
            yield from self._lister.direct_files(locator, subfolders)
            yield from self._pages_below(locator, subfolders)
        else:
            yield from self._lister.direct_files(
                locator, subfolders, lambda name: not is_archive(name)
            )

    def _classify(self, listing: FolderListing) -> bool:
        """Classify a folder. Return True if its archives and subfolders are part of it."""
        folder = listing.folder
        folder.is_other_format = self.other_formats and bool(folder.metadata and folder.locator)
        folder.may_be_local = self.local_books and bool(folder.locator)
        # The metadata decides whether these are part of it. Without any, it is not read here.
        has_contents = listing.subfolders or listing.archives
        if folder.locator and (
            folder.has_galleryinfo or (has_contents and self._metadata(listing))
        ):
            self._classify_with_metadata(listing)
        elif self.local_books:
            self._classify_local(listing)
        else:
            self._set_not_imported(listing)
        return folder.has_parts

    def _classify_with_metadata(self, listing: FolderListing) -> None:
        folder = listing.folder
        has_several_archives = sum(map(is_page_archive, listing.archives)) > 1
        # Several archives may each be a gallery. Taking their folder for one would hide them, and
        # could get them listed for deletion with it.
        if self.other_formats and has_several_archives and not folder.is_gallery:
            folder.is_other_format = False
            if folder.has_galleryinfo:
                folder.problem = SEVERAL_ARCHIVES
            else:
                folder.not_imported = SEVERAL_ARCHIVES
        else:
            folder.is_other_format |= folder.may_be_local and not folder.is_gallery
            self._add_parts(listing)

    def _classify_local(self, listing: FolderListing) -> None:
        folder = listing.folder
        is_innermost = not (listing.subfolders or listing.archives)
        if folder.is_other_format and is_innermost:  # Its metadata, yet to be read, may give a gid.
            return
        books = [*filter(local_books.may_be_book, listing.subfolders), *listing.archives]
        if pages := local_books.count_pages(folder.locator, listing.files, books):
            folder.not_imported = local_books.why_not_a_book(folder.locator, pages, books)
        elif (
            is_innermost and listing.files and local_books.is_named_like_a_download(folder.locator)
        ):
            folder.not_imported = local_books.UNFINISHED
        folder.is_other_format = bool(pages) and not folder.not_imported
        if folder.is_other_format and listing.subfolders and not books:
            self._add_parts(listing)

    def _add_parts(self, listing: FolderListing) -> None:
        """Make a gallery's archives and the pages in its subfolders part of it."""
        folder = listing.folder
        folder.has_parts = True
        for name in listing.archives:
            self._lister.add_path(folder, f"{folder.locator}/{name}")
        try:
            for name, status in self._pages_below(folder.locator, listing.subfolders):
                folder.add(name, status)
        except GalleryError as error:
            folder.bad_entry = error
        if self.other_formats and listing.archives and not self._has_loose_pages(listing):
            folder.packed_in = archive_with_pages(listing.archives)
            if not (folder.packed_in or folder.images):
                folder.problem = why_unread(listing.archives)
        listing.archives = []

    @staticmethod
    def _has_loose_pages(listing: FolderListing) -> bool:
        """True if a gallery has any image but the cover of a CBZ, PDF or the like in it."""
        folder = listing.folder
        # A plain ZIP beside one picture may just as well hold that picture's layers.
        if folder.images != 1 or not all(map(is_named_as_book, listing.archives)):
            return folder.images > 0
        return local_books.count_pages(folder.locator, listing.files, listing.archives) > 0

    def _set_not_imported(self, listing: FolderListing) -> None:
        if (folder := listing.folder).is_candidate:
            return
        is_wrapper = archive_with_pages(listing.archives) is not None and not folder.images
        if folder.metadata and folder.locator and (folder.images or is_wrapper):
            folder.not_imported = OTHER_FORMATS_OFF
            if is_wrapper:
                listing.archives = []
        elif folder.file_count and gid_of(folder.locator):
            folder.not_imported = NO_METADATA_YET
        elif folder.images:
            folder.not_imported = NO_GID

    def _metadata(self, listing: FolderListing) -> Metadata | None:
        """Return another downloader's metadata in the folder, if it gives a gid.

        A folder of galleries can have an info.txt too, so the file must be read.
        """
        folder = listing.folder
        if not (self.other_formats and folder.metadata):
            return None
        with suppress(GalleryError):
            path = self.path(folder.locator)
            files = {name.lower(): ListedFile.stat(path, name) for name in folder.metadata}
            if found := read_metadata(files, leaf(folder.locator), None):
                return found[1]
        return None

    def _pages_below(self, locator: str, subfolders: list[str], prefix: str = "") -> Files:
        for name in subfolders:
            below = os.path.join(locator, name)
            # Programs keep their thumbnails in hidden folders.
            if name.startswith(".") or below.count("/") >= _MAX_DEPTH:
                continue
            listing = self._lister.listing(below)
            if listing and not self._is_separate_gallery(listing):
                deeper: list[str] = []
                for page, status in self._lister.direct_files(below, deeper, may_be_page):
                    yield f"{prefix}{name}/{page}", status
                yield from self._pages_below(below, deeper, f"{prefix}{name}/")

    def _is_separate_gallery(self, listing: FolderListing) -> bool:
        if listing.folder.has_galleryinfo:
            return True
        return (metadata := self._metadata(listing)) is not None and not metadata.is_fallback

    def _describes_archive(self, listing: FolderListing) -> bool:
        """True if the folder holds only the metadata of an archive that has its name.

        gallery-dl packs the pages into `X.cbz`, and leaves the metadata in the folder `X`.
        """
        folder = listing.folder
        return (
            self.other_formats
            and bool(folder.locator and folder.metadata)
            and not (folder.images or folder.has_galleryinfo or folder.problem or folder.bad_entry)
            and not (listing.archives or listing.subfolders or listing.external_links)
            and any(os.path.isfile(self.path(folder.locator + end)) for end in READABLE_SUFFIXES)
        )

    def _has_metadata_for_archive(self, listing: FolderListing) -> bool:
        """True if the folder's metadata also applies to the archive that has its name."""
        # While pages are still being packed, the archive would otherwise pass for a local book.
        return self._describes_archive(listing) or (
            self.local_books and self._metadata(listing) is not None
        )

    def _archive(self, locator: str, has_folder: bool) -> Folder | None:
        """Return an archive, or None if it is gone. `has_folder` says that one has its name."""
        archive = Folder(locator, is_archive=True, may_be_local=self.local_books)
        if self.other_formats and is_readable_archive(locator):
            archive.is_other_format = True
            self._lister.add_path(archive, locator)
            has_folder &= locator.endswith(READABLE_SUFFIXES)
            beside = self._lister.listing(without_archive_suffix(locator)) if has_folder else None
            if beside and archive.file_count and self._has_metadata_for_archive(beside):
                for name in beside.folder.metadata:
                    self._lister.add_path(archive, f"{beside.folder.locator}/{name}")
        elif is_readable_archive(locator):
            archive.not_imported = OTHER_FORMATS_OFF
        else:
            archive.not_imported = why_unread([locator])
        return archive if archive.file_count or not is_gone(self.path(locator)) else None

    def _descend(
        self, locator: str, in_gallery: bool, only: Collection[str] | None
    ) -> Iterator[Folder]:
        if locator.count("/") < _MAX_DEPTH:
            yield from self.walk(locator, in_gallery=in_gallery, only=only)
        else:
            cause = f"It lies more than {_MAX_DEPTH} folders deep"
            yield Folder(locator, problem=GalleryError(cause, "Move it nearer the top."))


def _next_names(folder: str, locators: Collection[str]) -> set[str]:
    """Return the names in `folder` that lead to these locators."""
    prefix = os.path.join(folder, "")
    return {path[len(prefix) :].partition("/")[0] for path in locators if path.startswith(prefix)}


def _linked_folder_error() -> GalleryError:
    return GalleryError(
        "It is reached through a symbolic link, and those are not followed",
        "Move or mount the real folder here, or add the link's name to paths.ignore.",
    )
