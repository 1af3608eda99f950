"""A gallery's files as they were hashed: listing them, and opening one."""

import errno
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import IO

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import Member, SourceFile
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.sources.steady import steady_file

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


@dataclass(frozen=True, slots=True)
class Source:
    """Picklable, so that a worker process can read it."""

    path: Path
    # In reading order. It is iterated several times, so it can page through a database.
    members: Iterable[Member] = ()

    @contextmanager
    def open(self, file: SourceFile) -> Iterator[IO[bytes]]:
        """The file, checked before and after the block to be the one that was hashed."""
        name = as_text(file.disk_name)
        try:
            with steady_file(os.path.join(self.path, file.disk_name)) as (content, signature):
                # Some filesystems change a signature for no reason; then the hash decides.
                if signature != file.signature and not _has_hash(content, signature.size, file):
                    raise GalleryError.changed(name)
                yield content
        except OSError as error:
            if error.errno in _WRITE_ERRORS:
                raise
            raise GalleryError.unreadable(name, error) from error


def _has_hash(content: BufferedReader, size: int, file: SourceFile) -> bool:
    if size != file.signature.size or not content.seekable():
        return False
    sha256 = hashlib.file_digest(content, "sha256").hexdigest()
    content.seek(0)
    return sha256 == file.sha256
