"""A gallery's files as they were hashed: listing them, and opening one."""

import hashlib
import io
import os
from collections.abc import Buffer, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, override

from h2hdb_ingest.model import Member, SourceFile
from h2hdb_ingest.sources.steady import SteadyFile


@dataclass(frozen=True, slots=True)
class Source:
    """Picklable, so that a worker process can read it."""

    path: Path
    # In reading order. It is iterated several times, so it can page through a database.
    members: Iterable[Member] = ()

    @contextmanager
    def open(self, file: SourceFile) -> Iterator[IO[bytes]]:
        """The file, checked before and after the block to be the one that was hashed.

        Trouble with it is a GalleryError, so an OSError in the block is someone else's.
        """
        with SteadyFile(os.path.join(self.path, file.disk_name)) as steady:
            # Some filesystems change a signature for no reason; then the hash decides.
            if steady.signature != file.signature and not _has_hash(steady, file):
                raise steady.changed()
            with io.BufferedReader(_Stream(steady)) as content:
                yield content


class _Stream(io.RawIOBase):
    def __init__(self, file: SteadyFile) -> None:
        self._file = file

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Buffer) -> int:
        try:
            return os.readinto(self._file.descriptor, buffer)
        except OSError as error:
            raise self._file.unreadable(error) from error


def _has_hash(steady: SteadyFile, file: SourceFile) -> bool:
    if steady.signature.size != file.signature.size:
        return False
    sha256 = hashlib.file_digest(_Stream(steady), "sha256").hexdigest()
    if file.signature.size:
        os.lseek(steady.descriptor, 0, os.SEEK_SET)
    return sha256 == file.sha256
