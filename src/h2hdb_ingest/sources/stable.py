"""Reading a source file, and detecting any change to it during the read."""

import io
import os
from collections.abc import Buffer
from typing import override

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import Signature
from h2hdb_ingest.policy.names import as_text, leaf


class StableFile:
    """An open file that raises GalleryError if it cannot be read or changes while it is open.

    It uses a bare descriptor for speed, since a scan can open millions of small files.
    """

    __slots__ = ("_path", "descriptor", "signature")

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> StableFile:
        try:
            # Non-blocking, because a FIFO may have taken the file's place since it was listed.
            self.descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise self.unreadable(error) from error
        try:
            self.signature = self._current_signature()
        except GalleryError:
            os.close(self.descriptor)
            raise
        return self

    def __exit__(self, failed: object, *_: object) -> None:
        try:
            if not failed:
                self.require_unchanged()
        finally:
            self.close()

    def close(self) -> None:
        os.close(self.descriptor)

    def require_unchanged(self) -> None:
        if self._current_signature() != self.signature:
            raise self.changed()

    def read(self, size: int) -> bytes:
        try:
            return os.read(self.descriptor, size)
        except OSError as error:
            raise self.unreadable(error) from error

    def changed(self) -> GalleryError:
        return GalleryError.changed(as_text(leaf(self._path)))

    def unreadable(self, error: OSError) -> GalleryError:
        return GalleryError.unreadable(as_text(leaf(self._path)), error)

    def _current_signature(self) -> Signature:
        try:
            return Signature.of(os.fstat(self.descriptor))
        except OSError as error:
            raise self.unreadable(error) from error


class StableStream(io.RawIOBase):
    """A seekable file object over a StableFile, with its own position."""

    def __init__(self, file: StableFile) -> None:
        self._file, self._position = file, 0

    @override
    def readable(self) -> bool:
        return True

    @override
    def seekable(self) -> bool:
        return True

    @override
    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        starts = (0, self._position, self._file.signature.size)
        self._position = max(0, starts[whence] + offset)
        return self._position

    @override
    def readinto(self, buffer: Buffer, /) -> int:
        data = self.read(len(view := memoryview(buffer).cast("B")))
        view[: len(data)] = data
        return len(data)

    @override
    def read(self, size: int | None = -1, /) -> bytes:
        left = max(0, self._file.signature.size - self._position)
        wanted = left if size is None or size < 0 else min(size, left)
        data = b""
        try:  # A network filesystem may return short reads.
            while len(data) < wanted and (
                block := os.pread(self._file.descriptor, wanted - len(data), self._position)
            ):
                data += block
                self._position += len(block)
        except OSError as error:
            raise self._file.unreadable(error) from error
        return data
