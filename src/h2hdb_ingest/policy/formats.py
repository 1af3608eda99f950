"""The table of container formats, and what a file's name and first bytes say about its format."""

import re
from collections.abc import Iterable
from typing import NamedTuple

HEAD_BYTES = 1024


class Container(NamedTuple):
    name: str
    # The last of these is the one that books have.
    suffixes: tuple[str, ...]
    # A pattern for its first bytes.
    signature: bytes
    # A `sources.unpacking.Unpacker`, as "module:function". Only workers import it. A format
    # without one is read in place.
    unpacker: str | None = None
    # True if such a file often comes with a gallery, and then does not hold its pages.
    is_often_extra: bool = False


ZIP = Container("ZIP", (".zip", ".cbz"), rb"PK(\x03\x04|\x05\x06|\x07\x08)")
# The signatures are tried in this order, since an archive's first member can be a PDF.
CONTAINERS = (
    ZIP,
    Container("RAR", (".rar", ".cbr"), rb"Rar!\x1a\x07", "h2hdb_ingest.sources.rar:members"),
    Container(
        "7z", (".7z", ".cb7"), rb"7z\xbc\xaf'\x1c", "h2hdb_ingest.sources.libarchive:seven_zip"
    ),
    Container(
        "tar",
        (".tar", ".cbt"),
        # Plain, or compressed with gzip, bzip2, xz or zstd.
        rb".{257}ustar|\x1f\x8b\x08|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd",
        "h2hdb_ingest.sources.tar:members",
        is_often_extra=True,
    ),
    Container("PDF", (".pdf",), rb".*%PDF-", "h2hdb_ingest.sources.pdf:pages", is_often_extra=True),
)
# Books that are only listed. A split archive is listed by its first volume.
_OTHER_BOOKS = (".epub", ".kepub", ".mobi", ".azw", ".azw3", ".kfx", ".fb2", ".djvu", ".djv")
_OTHER_ARCHIVES = (".cba", ".ace", ".lzh", ".zipx")
_COMPRESSED_TARS = (".tgz", ".tar.gz", ".tar.xz", ".tar.bz2", ".tar.zst")
_FIRST_VOLUMES = (".zip.001", ".cbz.001", ".7z.001", ".cb7.001", ".rar.001")

_BY_SUFFIX = {suffix: container for container in CONTAINERS for suffix in container.suffixes}
READABLE_SUFFIXES = tuple(_BY_SUFFIX)
ARCHIVE_SUFFIXES = (
    *READABLE_SUFFIXES,
    *_OTHER_BOOKS,
    *_OTHER_ARCHIVES,
    *_COMPRESSED_TARS,
    *_FIRST_VOLUMES,
)
READABLE_FORMATS = f"{', '.join(c.name for c in CONTAINERS[:-1])} and {CONTAINERS[-1].name}"
_VOLUME = re.compile(r"\.part[0-9]+\.(rar|cbr)\Z", re.IGNORECASE)
_PARTIAL_SUFFIXES = (".part", ".crdownload", ".partial", ".download", ".!qb", ".!ut", ".aria2")


def container_of(name: str, head: bytes = b"") -> Container | None:
    """Return the format that a file's first bytes indicate, or else that of its suffix."""
    if head and (found := [c for c in CONTAINERS if re.match(c.signature, head, re.DOTALL)]):
        return found[0]
    return _BY_SUFFIX.get(name[name.rfind(".") :].lower())


def is_archive(name: str) -> bool:
    """True for any file that may hold a book, whether or not its format is read."""
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def is_readable_archive(name: str) -> bool:
    return container_of(name) is not None


def is_page_archive(name: str) -> bool:
    """True for an archive that probably holds pages even if there are others beside it."""
    return (container := container_of(name)) is not None and not container.is_often_extra


def is_named_as_book(name: str) -> bool:
    """True for a suffix such as `.cbz` or `.pdf`, and False for one such as `.zip`."""
    return any(name.lower().endswith(container.suffixes[-1]) for container in CONTAINERS)


def is_first_volume(name: str) -> bool:
    return name.lower().endswith(_FIRST_VOLUMES)


def archive_with_pages(names: Iterable[str]) -> str | None:
    """Return the one among a folder's archives that holds its pages, or None if that is unclear."""
    readable = sorted(filter(is_readable_archive, names))
    likely = [*filter(is_page_archive, readable)] or readable
    # Volumes count as one archive, so that its reader can say why it is refused.
    return likely[0] if len({_VOLUME.sub("", name) for name in likely}) == 1 else None


def without_archive_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_archive(name) else name


def is_partial_download(name: str) -> bool:
    return name.lower().endswith(_PARTIAL_SUFFIXES)
