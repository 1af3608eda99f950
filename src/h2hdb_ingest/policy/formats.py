"""The table of container formats, and what a file's name says about its format."""

from typing import NamedTuple


class Container(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    # A subclass of `sources.archive.Archive`, as "module:class". It is imported on first use,
    # since readers lie in a higher layer. Files of a format without one are listed, not imported.
    reader: str | None = None


CONTAINERS = (
    Container("ZIP", (".zip", ".cbz"), "h2hdb_ingest.sources.zip:ZipArchive"),
    Container("RAR", (".rar", ".cbr")),
    Container("7z", (".7z", ".cb7")),
)

ARCHIVE_SUFFIXES = tuple(suffix for container in CONTAINERS for suffix in container.suffixes)
# For messages, such as "RAR or 7z".
READABLE_FORMATS = " or ".join(container.name for container in CONTAINERS if container.reader)
UNREADABLE_FORMATS = " or ".join(container.name for container in CONTAINERS if not container.reader)
_READERS = {suffix: container.reader for container in CONTAINERS for suffix in container.suffixes}
_PARTIAL_SUFFIXES = (".part", ".crdownload")


def archive_reader(name: str) -> str | None:
    """Return the reader for a file's suffix, or None if there is none."""
    return _READERS.get(name[name.rfind(".") :].lower())


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def is_readable_archive(name: str) -> bool:
    return archive_reader(name) is not None


def without_archive_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_archive(name) else name


def is_partial_download(name: str) -> bool:
    return name.lower().endswith(_PARTIAL_SUFFIXES)
