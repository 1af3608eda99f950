"""The reader for ZIP and CBZ files."""

import os
import stat
import struct
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, cast, override

from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.sources.archive import (
    DECOMPRESSION_ERRORS,
    MAX_MEMBERS,
    Archive,
    cut_short,
    damaged,
    encrypted,
    member_label,
    member_path,
    multi_volume,
    not_a_file,
    too_many_members,
    unknown_method,
)
from h2hdb_ingest.sources.stable import StableFile, StableStream
from h2hdb_ingest.sources.zip_methods import METHODS, open_member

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
# The first two are what Windows uses in Japan and China, where a backslash can be half a character.
_LEGACY_ENCODINGS = ("cp932", "gbk", "latin-1")
_DAMAGE = (*DECOMPRESSION_ERRORS, zipfile.BadZipFile, struct.error, NotImplementedError)


class ZipArchive(Archive):
    """A ZIP that is read in place."""

    def __init__(self, path: str) -> None:
        with ExitStack() as stack:
            self._file = stack.enter_context(StableFile(path))
            super().__init__(path, self._file.signature)
            self._zip = self._read_directory()
            self.comment = self._zip.comment
            self._infos: dict[str, zipfile.ZipInfo] = {}
            for info in self._zip.infolist():
                stated = _stated_path(info)
                if not stated.endswith("/") and (name := member_path(stated)):
                    self._add_member(name, info.file_size)
                    self._require_readable(name, info)
                    self._infos[name] = info
            stack.pop_all()

    @override
    @contextmanager
    def open(self, member: str) -> Iterator[IO[bytes]]:
        if member not in self.members:
            raise self._file.changed()
        with self._translate_errors(member):
            content = open_member(self._zip, self._infos[member])
        with content:
            yield cast(IO[bytes], _MemberStream(self, member, content))
        self._file.require_unchanged()

    @override
    def close(self) -> None:
        self._file.close()

    def _read_directory(self) -> zipfile.ZipFile:
        try:
            archive = zipfile.ZipFile(stream := _DirectoryLimiter(self._file))
        except _DAMAGE as error:
            self._require_one_volume()
            raise cut_short(self.name, "ZIP", error) from error
        stream.directory_is_read = True
        if damage := _directory_damage(stream, archive):
            self._file.require_unchanged()
            self._require_one_volume()
            raise damaged(f"The directory of {self.name}", damage)
        return archive

    def _require_one_volume(self) -> None:
        tail, end = _end_record(StableStream(self._file))
        disk_number = int.from_bytes(tail[end + 4 : end + 6], "little")
        if end >= 0 and 0 < disk_number < 0xFFFF:
            raise multi_volume(self.name)

    def _require_readable(self, member: str, info: zipfile.ZipInfo) -> None:
        label = member_label(member, self.name)
        if info.flag_bits & _ENCRYPTED:
            raise encrypted(label)
        if stat.S_ISLNK(info.external_attr >> 16):
            raise not_a_file(label)
        if info.CRC and not info.file_size:  # Nothing reads an empty member.
            raise damaged(label, "its size is missing")
        if info.compress_type not in METHODS:
            raise unknown_method(label, info.compress_type)

    @contextmanager
    def _translate_errors(self, member: str) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            self._file.require_unchanged()
            raise damaged(member_label(member, self.name), error) from error


class _MemberStream:
    """Translates errors in `read` only, so that the caller's own are not reported as damage."""

    def __init__(self, archive: ZipArchive, name: str, content: IO[bytes]) -> None:
        self._archive, self._name, self._content = archive, name, content

    def read(self, size: int = -1) -> bytes:
        with self._archive._translate_errors(self._name):
            return self._content.read(size)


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
        raise too_many_members(MAX_MEMBERS)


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
            return f"{as_text(_stated_path(entry)[:200])} does not match its member"
    return None


def _end_record(stream: StableStream) -> tuple[bytes, int]:
    """Return the file's last bytes, and where the end record begins in them or -1."""
    stream.seek(-_MAX_END_BYTES, os.SEEK_END)
    tail = stream.read()
    return tail, tail.rfind(_END, 0, len(_END) - _END_BYTES)  # Its own fields may look like one.


def _stated_count(stream: StableStream) -> int:
    """Return the number of members that the end record states."""
    tail, end = _end_record(stream)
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


def _stated_path(info: zipfile.ZipInfo) -> str:
    """Return a member's name with slashes for separators. A folder's name ends with one."""
    name = info.filename
    if name.isascii() or info.flag_bits & _UTF_8 or name != info.orig_filename:
        return name.replace("\\", "/")
    raw = name.encode("cp437")  # The bytes are kept, as for a file on disk.
    for encoding in ("utf-8", *_LEGACY_ENCODINGS):
        with suppress(UnicodeError):
            if "\\" in (text := raw.decode(encoding)):
                raw = text.replace("\\", "/").encode(encoding)
            break
    return os.fsdecode(raw)
