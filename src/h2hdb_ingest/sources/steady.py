"""Reading a source file while making sure that it is the one that was listed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import Signature


@contextmanager
def steady_file(path: str) -> Iterator[tuple[BufferedReader, Signature]]:
    """An open file and its signature. Raises GalleryError if it changes while it is open."""
    name = os.fsencode(os.path.basename(path)).decode(errors="backslashreplace")
    try:
        # Non-blocking, because a FIFO may have taken the file's place since it was listed.
        file = open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK))  # noqa: SIM115
    except OSError as error:
        raise GalleryError.unreadable(name, error) from error
    with file:
        before = Signature.of(os.fstat(file.fileno()))
        yield file, before
        if Signature.of(os.fstat(file.fileno())) != before:
            raise GalleryError.changed(name)
