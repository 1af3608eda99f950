"""What a listing shows of a folder or an archive, and the reasons for not importing one."""

import os
from dataclasses import dataclass
from zlib import crc32

from h2hdb_ingest.errors import GalleryError, NotImportedError
from h2hdb_ingest.model import GALLERYINFO, Workload
from h2hdb_ingest.policy.formats import READABLE_FORMATS, is_first_volume, is_readable_archive
from h2hdb_ingest.policy.names import gid_of
from h2hdb_ingest.policy.pages import IMAGE_SUFFIXES, is_named_thumbnail
from h2hdb_ingest.scan.metadata.info_json import is_sidecar
from h2hdb_ingest.scan.metadata.readers import METADATA_READERS
from h2hdb_ingest.sources.archive import REPACK, Archive

OTHER_FORMATS_OFF = NotImportedError(
    "It is an archive or another downloader's folder, and paths.other_formats is off",
    "Set it to true.",
)
UNREADABLE_FORMAT = NotImportedError(
    f"Its format is not read; only {READABLE_FORMATS} are",
    "Convert it to a CBZ, or add its name to paths.ignore. A compressed tar must end in .cbt.",
)
MULTI_VOLUME = NotImportedError("It is one volume of a multi-volume archive", REPACK)
SEVERAL_ARCHIVES = NotImportedError(
    "It has a gallery's metadata beside several archives, which may be galleries themselves",
    "Move that metadata and its pages into a folder of their own.",
)
NO_GID = NotImportedError(
    "It has no metadata that gives it a gid",
    "Set paths.local_books to true, or add the metadata of its downloader.",
)
NO_IMAGES = NotImportedError("It has no images", "Remove it, or add its name to paths.ignore.")
NO_METADATA_YET = NotImportedError(
    "It is unfinished: it has no galleryinfo.txt, so no gid is known for certain",
    "Let the download finish, or add that file.",
)


@dataclass(slots=True)
class Folder:
    """A summary of a folder or an archive, made from file names and `stat` alone."""

    locator: str
    has_galleryinfo: bool = False
    # The names of other downloaders' metadata files. An archive's lie in the folder of its name.
    metadata: tuple[str, ...] = ()
    is_archive: bool = False
    # An archive or another downloader's folder: its metadata must be read to find a gid.
    is_other_format: bool = False
    # True if it is a local book unless its metadata gives a gid.
    may_be_local: bool = False
    # True if its files include its archives and the pages in its subfolders.
    has_parts: bool = False
    # The name of the archive that holds its pages, if there is one.
    packed_in: str | None = None
    # That archive, or the one that it is, if a worker has had to list it.
    unpacked: Archive | None = None
    images: int = 0
    file_count: int = 0
    bytes: int = 0
    newest_ns: int = 0
    problem: GalleryError | None = None
    # A problem with one entry matters only if the folder turns out to be a gallery.
    bad_entry: GalleryError | None = None
    not_imported: NotImportedError | None = None
    _hash_sum: int = 0
    _inode_sum: int = 0

    def add(self, name: str, status: os.stat_result) -> None:
        # This runs for every file on every pass. hash() is stable across processes for integers
        # but not for strings. The hashes are summed because listing order can vary.
        name_crc, changed_ns = crc32(name.encode("utf-8", "surrogateescape")), status.st_ctime_ns
        self._hash_sum += hash((name_crc, status.st_size, status.st_mtime_ns, changed_ns))
        self._inode_sum += status.st_dev + status.st_ino
        self.file_count += 1
        self.bytes += status.st_size
        if changed_ns > self.newest_ns:
            self.newest_ns = changed_ns
        if (lower := name.lower()).endswith(IMAGE_SUFFIXES):
            self.images += not is_named_thumbnail(name)
        elif lower == GALLERYINFO:
            self.has_galleryinfo = True
        elif lower in METADATA_READERS:
            self.metadata += (name,)
        elif is_sidecar(name):  # They all describe the gallery, so only the first is kept.
            first = min([name, *filter(is_sidecar, self.metadata)])
            self.metadata = (*(kept for kept in self.metadata if not is_sidecar(kept)), first)

    @property
    def workload(self) -> Workload:
        return Workload(1, self.file_count, self.bytes)

    @property
    def stamp(self) -> str:
        """A checksum of the files' names and signatures. It changes when any file does."""
        return f"{self._hash_sum + bool(self.bad_entry):x}:{self._inode_sum:x}"

    def has_stamp(self, stamp: str | None, *, inodes: bool) -> bool:
        if stamp is None or self.problem:
            return False
        return stamp == self.stamp if inodes else stamp.split(":")[0] == self.stamp.split(":")[0]

    @property
    def is_candidate(self) -> bool:
        """True if it may hold a gallery or could not be listed."""
        return self.has_galleryinfo or self.is_other_format or self.problem is not None

    @property
    def is_gallery(self) -> bool:
        """True if it has a galleryinfo.txt and a gid in its name."""
        return self.has_galleryinfo and gid_of(self.locator) is not None

    @property
    def may_be_gallery(self) -> bool:
        return self.is_other_format or self.is_gallery


def why_unread(archives: list[str]) -> NotImportedError:
    """Return why no pages are taken from these archives of one gallery."""
    if any(map(is_readable_archive, archives)):
        return SEVERAL_ARCHIVES
    return MULTI_VOLUME if any(map(is_first_volume, archives)) else UNREADABLE_FORMAT


def unfinished(detail: str) -> NotImportedError:
    return NotImportedError(f"It is unfinished: {detail}", "Let the download finish, or repeat it.")
