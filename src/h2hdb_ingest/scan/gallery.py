"""Reading one gallery, a bounded chunk of files at a time."""

import itertools
import os
from collections.abc import Iterator

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import GALLERYINFO, GalleryChunk, Seal, Signature, SourceFile
from h2hdb_ingest.policy.digests import ObservationDigest
from h2hdb_ingest.policy.names import as_text, gid_of, leaf, storable_name
from h2hdb_ingest.scan import limits
from h2hdb_ingest.scan.galleryinfo import modified_time, parse_galleryinfo
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.scan.walk import Folder, Tree


class GalleryReader:
    """Takes a gallery through `list_next`, hashing, and `chunk` until it is `finished`."""

    def __init__(self, tree: Tree, folder: Folder, max_gid: int) -> None:
        self.folder = folder
        self.problem = folder.problem or folder.bad_entry
        self.listed: list[ListedFile] = []
        self.racy = False
        self._tree = tree
        self._max_gid = max_gid
        self._relisted = Folder(folder.locator)
        self._digest = ObservationDigest()
        self._files = self._list_files()

    @property
    def finished(self) -> bool:
        return self.problem is not None or self._relisted.file_count >= self.folder.file_count

    def list_next(self, count: int) -> None:
        """List up to `count` more files. Blocks; a failure is kept as a value."""
        self.listed = []
        if self.problem:
            return
        wanted = min(count, self.folder.file_count - self._relisted.file_count)
        try:
            self.listed = list(itertools.islice(self._files, wanted))
            if len(self.listed) < wanted or (self.finished and not self._is_as_walked()):
                raise GalleryError.changed("The folder")
        except GalleryError as error:
            self.listed, self.problem = [], error

    def chunk(self) -> GalleryChunk | None:
        """The files just listed and hashed, or None if the gallery must be held back."""
        self.problem = self.problem or next((f.problem for f in self.listed if f.problem), None)
        if self.problem:
            return None
        files = []
        for listed in self.listed:
            disk_name = leaf(listed.path)
            file = SourceFile(storable_name(disk_name), disk_name, listed.sha256, listed.signature)
            self._digest.add(file.name, file.sha256, file.signature.size)
            self.racy |= listed.racy
            files.append(file)
        seal = None
        if self.finished:
            metadata = self.info.sha256
            seal = Seal(self._digest.count, metadata, self._digest.finish(metadata))
        return GalleryChunk(self.folder.locator, self._header, tuple(files), seal, self._warnings)

    def _is_as_walked(self) -> bool:
        no_more = next(self._files, None) is None
        return no_more and self._relisted.has_stamp(self.folder.stamp, inodes=False)

    def _list_files(self) -> Iterator[ListedFile]:
        self._read_header()
        path = self._tree.path(self.folder.locator)
        for name, status in self._tree.files(self.folder.locator):
            signature = Signature.of(status)
            limits.require_size(name, signature.size, limits.MAX_FILE_BYTES)
            if (alias := storable_name(name)) != name and os.path.lexists(f"{path}/{alias}"):
                cause = (
                    f"{as_text(name)} would be recorded as {alias}, which is another file's name"
                )
                raise GalleryError(cause, "Rename one of them.")
            self._relisted.add(name, status)
            if name != GALLERYINFO:
                yield ListedFile(f"{path}/{name}", signature)
            elif signature.matches(self.info.signature, inodes=False):
                yield self.info

    def _read_header(self) -> None:
        if problem := limits.locator_problem(self.folder.locator, self._max_gid):
            raise problem
        gid = gid_of(self.folder.locator) or 0
        path = f"{self._tree.path(self.folder.locator)}/{GALLERYINFO}"
        try:
            self.info = ListedFile(path, Signature.of(os.stat(path)))
        except FileNotFoundError:
            cause = f"There is no file named exactly {GALLERYINFO}"
            raise GalleryError(cause, "Spell its name in lower case.") from None
        except OSError as error:
            raise GalleryError.unreadable(GALLERYINFO, error) from error
        limits.require_size(GALLERYINFO, self.info.signature.size, limits.MAX_GALLERYINFO_BYTES)
        # One read feeds both the parser and the hash, so they cannot disagree.
        data = bytearray()
        self.info.read(keep=data)
        self.racy = self.info.racy
        if self.info.problem:
            raise self.info.problem
        modified = modified_time(self.info.signature.modified_ns)
        self._header, self._warnings = limits.fit_header(
            parse_galleryinfo(bytes(data), gid, modified)
        )
