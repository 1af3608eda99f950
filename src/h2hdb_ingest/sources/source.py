"""Opening a gallery's files, and checking that they are still the ones that were hashed."""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, cast

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import Member, Signature, SourceFile
from h2hdb_ingest.policy.formats import is_readable_archive
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.sources.archive import Archive, detect_container
from h2hdb_ingest.sources.stable import StableFile, StableStream
from h2hdb_ingest.sources.unpacking import BLOCK_BYTES, UnpackedArchive
from h2hdb_ingest.sources.zip import ZipArchive

_open_lock = threading.Lock()

# The content, its signature, and its SHA-256 if that is known without reading it.
type _Opened = tuple[IO[bytes], Signature, str | None]


@dataclass(frozen=True, slots=True)
class GalleryFiles:
    """A gallery's folder or archive. It can be pickled for a worker until it is first read.

    Members of a container other than a ZIP can be opened only after `workers.containers.unpack`.
    """

    path: Path
    # In reading order. It is iterated several times, so it can page through a database.
    members: Iterable[Member] = ()
    _archives: dict[str, Archive] = field(default_factory=dict, compare=False)

    @contextmanager
    def open(self, file: SourceFile) -> Iterator[IO[bytes]]:
        """Open a file, and check before and after the block that it is the one that was hashed.

        Any problem with the file raises GalleryError, so an OSError in the block has another cause.
        """
        with self._open_unchecked(file.disk_name) as (content, signature, sha256):
            if sha256:
                is_same = sha256 == file.sha256
            else:  # Some filesystems change a signature for no reason; then the hash decides.
                is_same = signature == file.signature or self._has_hash(file, signature)
            if not is_same:
                raise GalleryError.changed(as_text(file.disk_name))
            yield content

    def read(self, file: SourceFile) -> bytes:
        with self.open(file) as content:
            return content.read(self.size_of(file))

    def size_of(self, file: SourceFile) -> int:
        """Return an open file's length. A PDF's rendered page has another size on record."""
        if place := self._locate(file.disk_name):
            path, member = place
            if isinstance(archive := self._archive(path), UnpackedArchive):
                return archive.places[member][1]
        return file.signature.size

    def packed_members(self, files: Iterable[SourceFile]) -> dict[str, set[str]]:
        """Return the members among these files that must be unpacked first, by their container."""
        members: dict[str, set[str]] = {}
        needs_unpacking = cache(lambda path: detect_container(path).unpacker)
        for file in files:
            if (place := self._locate(file.disk_name)) and needs_unpacking(place[0]):
                members.setdefault(place[0], set()).add(place[1])
        return members

    def add_unpacked(self, archive: UnpackedArchive) -> None:
        self._archives[archive.path] = archive

    def close(self) -> None:
        while self._archives:
            self._archives.popitem()[1].close()

    @contextmanager
    def _open_unchecked(self, name: str) -> Iterator[_Opened]:
        if place := self._locate(name):
            path, member = place
            with (archive := self._archive(path)).open(member) as content:
                yield content, archive.signature_of(member), archive.hashes.get(member)
        else:
            with StableFile(f"{self.path}/{name}") as stable:
                yield cast(IO[bytes], StableStream(stable)), stable.signature, None

    def _locate(self, name: str) -> tuple[str, str] | None:
        """Return the archive that holds a file and its path there, or None if it is loose."""
        first, _, rest = name.partition("/")
        for path, member in ((str(self.path), name), (f"{self.path}/{first}", rest)):
            if (
                member
                and is_readable_archive(path)
                and (path in self._archives or os.path.isfile(path))
            ):
                return path, member
        return None

    def _archive(self, path: str) -> Archive:
        with _open_lock:
            if path not in self._archives:
                self._archives[path] = ZipArchive(path)
            return self._archives[path]

    def _has_hash(self, file: SourceFile, found: Signature) -> bool:
        if found.size != file.signature.size:
            return False
        digest = hashlib.sha256()
        with self._open_unchecked(file.disk_name) as (content, signature, _):
            while block := content.read(BLOCK_BYTES):
                digest.update(block)
        return signature == found and digest.hexdigest() == file.sha256
