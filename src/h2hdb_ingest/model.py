"""The records that the packages share."""

import operator
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Protocol

# Also the name under which any other downloader's metadata file is recorded, since the core
# tells a gallery's metadata from its content by this name alone.
GALLERYINFO = "galleryinfo.txt"
COMICINFO = "ComicInfo.xml"
# Too old for its dates to make a repeat download due.
# Parsed times have no seconds, so none can equal it.
UNKNOWN_UPLOAD = datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)
# Far above any site's gids, and within MariaDB's limit.
FIRST_LOCAL_ID = 2**31
# The gid of a local book that has been read, until it gets its ID.
NO_ID = 0
# The name of a tag that its source gives no name.
UNTAGGED = "untagged"

type Format = Literal["jpeg", "webp", "original"]
# The values that the ComicInfo schema allows.
type AgeRating = Literal[
    "Unknown", "Adults Only 18+", "Early Childhood", "Everyone", "Everyone 10+", "G",
    "Kids to Adults", "M", "MA15+", "Mature 17+", "PG", "R18+", "Rating Pending", "Teen", "X18+",
]  # fmt: skip
# How two books that look alike are related.
type Relation = Literal["same", "contained", "variant"]


class Signature(NamedTuple):
    """A file's `stat` values. While they are unchanged, its bytes are assumed to be too."""

    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, stat: os.stat_result) -> Signature:
        return cls(stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    @classmethod
    def decode(cls, text: str) -> Signature:
        return cls(*map(int, text.split(":")))

    def encode(self) -> str:
        # Text, because union filesystems use inode numbers that overflow SQLite's integers.
        return ":".join(map(str, self))

    def narrowed(self) -> Signature:
        """Return the signature reduced to fit the store's signed 64-bit columns."""
        return Signature(self.device % 2**63, self.inode % 2**63, *self[2:])

    def matches(self, other: Signature, *, inodes: bool) -> bool:
        return self == other if inodes else self[2:] == other[2:]


class SourceFile(NamedTuple):
    """One file of a gallery. `disk_name` is its relative path, and `name` its catalog name."""

    name: str
    disk_name: str
    sha256: str
    signature: Signature


class Member(NamedTuple):
    """A source file, and whether it is left out of the book."""

    file: SourceFile
    excluded: bool


class Tag(NamedTuple):
    name: str
    value: str


@dataclass(frozen=True, slots=True)
class Header:
    """A gallery's metadata, from its name and its metadata file. Times are in UTC."""

    gid: int
    title: str
    comment: str
    uploader: str
    uploaded: datetime
    downloaded: datetime
    modified: datetime
    tags: tuple[Tag, ...]
    # The catalog does not store the rest.
    category: str = ""
    url: str = ""
    # The valid ComicInfo elements that its source states, and the file that states them.
    elements: Mapping[str, str] = field(default_factory=dict, hash=False)
    elements_from: str = ""
    # The attributes of each `Page` in its ComicInfo.xml.
    pages: tuple[Mapping[str, str], ...] = field(default=(), hash=False)
    # Its title in the original language, usually Japanese. Only the search uses it.
    original_title: str = ""

    @property
    def is_local(self) -> bool:
        """True for a local book. Its upload time stays unknown, so no repeat download is due."""
        return self.gid >= FIRST_LOCAL_ID and self.uploaded == UNKNOWN_UPLOAD

    def tag_values(self, *names: str) -> list[str]:
        return [tag.value for tag in self.tags if tag.name in names]


@dataclass(frozen=True, slots=True)
class Seal:
    """A gallery's file count and digests, computed once all of its files are hashed."""

    file_count: int
    metadata_sha256: str
    observation_sha256: str


@dataclass(frozen=True, slots=True)
class GalleryChunk:
    """Some of a gallery's files. Only its last chunk has the seal."""

    locator: str
    header: Header
    files: tuple[SourceFile, ...]
    seal: Seal | None
    warnings: tuple[str, ...]
    # If the metadata states an order, the path whose place in natural order each page takes.
    sorts_as: Mapping[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class Profile:
    """All settings that affect a book's bytes."""

    max_short_side: int
    format: Format = "jpeg"
    quality: int = 90
    series: bool | Literal["grouped"] = False
    age_rating: str | None = None
    # True for all books, or the languages that it applies to.
    right_to_left: bool | tuple[str, ...] = False
    default_language: str | None = None


class Artifact(NamedTuple):
    """A finished book. `name` is its POSIX path relative to the store."""

    name: str
    size: int
    modified: datetime


class BookRecord(NamedTuple):
    """What a book was built from. It is rebuilt when one of the two digests would differ."""

    files_sha256: str
    comicinfo_sha256: str
    page_count: int
    # The SHA-256 of each page's source file, in the order of the book's members.
    page_sources: bytes
    warnings: tuple[str, ...] = ()

    def page_hashes(self) -> list[str]:
        return self.page_sources.hex(" ", 32).split()


class Workload(NamedTuple):
    """A number of galleries, with their total files and bytes."""

    galleries: int = 0
    files: int = 0
    bytes: int = 0

    def plus(self, other: Workload) -> Workload:
        return Workload(*map(operator.add, self, other, strict=True))

    @property
    def work(self) -> int:
        """The estimated cost in bytes of pages, with 512 KiB of overhead for each gallery."""
        return self.bytes + (self.galleries << 19)


class Fingerprint(NamedTuple):
    """The 64-bit hashes and 32-bit page numbers of a book's non-blank pages, little-endian."""

    hashes: bytes
    numbers: bytes
    page_count: int
    coloured_pages: int


class LayoutInput(NamedTuple):
    """The inputs to a book's path in Komga's folder. Most layouts never load the header."""

    locator: str
    name: str
    uploaded: datetime
    load_header: Callable[[], Header]


class Placement(NamedTuple):
    """A book's path relative to Komga's folder, and its artifact's relative to the store."""

    path: str
    artifact: str


class Entry(NamedTuple):
    """A gallery's row in a snapshot: the decisions about it, and its book."""

    name: str
    locator: str
    gid: int
    repeats_pages: bool
    content_sha256: str | None
    duplicate_of: str | None
    selected: bool
    artifact: Artifact | None
    friendly_name: str | None


class Gallery(NamedTuple):
    """An entry with its source record, which is expensive to load."""

    entry: Entry
    header: Header
    seal: Seal
    manifest_sha256: str
    raw_content_sha256: str | None


# A gallery's position in a list, and a file's name, name on disk, hash and encoded signature.
type FileRow = Sequence[Any]


class Snapshot(Protocol):
    """The data from which a catalog build is staged. Galleries are ordered by key."""

    def entries(
        self, page_size: int, *, after_key: str = "", selected_only: bool = False
    ) -> AsyncIterator[list[Entry]]: ...

    def galleries(self, page_size: int) -> AsyncIterator[list[Gallery]]: ...

    def files(
        self, entries: Sequence[Entry], page_size: int
    ) -> AsyncIterator[Sequence[FileRow]]: ...

    async def spam_among(self, hashes: Sequence[str]) -> list[str]: ...


@dataclass(frozen=True, slots=True)
class Series:
    """A book's place in a series."""

    name: str
    # The name with all that tells it from other works and translations.
    folder: str
    volume: int | None
    number: str
    # Where the name came from: a metadata file's name, "title", "name", "parent folder" or "edits".
    origin: str


class BookMetadata(NamedTuple):
    gid: int
    title: str
    tags: tuple[Tag, ...]
    # Its language tags, and then any language that stands in for a missing one.
    languages: tuple[str, ...]
    # The ComicInfo elements that no tag or setting decides, and its source's `Page` attributes.
    elements: Mapping[str, str]
    pages: tuple[Mapping[str, str], ...]
    # The `Year`, `Month` and `Day` of its upload or else of its publication, as far as known.
    date: Mapping[str, str]
    series: Series
    # Which of `Series`, `Number` and `Volume` the user has set or cleared.
    edited: Mapping[str, str]

    def tag_values(self, *names: str) -> list[str]:
        return [tag.value for tag in self.tags if tag.name in names]
