"""The reader for ZIP and CBZ files."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, override

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.sources.archive import MAX_MEMBERS, Archive
from h2hdb_ingest.sources.stable import StableStream

_MAX_DIRECTORY_BYTES = 32 << 20
_DIRECTORY_ENTRY = b"PK\1\2"
_ENCRYPTED, _UTF_8 = 0x1, 0x800
# zipfile unpacks the other methods with no bound on memory.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError)


class ZipArchive(Archive):
    _damage_errors = _DAMAGE

    @override
    def _list_members(self) -> Iterator[tuple[str, int]]:
        try:
            self._zip = zipfile.ZipFile(stream := _DirectoryLimiter(self._file))
        except _DAMAGE as error:
            cause = f"{self._name} is cut short, still growing or no ZIP: {error}"
            raise GalleryError(cause, "Let it finish, or fetch it again.") from error
        stream.directory_is_read = True
        self._infos: dict[str, zipfile.ZipInfo] = {}
        for info in self._zip.infolist():
            if not (name := _path_of(info)).endswith("/"):
                self._infos[name] = info
                yield name, info.file_size

    @override
    def _open_member(self, member: str) -> IO[bytes]:
        return self._zip.open(self._infos[member])

    @override
    def _problem(self, member: str) -> str | None:
        info = self._infos[member]
        if info.flag_bits & _ENCRYPTED:
            return "is encrypted"
        if problem := super()._problem(member):
            return problem
        if info.compress_type not in _METHODS:
            return "is packed with a method other than Deflate"
        return None


class _DirectoryLimiter(StableStream):
    """Refuses a huge central directory, which zipfile would read at once and keep in memory."""

    directory_is_read = False

    @override
    def read(self, size: int | None = -1, /) -> bytes:
        if self.directory_is_read:
            return super().read(size)
        if (size or 0) <= _MAX_DIRECTORY_BYTES:
            data = super().read(size)
            if data.count(_DIRECTORY_ENTRY) <= MAX_MEMBERS:
                return data
        raise GalleryError(f"The archive has more than {MAX_MEMBERS:,} members", "Split it.")


def _path_of(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if name.isascii():  # In Shift JIS, a backslash can be half of a character.
        name = name.replace("\\", "/")
    elif not info.flag_bits & _UTF_8 and name == info.orig_filename:
        name = os.fsdecode(name.encode("cp437"))  # Keep the raw bytes, as for a file on disk.
    return name.removeprefix("./") or "/"
