"""The table of metadata formats, and reading a gallery's header from the first that applies."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import GALLERYINFO, NO_ID
from h2hdb_ingest.policy.names import as_text, leaf
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.scan.limits import require_size
from h2hdb_ingest.scan.metadata import comicinfo, ehviewer, eze, gallery_dl, galleryinfo, info_txt
from h2hdb_ingest.scan.metadata.common import GalleryContext, Metadata, file_time

MAX_GALLERYINFO_BYTES, MAX_METADATA_BYTES = 8 << 20, 2 << 20
# A page dated before 1980 has lost its mtime. It is clamped so that the download does not seem
# to lie within a year of UNKNOWN_UPLOAD.
_EARLIEST_NS = 10 * 366 * 86_400 * 10**9
_THUMBNAIL, _BACKUP = ".thumb", ".ehviewer_backup"

# By lower-case file name, in the order in which they are tried. A reader returns None if the
# file gives no gid, and raises GalleryError if it is malformed.
METADATA_READERS: dict[str, Callable[[bytes, GalleryContext], Metadata | None]] = {
    GALLERYINFO: galleryinfo.read,
    gallery_dl.NAME: lambda *file: gallery_dl.read(*file) or eze.read(*file),
    info_txt.NAME: info_txt.read,
    comicinfo.NAME.lower(): comicinfo.read,
    ehviewer.NAME: ehviewer.read,
}


def is_downloader_file(name: str) -> bool:
    """True for a downloader's metadata file or thumbnail, which is not gallery content."""
    return name.lower() in (*METADATA_READERS, _BACKUP) or os.path.splitext(name)[0] == _THUMBNAIL


def read_metadata(
    files: Mapping[str, ListedFile],
    name: str,
    gid_in_name: int | None,
    newest_page_ns: int = 0,
    *,
    may_be_local: bool = False,
) -> tuple[ListedFile | None, Metadata] | None:
    """Return the first file that gives a gid, with its metadata.

    If none does, return None, or with `may_be_local` the metadata of a local book with no ID.

    `files` is keyed by lower-case name. Any JSON file of a page is tried last. This blocks.
    """
    newest_page = file_time(max(newest_page_ns, _EARLIEST_NS))

    def read(kind: str) -> Metadata | None:
        file, data = files[kind], bytearray()
        limit = MAX_GALLERYINFO_BYTES if kind == GALLERYINFO else MAX_METADATA_BYTES
        require_size(file.disk_name, file.signature.size, limit)
        file.read(keep=data)  # One read feeds the parser and the hash, so they cannot disagree.
        if file.problem:
            raise file.problem
        modified, file_name = file_time(file.signature.modified_ns), as_text(leaf(file.disk_name))
        context = GalleryContext(name, gid_in_name, modified, newest_page, file_name)
        return METADATA_READERS.get(kind, gallery_dl.read)(bytes(data), context)

    kinds = [kind for kind in METADATA_READERS if kind in files]
    kinds += sorted(files.keys() - METADATA_READERS.keys())
    for position, kind in enumerate(kinds, start=1):
        if metadata := read(kind):
            # The other files may state the page count, which shows whether the download is
            # finished, or the order of the pages.
            for other in kinds[position:]:
                with suppress(GalleryError):
                    if more := read(other):
                        metadata = metadata._replace(
                            page_count=metadata.page_count or more.page_count,
                            page_names=metadata.page_names or more.page_names,
                        )
            return files[kind], metadata
    if may_be_local:
        context = GalleryContext(name, None, newest_page, newest_page)
        return None, Metadata(context.header(NO_ID, title=name))
    return None
