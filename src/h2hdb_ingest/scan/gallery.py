"""Reading one gallery, a bounded chunk of files at a time."""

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
from h2hdb_ingest.scan.metadata.readers import identify
from h2hdb_ingest.scan.walk import Tree


class GalleryReader:
    """Takes a gallery through `list_next`, hashing, and `chunk` until it is `finished`."""

    def __init__(self, tree: Tree, folder: Folder, max_gid: int) -> None:
        self.folder = folder
        self.problem = folder.problem or folder.bad_entry or limits.locator_problem(folder.locator)
        self.listed: list[ListedFile] = []
        self.info: ListedFile | None = None
        # As its metadata gives it, even if the gallery is then held back.
        self.gid: int | None = None
        self.racy = False
        self._tree = tree
        self._max_gid = max_gid
        self._contents: Contents | None = None
        self._digest = ObservationDigest()
        self._files = self._list_files()
        self._ahead: list[ListedFile] | None = None

    @property
    def finished(self) -> bool:
        return self.problem is not None or self._ahead == []

    def list_next(self, count: int) -> None:
        """List up to `count` more files. Blocks; a failure is kept as a value."""
        self.listed = []
        if self.problem:
            return
        try:
            # One more, which tells whether these are the last.
            files = list(
                itertools.islice(itertools.chain(self._ahead or [], self._files), count + 1)
            )
            self.listed, self._ahead = files[:count], files[count:]
        except GalleryError as error:
            self.problem = error

    def chunk(self) -> GalleryChunk | None:
        """The files just listed and hashed, or None if the gallery must be held back."""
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
        # Only the other downloaders write their metadata first, or leave out the download time.
        tally = _Tally(contents.files() if files.keys() - {GALLERYINFO} else [])
        try:
            found = identify(files, as_text(contents.name), contents.gid_in_name, tally.newest_ns)
        finally:
            self.racy = any(file.racy for file in files.values())
        if found is None:
            if self.folder.has_info:
                raise GalleryError("The folder's name has no gid", "Rename it to 'Title [gid]'.")
            raise unfinished(tally.partial) if tally.partial else NO_GID.copy()
        self.info, (header, page_count) = found
        limits.require_gid(header.gid, self._max_gid)
        self.gid, source = header.gid, leaf(self.info.disk_name)
        if source.lower() != GALLERYINFO:
            if tally.partial:
                raise unfinished(tally.partial)
            if tally.pages < (page_count or 1):
                raise unfinished(f"it has {tally.pages:,} of {page_count or 'its'} pages")
        self._header, self._warnings = limits.fit_header(header, source)
        return self.info


class _Tally:
    def __init__(self, files: Iterable[ListedFile]) -> None:
        self.pages = self.newest_ns = 0
        self.partial: str | None = None
        for file in files:
            if may_be_page(leaf(file.disk_name)):
                self.pages += 1
                self.newest_ns = max(self.newest_ns, file.signature.modified_ns)
            elif is_partial_download(file.disk_name):
                self.partial = f"{as_text(file.disk_name)} is still being written"
