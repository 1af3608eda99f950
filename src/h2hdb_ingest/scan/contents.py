"""Listing a gallery's files, in a folder, an archive, or a folder that holds an archive."""

import os
from collections.abc import Iterator
from functools import cached_property

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import GALLERYINFO, Signature
from h2hdb_ingest.policy import formats
from h2hdb_ingest.policy.names import as_text, gid_of, leaf
from h2hdb_ingest.policy.pages import may_be_page
from h2hdb_ingest.scan.folder import Folder
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.scan.metadata.readers import METADATA_READERS, is_downloader_file
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.sources.archive import REPACK, open_archive


class FolderContents:
    """The files of a gallery that is a folder. Methods block and may raise GalleryError."""

    def __init__(self, tree: Tree, folder: Folder) -> None:
        self.name, self.gid_in_name = leaf(folder.locator), gid_of(folder.locator)
        self._tree, self._folder = tree, folder
        self._path = tree.path(folder.locator)

    def metadata(self) -> dict[str, ListedFile]:
        """Return the metadata files by lower-case name."""
        others = self._folder.metadata if self._tree.other_formats else ()
        names = [*[GALLERYINFO] * self._folder.has_galleryinfo, *others]
        return {name.lower(): self._stat(name) for name in names}

    def files(self) -> Iterator[ListedFile]:
        """Yield the content files, then raise if the folder has changed since the walk."""
        relisted, other_formats = Folder(self._folder.locator), self._tree.other_formats
        for name, status in self._tree.files(self._folder.locator, parts=self._folder.has_parts):
            relisted.add(name, status)
            if not (is_downloader_file(name) if other_formats else name == GALLERYINFO):
                yield ListedFile(f"{self._path}/{name}", Signature.of(status), name)
        if not relisted.has_stamp(self._folder.stamp, inodes=False):
            raise GalleryError.changed("The folder")

    def has(self, name: str) -> bool:
        return os.path.lexists(f"{self._path}/{name}")

    def close(self) -> None:
        pass

    def _stat(self, name: str) -> ListedFile:
        try:
            return ListedFile(path := f"{self._path}/{name}", Signature.of(os.stat(path)), name)
        except FileNotFoundError:
            cause = f"There is no file named exactly {as_text(name)}"
            raise GalleryError(cause, "Spell its name in lower case.") from None
        except OSError as error:
            raise GalleryError.unreadable(as_text(name), error) from error


class ArchiveContents:
    """The members of a gallery that is an archive, treated like the files of a folder."""

    def __init__(self, tree: Tree, path: str, prefix: str = "") -> None:
        self._archive, self._prefix = open_archive(path), prefix
        self._names = [
            name
            for name in self._archive.members
            if not any(part in tree.ignored for part in name.split("/"))
        ]
        self.name = formats.without_archive_suffix(leaf(path))

    @property
    def gid_in_name(self) -> int | None:
        return gid_of(self.name) or gid_of(self._root_prefix.removesuffix("/"))

    def metadata(self) -> dict[str, ListedFile]:
        names = {
            name.removeprefix(self._root_prefix).lower(): name
            for name in self._names
            if name.startswith(self._root_prefix)
        }
        return {name: self._listed_file(names[name]) for name in METADATA_READERS if name in names}

    def files(self) -> Iterator[ListedFile]:
        for name in self._names:
            *folders, base_name = name.removeprefix(self._root_prefix).split("/")
            is_nested_page = may_be_page(base_name) and not any(f.startswith(".") for f in folders)
            if is_nested_page if folders else not is_downloader_file(base_name):
                yield self._listed_file(name)

    def has(self, name: str) -> bool:
        return name in self._archive.members

    def close(self) -> None:
        self._archive.close()

    @cached_property
    def _root_prefix(self) -> str:
        """The top-level folder that holds the metadata or else all members, if there is one."""
        if nested := next(filter(formats.is_archive, self._names), None):
            raise GalleryError(f"It holds another archive, {as_text(nested)}", REPACK)
        metadata_folders = {
            name.removesuffix(leaf(name))
            for name in self._names
            if name.count("/") <= 1 and leaf(name).lower() in METADATA_READERS
        }
        if len(metadata_folders) > 1 and "" not in metadata_folders:
            raise GalleryError("It holds several galleries", "Unpack it, or pack each on its own.")
        if metadata_folders:
            return min(metadata_folders)
        prefixes = {name[: name.find("/") + 1] for name in self._names}
        return prefixes.pop() if len(prefixes) == 1 else ""

    def _listed_file(self, name: str) -> ListedFile:
        archive = self._archive
        path, signature = f"{archive.path}/{name}", archive.signature_of(name)
        return ListedFile(path, signature, self._prefix + name, (archive, name))


class FolderWithArchive(FolderContents):
    """A folder that holds the metadata, with the pages in one archive inside it."""

    def __init__(self, tree: Tree, folder: Folder, archive: str) -> None:
        super().__init__(tree, folder)
        self._packed = ArchiveContents(tree, f"{self._path}/{archive}", f"{archive}/")

    def files(self) -> Iterator[ListedFile]:
        yield from self._packed.files()
        yield from (file for file in super().files() if file.disk_name != self._folder.packed_in)

    def close(self) -> None:
        self._packed.close()


type Contents = FolderContents | ArchiveContents


def open_contents(tree: Tree, folder: Folder) -> Contents:
    if folder.is_archive:
        return ArchiveContents(tree, tree.path(folder.locator))
    if folder.packed_in:
        return FolderWithArchive(tree, folder, folder.packed_in)
    return FolderContents(tree, folder)
