"""The table of metadata formats, and reading a gallery's header from the first that applies."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import GALLERYINFO
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.scan.limits import require_size
from h2hdb_ingest.scan.metadata import comicinfo, ehviewer, gallery_dl, galleryinfo, info_txt
from h2hdb_ingest.scan.metadata.common import GalleryContext, Metadata, file_time

MAX_GALLERYINFO_BYTES, MAX_METADATA_BYTES = 8 << 20, 2 << 20
# A page dated before 1980 has lost its mtime. It is clamped so that the download does not seem
# to lie within a year of UNKNOWN_UPLOAD.
_EARLIEST_NS = 10 * 366 * 86_400 * 10**9
_THUMBNAIL = ".thumb"

# By lower-case file name, in the order in which they are tried. A reader returns None if the
# file gives no gid, and raises GalleryError if it is malformed.
METADATA_READERS: dict[str, Callable[[bytes, GalleryContext], Metadata | None]] = {
    GALLERYINFO: galleryinfo.read,
    gallery_dl.NAME: gallery_dl.read,
    info_txt.NAME: info_txt.read,
    comicinfo.NAME.lower(): comicinfo.read,
    ehviewer.NAME: ehviewer.read,
}


def is_downloader_file(name: str) -> bool:
    """True for a downloader's metadata file or thumbnail, which is not gallery content."""
    return name.lower() in METADATA_READERS or _THUMBNAIL in (name, os.path.splitext(name)[0])


def read_metadata(
    files: Mapping[str, ListedFile], name: str, gid_in_name: int | None, newest_page_ns: int = 0
) -> tuple[ListedFile, Metadata] | None:
    """Return the first file that gives a gid, with its metadata, or None if none does.

    `files` is keyed by lower-case name. This blocks.
    """
    newest_page = file_time(max(newest_page_ns, _EARLIEST_NS))

    def read(kind: str) -> Metadata | None:
        file, data = files[kind], bytearray()
        limit = MAX_GALLERYINFO_BYTES if kind == GALLERYINFO else MAX_METADATA_BYTES
        require_size(file.disk_name, file.signature.size, limit)
        file.read(keep=data)  # One read feeds the parser and the hash, so they cannot disagree.
        if file.problem:
            raise file.problem
        modified = file_time(file.signature.modified_ns)
        return METADATA_READERS[kind](
            bytes(data), GalleryContext(name, gid_in_name, modified, newest_page)
        )

    for kind in (kinds := (kind for kind in METADATA_READERS if kind in files)):
        if metadata := read(kind):
            # A page count shows whether the download is finished, so look for one in the other
            # files. galleryinfo.txt is written last and needs none.
            while kind != GALLERYINFO and not metadata.page_count and (other := next(kinds, None)):
                with suppress(GalleryError):
                    metadata = metadata._replace(
                        page_count=more.page_count if (more := read(other)) else None
                    )
            return files[kind], metadata
    return None
