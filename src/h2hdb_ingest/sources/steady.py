"""Opening a source file, and making sure that it does not change while it is read."""

import os

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import Signature
from h2hdb_ingest.policy.names import as_text, leaf


class SteadyFile:
    """Leaving the block raises GalleryError if the file changed or could not be read.

    A class around a bare descriptor, because it wraps each of millions of small reads.
    """

    __slots__ = ("_path", "descriptor", "signature")

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> SteadyFile:
        try:
            # Non-blocking, because a FIFO may have taken the file's place since it was listed.
            self.descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise self.unreadable(error) from error
        try:
            self.signature = self._look()
        except GalleryError:
            os.close(self.descriptor)
            raise
        return self

    def __exit__(self, failed: object, *_: object) -> None:
        try:
            if not failed and self._look() != self.signature:
                raise self.changed()
        finally:
            os.close(self.descriptor)

    def read(self, size: int) -> bytes:
        try:
            return os.read(self.descriptor, size)
        except OSError as error:
            raise self.unreadable(error) from error

    def changed(self) -> GalleryError:
        return GalleryError.changed(as_text(leaf(self._path)))

    def unreadable(self, error: OSError) -> GalleryError:
        return GalleryError.unreadable(as_text(leaf(self._path)), error)

    def _look(self) -> Signature:
        try:
            return Signature.of(os.fstat(self.descriptor))
        except OSError as error:
            raise self.unreadable(error) from error
