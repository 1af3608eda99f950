"""Opening a gallery's files, and checking that they are still the ones that were hashed."""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, cast

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import Member, Signature, SourceFile
from h2hdb_ingest.policy.formats import is_readable_archive
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.sources.archive import Archive, open_archive
from h2hdb_ingest.sources.stable import StableFile, StableStream

_BLOCK_BYTES = 1 << 20
_open_lock = threading.Lock()

type _Opened = tuple[IO[bytes], Signature]


@dataclass(frozen=True, slots=True)
class GalleryFiles:
    """A gallery's folder or archive. It can be pickled for a worker until it is first read."""

    path: Path
    # In reading order. It is iterated several times, so it can page through a database.
    members: Iterable[Member] = ()
    _archives: dict[str, Archive] = field(default_factory=dict, compare=False)

    @contextmanager
    def open(self, file: SourceFile) -> Iterator[IO[bytes]]:
        """Open a file, and check before and after the block that it is the one that was hashed.

        Any problem with the file raises GalleryError, so an OSError in the block has another cause.
        """
        with self._open_unchecked(file.disk_name) as (content, signature):
            # Some filesystems change a signature for no reason; then the hash decides.
            if signature != file.signature and not self._has_hash(file, signature):
                raise GalleryError.changed(as_text(file.disk_name))
            yield content

    def close(self) -> None:
        while self._archives:
            self._archives.popitem()[1].close()

    @contextmanager
    def _open_unchecked(self, name: str) -> Iterator[_Opened]:
        first, _, rest = name.partition("/")
        for path, member in ((str(self.path), name), (f"{self.path}/{first}", rest)):
            if (
                member
                and is_readable_archive(path)
                and (path in self._archives or os.path.isfile(path))
            ):
                with (archive := self._archive(path)).open(member) as content:
                    yield content, archive.signature_of(member)
                return
        with StableFile(f"{self.path}/{name}") as stable:
            yield cast(IO[bytes], StableStream(stable)), stable.signature

    def _archive(self, path: str) -> Archive:
        with _open_lock:
            if path not in self._archives:
                self._archives[path] = open_archive(path)
            return self._archives[path]

    def _has_hash(self, file: SourceFile, found: Signature) -> bool:
        if found.size != file.signature.size:
            return False
        digest = hashlib.sha256()
        with self._open_unchecked(file.disk_name) as (content, signature):
            while block := content.read(_BLOCK_BYTES):
                digest.update(block)
        return signature == found and digest.hexdigest() == file.sha256
