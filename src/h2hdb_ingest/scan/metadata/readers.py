"""The table of metadata formats, and reading a gallery's header from the first that applies."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import GALLERYINFO, NO_ID, Header, Tag
from h2hdb_ingest.policy.comicinfo import DATE
from h2hdb_ingest.policy.metadata import without_translator
from h2hdb_ingest.policy.names import as_text, leaf
from h2hdb_ingest.policy.titles import parse_title
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.scan.limits import require_size
from h2hdb_ingest.scan.metadata import comicinfo, ehviewer, galleryinfo, info_json, info_txt
from h2hdb_ingest.scan.metadata.common import GalleryContext, Metadata, file_time

_MAX_GALLERYINFO_BYTES, _MAX_METADATA_BYTES = 8 << 20, 2 << 20
# A page dated before 1980 has lost its mtime. It is clamped so that the download does not seem
# to lie within a year of UNKNOWN_UPLOAD.
_EARLIEST_NS = 10 * 366 * 86_400 * 10**9
_THUMBNAIL, _BACKUP = ".thumb", ".ehviewer_backup"
# What tells a downloader's damaged or half-written file from release notes of the same name.
_DOWNLOADER_SIGNS = re.compile(
    rb'"(gid|category|gallery_info)"|^(Category|Uploader|Posted):|E-Hentai Downloader|\A\s*\Z',
    re.MULTILINE,
)

# By lower-case file name, in the order in which they are tried. A reader raises GalleryError if
# the file is malformed. If the file gives no gid, it returns None or a header with NO_ID.
METADATA_READERS: dict[str, Callable[[bytes, GalleryContext], Metadata | None]] = {
    GALLERYINFO: galleryinfo.read,
    info_json.NAME: info_json.read,
    info_txt.NAME: info_txt.read,
    comicinfo.NAME: comicinfo.read,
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
    fallbacks: Collection[str] = (),
) -> tuple[ListedFile | None, Metadata] | None:
    """Return the first file that gives a gid, with its metadata.

    If none does, return None, or with `may_be_local` the metadata of a local book with no ID.

    `files` is keyed by lower-case name. Any JSON file of a page is tried last, and `fallbacks`
    count only if no other gives a gid. This blocks.
    """
    newest_page = file_time(max(newest_page_ns, _EARLIEST_NS))
    context = GalleryContext(name, gid_in_name, newest_page, newest_page, may_be_local=may_be_local)
    found: dict[str, Metadata] = {}
    with_gid, comicinfo_error = [], None
    kinds = [kind for kind in METADATA_READERS if kind in files]
    for kind in kinds + sorted(files.keys() - METADATA_READERS.keys()):
        try:
            if metadata := _read(kind, files[kind], context):
                found[kind] = metadata
                # A file that states the gid 0 counts, so that it is refused for that.
                if metadata.header.gid != NO_ID or not (may_be_local or kind == comicinfo.NAME):
                    with_gid.append(kind)
        except GalleryError as error:
            if kind == comicinfo.NAME and not error.transient:
                comicinfo_error = error
            elif kind == comicinfo.NAME or not with_gid:
                raise
    source = min(with_gid, key=lambda k: k in fallbacks or found[k].is_fallback, default=None)
    if source:
        metadata = _with_missing_fields(found[source], found)
    elif may_be_local:
        source = min(found, key=lambda kind: kind == comicinfo.NAME, default=None)
        metadata = found[source] if source else Metadata(context.header(NO_ID))
        metadata = metadata._replace(header=_local_header(metadata.header, found, name))
    elif comicinfo_error:
        raise comicinfo_error
    else:
        return None
    if comicinfo_error:
        metadata = metadata._replace(warnings=(f"{comicinfo_error.cause}; the file is ignored",))
    elif stated := found.get(comicinfo.NAME):
        metadata = metadata._replace(header=_with_comicinfo(metadata.header, stated.header))
    return files[source] if source else None, metadata


def _read(kind: str, file: ListedFile, context: GalleryContext) -> Metadata | None:
    # In a local book, a file with so common a name may be no downloader's at all.
    has_common_name = kind not in (GALLERYINFO, comicinfo.NAME, ehviewer.NAME)
    may_be_unrelated = context.may_be_local and has_common_name
    limit = _MAX_GALLERYINFO_BYTES if kind == GALLERYINFO else _MAX_METADATA_BYTES
    if may_be_unrelated and file.signature.size > limit:
        return None
    require_size(file.disk_name, file.signature.size, limit)
    data = bytearray()
    file.read(keep=data)  # One read feeds the parser and the hash, so they agree.
    if file.problem:
        raise file.problem
    context = context._replace(
        modified=file_time(file.signature.modified_ns), file_name=as_text(leaf(file.disk_name))
    )
    try:
        return METADATA_READERS.get(kind, info_json.read)(bytes(data), context)
    except GalleryError:
        if may_be_unrelated and not _DOWNLOADER_SIGNS.search(data.replace(b"\0", b"")):
            return None
        raise


def _with_missing_fields(metadata: Metadata, found: Mapping[str, Metadata]) -> Metadata:
    """Add the page count, the pages' order and the original title from any file that has them."""
    for other in found.values():
        original_title = metadata.header.original_title or other.header.original_title
        metadata = metadata._replace(
            header=replace(metadata.header, original_title=original_title),
            page_count=metadata.page_count or other.page_count,
            page_names=metadata.page_names or other.page_names,
        )
    return metadata


def _with_comicinfo(header: Header, stated: Header) -> Header:
    # Parts of two dates must not mix.
    replaced = DATE if "Year" in stated.elements else ()
    own = {name: text for name, text in header.elements.items() if name not in replaced}
    return replace(
        header,
        elements={**own, **stated.elements},
        elements_from=stated.elements_from if "Series" in stated.elements else header.elements_from,
        pages=stated.pages,
    )


def _local_header(header: Header, found: Mapping[str, Metadata], name: str) -> Header:
    """Give a local book the tags of all its files. Its name fills in what they lack."""
    tags = [tag for metadata in found.values() for tag in metadata.header.tags]
    parsed, stated = without_translator(parse_title(name), name), {tag.name for tag in tags}
    named = {"artist": parsed.artist, "group": parsed.group, "language": parsed.language}
    tags += [Tag(kind, value) for kind, value in named.items() if value and kind not in stated]
    return replace(header, title=header.title or name, tags=tuple(dict.fromkeys(tags)))
