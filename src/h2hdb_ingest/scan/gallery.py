"""Reading one gallery in chunks: its metadata first, and then its files."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import GALLERYINFO, NO_ID, GalleryChunk, Seal, SourceFile
from h2hdb_ingest.policy.digests import NO_METADATA, ObservationDigest
from h2hdb_ingest.policy.formats import is_partial_download, without_archive_suffix
from h2hdb_ingest.policy.names import as_text, folded_stem, leaf, reading_order, storable_name
from h2hdb_ingest.policy.pages import is_named_thumbnail, may_be_page
from h2hdb_ingest.scan import limits, local_books
from h2hdb_ingest.scan.contents import ArchiveContents, Contents, FolderContents, open_contents
from h2hdb_ingest.scan.folder import NO_GID, Folder, unfinished
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.scan.metadata import comicinfo, ehviewer, info_json
from h2hdb_ingest.scan.metadata.readers import read_metadata
from h2hdb_ingest.scan.walk import Tree

_EHVIEWER_PAGE = re.compile(r"[0-9]{8}\.\w+")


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
        self._thumbnails: list[str] = []
        self._has_sidecars = False
        self._sorts_as: dict[str, str] = {}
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
            remaining = itertools.chain(self._lookahead or [], self._files)
            files = list(itertools.islice(remaining, count + 1))
            self.listed, self._lookahead = files[:count], files[count:]
        except GalleryError as error:
            self.problem = error

    def chunk(self) -> GalleryChunk | None:
        """Return the files just listed and hashed, or None if the gallery must be held back."""
        self.problem = self.problem or next((f.problem for f in self.listed if f.problem), None)
        if self.finished:
            self.close()
        if self.problem:
            return None
        files = []
        for listed in self.listed:
            name = GALLERYINFO if listed is self.info else storable_name(listed.disk_name)
            files.append(SourceFile(name, listed.disk_name, listed.sha256, listed.signature))
            self._digest.add(name, listed.sha256, listed.signature.size)
            self.racy |= listed.racy
        seal = None
        if self.finished:
            metadata = self.info.sha256 if self.info else NO_METADATA
            seal = Seal(self._digest.count, metadata, self._digest.finish(metadata))
        return GalleryChunk(
            self.folder.locator, self._header, tuple(files), seal, self._warnings, self._sorts_as
        )

    def close(self) -> None:
        if contents := self._contents:
            self._contents = None
            contents.close()

    def _list_files(self) -> Iterator[ListedFile]:
        contents = self._contents = open_contents(self._tree, self.folder)
        if info := self._read_header(contents):
            yield info
        for file in filter(self._is_content, contents.files()):
            limits.require_size(file.disk_name, file.signature.size, limits.MAX_FILE_BYTES)
            alias = storable_name(file.disk_name)
            if alias != file.disk_name and contents.has(alias):
                name = as_text(file.disk_name)
                cause = f"{name} would be recorded as {alias}, another file's name"
                raise GalleryError(cause, "Rename one of them.")
            yield file

    def _is_content(self, file: ListedFile) -> bool:
        if self._has_sidecars and info_json.is_sidecar(file.disk_name, ("json", "txt")):
            return False
        return file.disk_name not in self._thumbnails

    def _read_header(self, contents: Contents) -> ListedFile | None:
        inside, outside = contents.metadata(), self._metadata_outside(contents)
        files = outside | inside
        # Other downloaders write their metadata before the pages, or omit the download time.
        has_others = self._tree.other_formats and files.keys() != {GALLERYINFO}
        needs_stats = has_others or contents.gid_in_name is None
        listed = contents.files() if needs_stats else ()
        stats = _PageStats(listed, files.keys(), self.folder.may_be_local)
        if stats.sidecar:
            files.setdefault(leaf(stats.sidecar.disk_name).lower(), stats.sidecar)
        try:
            found = read_metadata(
                files,
                as_text(contents.name),
                contents.gid_in_name,
                stats.newest_ns,
                may_be_local=self.folder.may_be_local,
                fallbacks=outside.keys() - inside.keys(),
            )
        finally:
            self.racy = any(file.racy for file in files.values())
        if found is None:
            if self.folder.has_galleryinfo:
                raise GalleryError("The folder's name has no gid", "Rename it to 'Title [gid]'.")
            raise unfinished(stats.partial) if stats.partial else NO_GID.copy()
        self.info, metadata = found
        header = metadata.header
        source = as_text(leaf(self.info.disk_name)) if self.info else "Its name"
        is_local = self.folder.may_be_local and header.gid == NO_ID
        if not is_local:
            limits.require_gid(header.gid, self._max_gid)
            self.gid = header.gid
        if is_local or source.lower() != GALLERYINFO:
            self._require_complete(stats, metadata.page_count, is_local=is_local)
        self._header, warnings = limits.fit_header(header, source)
        self._warnings = metadata.warnings + warnings
        self._thumbnails = stats.thumbnails
        self._has_sidecars = source.lower().endswith(".json")
        if metadata.page_names:
            self._sorts_as = _stated_order(stats.pages, metadata.page_names)
        return self.info

    def _require_complete(self, stats: _PageStats, stated: int | None, *, is_local: bool) -> None:
        """Raise NotImportedError for an unfinished download, or a folder that is no book."""
        folder, count = self.folder, len(stats.pages)
        if stats.partial:
            raise unfinished(stats.partial)
        if is_local:
            local_books.require_book(folder.locator, stats.pages, is_archive=folder.is_archive)
        if count < (stated or 1):
            raise unfinished(f"it has {count:,} of {stated or 'its'} pages")

    def _metadata_outside(self, contents: Contents) -> dict[str, ListedFile]:
        """Return the metadata in the folder of an archive's name, and in its comment."""
        if not isinstance(contents, ArchiveContents):
            return {}
        beside = Folder(without_archive_suffix(self.folder.locator), metadata=self.folder.metadata)
        return FolderContents(self._tree, beside).metadata() | contents.comment()


class _PageStats:
    """A gallery's pages and their newest mtime, and what else its downloader left among them."""

    def __init__(
        self, files: Iterable[ListedFile], metadata_names: Collection[str], may_be_local: bool
    ) -> None:
        mtimes: dict[str, int] = {}
        # A message about any partial download.
        self.partial: str | None = None
        # The first of gallery-dl's JSON files for single pages.
        self.sidecar: ListedFile | None = None
        for file in files:
            if may_be_page(leaf(name := file.disk_name)):
                mtimes[name] = file.signature.modified_ns
            elif is_partial_download(name) or (
                may_be_local and local_books.is_temporary_page(name)
            ):
                self.partial = f"{as_text(name)} is still being written"
            elif info_json.is_sidecar(name) and not (
                self.sidecar and self.sidecar.disk_name < name
            ):
                self.sidecar = file
        self.thumbnails = _ehviewer_thumbnails(mtimes, metadata_names)
        self.pages = mtimes.keys() - self.thumbnails
        self.newest_ns = max((mtimes[page] for page in self.pages), default=0)


def _ehviewer_thumbnails(images: Collection[str], metadata_names: Collection[str]) -> list[str]:
    """Return the images named `thumb`, if the gallery is EhViewer's."""
    thumbnails = [path for path in images if is_named_thumbnail(leaf(path))]
    # Taggers write a ComicInfo.xml too, so with that alone the pages must have EhViewer's names.
    is_ehviewer = ehviewer.NAME in metadata_names or (
        comicinfo.NAME in metadata_names
        and all(_EHVIEWER_PAGE.fullmatch(leaf(path)) for path in {*images} - {*thumbnails})
    )
    return thumbnails if is_ehviewer else []


def _stated_order(paths: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """Map each page that `names` lists to the path whose place in natural order it takes.

    The listed pages swap places among themselves, so every other file stays where it is.
    """
    by_stem: dict[str, list[str]] = defaultdict(list)
    for path in sorted(paths, key=reading_order):
        by_stem[folded_stem(leaf(path))].append(path)
    listed = []
    for name in names:
        # The extension only breaks ties, since the pages may have been converted.
        if candidates := by_stem[folded_stem(leaf(name))]:
            listed.append(next((path for path in candidates if leaf(path) == name), candidates[0]))
            candidates.remove(listed[-1])
    return dict(zip(listed, sorted(listed, key=reading_order), strict=True))
