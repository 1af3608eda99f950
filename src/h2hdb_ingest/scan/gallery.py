"""Reading one gallery in chunks: its metadata first, and then its files."""

import itertools
from collections.abc import Iterable, Iterator

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import GALLERYINFO, GalleryChunk, Seal, SourceFile
from h2hdb_ingest.policy.digests import ObservationDigest
from h2hdb_ingest.policy.formats import is_partial_download
from h2hdb_ingest.policy.names import as_text, leaf, storable_name
from h2hdb_ingest.policy.pages import may_be_page
from h2hdb_ingest.scan import limits
from h2hdb_ingest.scan.contents import Contents, open_contents
from h2hdb_ingest.scan.folder import NO_GID, Folder, unfinished
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.scan.metadata.readers import read_metadata
from h2hdb_ingest.scan.walk import Tree


class GalleryReader:
    """Reads one gallery. Call `list_next`, hash `listed` and call `chunk` until `finished`."""

    def __init__(self, tree: Tree, folder: Folder, max_gid: int) -> None:
        self.folder = folder
        self.problem = folder.problem or folder.bad_entry or limits.locator_problem(folder.locator)
        self.listed: list[ListedFile] = []
        self.info: ListedFile | None = None
        # Set once the metadata is read, even if the gallery is then held back.
        self.gid: int | None = None
        self.racy = False
        self._tree = tree
        self._max_gid = max_gid
        self._contents: Contents | None = None
        self._digest = ObservationDigest()
        self._files = self._list_files()
        self._lookahead: list[ListedFile] | None = None

    @property
    def finished(self) -> bool:
        return self.problem is not None or self._lookahead == []

    def list_next(self, count: int) -> None:
        """List up to `count` more files. This blocks, and stores any error in `problem`."""
        self.listed = []
        if self.problem:
            return
        try:
            # Take one extra file, to learn whether this is the last chunk.
            files = list(
                itertools.islice(itertools.chain(self._lookahead or [], self._files), count + 1)
            )
            self.listed, self._lookahead = files[:count], files[count:]
        except GalleryError as error:
            self.problem = error

    def chunk(self) -> GalleryChunk | None:
        """Return the files just listed and hashed, or None if the gallery must be held back."""
        self.problem = self.problem or next((f.problem for f in self.listed if f.problem), None)
        if self.finished:
            self.close()
        if self.problem or not self.info:
            return None
        files = []
        for listed in self.listed:
            name = GALLERYINFO if listed is self.info else storable_name(listed.disk_name)
            files.append(SourceFile(name, listed.disk_name, listed.sha256, listed.signature))
            self._digest.add(name, listed.sha256, listed.signature.size)
            self.racy |= listed.racy
        seal = None
        if self.finished:
            metadata = self.info.sha256
            seal = Seal(self._digest.count, metadata, self._digest.finish(metadata))
        return GalleryChunk(self.folder.locator, self._header, tuple(files), seal, self._warnings)

    def close(self) -> None:
        if contents := self._contents:
            self._contents = None
            contents.close()

    def _list_files(self) -> Iterator[ListedFile]:
        contents = self._contents = open_contents(self._tree, self.folder)
        yield self._read_header(contents)
        for file in contents.files():
            limits.require_size(file.disk_name, file.signature.size, limits.MAX_FILE_BYTES)
            alias = storable_name(file.disk_name)
            if alias != file.disk_name and contents.has(alias):
                cause = (
                    f"{as_text(file.disk_name)} would be recorded as {alias}, another file's name"
                )
                raise GalleryError(cause, "Rename one of them.")
            yield file

    def _read_header(self, contents: Contents) -> ListedFile:
        files = contents.metadata()
        # Only other downloaders need these: they write metadata first, or omit the download time.
        stats = _PageStats(contents.files() if files.keys() - {GALLERYINFO} else [])
        try:
            found = read_metadata(
                files, as_text(contents.name), contents.gid_in_name, stats.newest_ns
            )
        finally:
            self.racy = any(file.racy for file in files.values())
        if found is None:
            if self.folder.has_galleryinfo:
                raise GalleryError("The folder's name has no gid", "Rename it to 'Title [gid]'.")
            raise unfinished(stats.partial) if stats.partial else NO_GID.copy()
        self.info, (header, page_count) = found
        limits.require_gid(header.gid, self._max_gid)
        self.gid, source = header.gid, leaf(self.info.disk_name)
        if source.lower() != GALLERYINFO:
            if stats.partial:
                raise unfinished(stats.partial)
            if stats.pages < (page_count or 1):
                raise unfinished(f"it has {stats.pages:,} of {page_count or 'its'} pages")
        self._header, self._warnings = limits.fit_header(header, source)
        return self.info


class _PageStats:
    """The page count, the newest page's mtime, and a message about any partial download."""

    def __init__(self, files: Iterable[ListedFile]) -> None:
        self.pages = self.newest_ns = 0
        self.partial: str | None = None
        for file in files:
            if may_be_page(leaf(file.disk_name)):
                self.pages += 1
                self.newest_ns = max(self.newest_ns, file.signature.modified_ns)
            elif is_partial_download(file.disk_name):
                self.partial = f"{as_text(file.disk_name)} is still being written"
