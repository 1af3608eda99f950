"""The reader for ZIP and CBZ files."""

import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, override

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.sources.archive import MAX_MEMBERS, Archive
from h2hdb_ingest.sources.stable import StableStream

_MAX_DIRECTORY_BYTES = 32 << 20
_DIRECTORY_ENTRY = b"PK\1\2"
_LOCAL_HEADER, _END, _ZIP64_END = b"PK\3\4", b"PK\5\6", b"PK\6\6"
# The signature, and the lengths of the name and of the extra fields.
_LOCAL_FIELDS = struct.Struct("<4s22xHH")
_END_BYTES = 22
# Both end records, with the longest comment.
_MAX_END_BYTES = 66 << 10
_UNICODE_PATH = 0x7075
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
        if damage := _directory_damage(stream, self._zip):
            self._file.require_unchanged()
            raise GalleryError(
                f"The directory of {self._name} is damaged: {damage}", "Fetch it again."
            )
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


def _directory_damage(stream: StableStream, archive: zipfile.ZipFile) -> str | None:
    """Return how the directory contradicts the rest of the file, or None if it does not.

    It has no checksum, and zipfile checks only the members that are opened.
    """
    entries, stated = archive.infolist(), _stated_count(stream)
    # Some writers let the count overflow instead of using ZIP64.
    if stated not in (len(entries), len(entries) & 0xFFFF, min(len(entries), 0xFFFF)):
        return f"it lists {len(entries):,} of {stated:,} members"
    if not entries and stream.seek(0, os.SEEK_END) > _END_BYTES + len(archive.comment):
        return "it lists no members"
    for entry in entries:
        if not _matches_local_header(stream, entry):
            return f"{as_text(_path_of(entry)[:200])} does not match its member"
    return None


def _stated_count(stream: StableStream) -> int:
    """Return the number of members that the end record states."""
    stream.seek(-_MAX_END_BYTES, os.SEEK_END)
    tail = stream.read()
    end = tail.rfind(_END, 0, len(_END) - _END_BYTES)  # Its own fields may look like one.
    count = int.from_bytes(tail[end + 10 : end + 12], "little")
    if count == 0xFFFF and (end := tail.rfind(_ZIP64_END, 0, end)) >= 0:
        return int.from_bytes(tail[end + 32 : end + 40], "little")
    return count


def _matches_local_header(stream: StableStream, entry: zipfile.ZipInfo) -> bool:
    stream.seek(entry.header_offset)
    if len(header := stream.read(_LOCAL_FIELDS.size)) < _LOCAL_FIELDS.size:
        return False
    signature, name_bytes, extra_bytes = _LOCAL_FIELDS.unpack(header)
    name, extra = stream.read(name_bytes), stream.read(extra_bytes)
    listed_name = entry.orig_filename.encode("utf-8" if entry.flag_bits & _UTF_8 else "cp437")
    if signature != _LOCAL_HEADER or name.replace(b"\\", b"/") != listed_name.replace(b"\\", b"/"):
        return False
    if _unicode_path(extra) not in (None, _unicode_path(entry.extra)):
        return False
    # Zeroed sizes and a zeroed checksum agree with each other. But a member that is really empty
    # is followed by the next record, or by a data descriptor that begins with that checksum.
    return entry.compress_size > 0 or stream.read(4).startswith((b"PK", bytes(4)))


def _unicode_path(extra: bytes) -> bytes | None:
    """Return the extra field that overrides a member's name, if there is one."""
    at = 0
    while at + 4 <= len(extra):
        kind, size = struct.unpack_from("<HH", extra, at)
        at += 4 + size
        if kind == _UNICODE_PATH:
            return extra[at - size : at]
    return None


def _path_of(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if name.isascii():  # In Shift JIS, a backslash can be half of a character.
        name = name.replace("\\", "/")
    elif not info.flag_bits & _UTF_8 and name == info.orig_filename:
        name = os.fsdecode(name.encode("cp437"))  # Keep the raw bytes, as for a file on disk.
    return name.removeprefix("./") or "/"
