"""What a file's name says that it is: an archive, a downloader's metadata, or a leftover."""

import os

from h2hdb_ingest.model import GALLERYINFO

ZIP_SUFFIXES = (".zip", ".cbz")
ARCHIVE_SUFFIXES = (*ZIP_SUFFIXES, ".rar", ".cbr", ".7z", ".cb7")
PARTIAL_SUFFIXES = (".part", ".crdownload")
# In lower case, and in the order in which they are asked for a gallery's header.
METADATA_NAMES = (GALLERYINFO, "info.json", "info.txt", "comicinfo.xml", ".ehviewer")
_THUMBNAIL = ".thumb"


def is_zip(name: str) -> bool:
    return name.lower().endswith(ZIP_SUFFIXES)


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def is_partial(name: str) -> bool:
    return name.lower().endswith(PARTIAL_SUFFIXES)


def is_bookkeeping(leaf: str) -> bool:
    """Written by a downloader about a gallery, and so no part of it."""
    return leaf.lower() in METADATA_NAMES or _THUMBNAIL in (leaf, os.path.splitext(leaf)[0])


def without_archive_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_archive(name) else name
