"""A ZIP writer whose memory does not grow with the number of members.

`zipfile` keeps every entry in a list. Here the central directory goes to a temporary file instead.
Members are stored, with CRC and sizes in the local header, as Komga needs them.
"""

import shutil
import struct
import zlib
from collections.abc import Callable
from typing import IO

_LOCAL = struct.Struct("<4sHHHHHIIIHH")
_CENTRAL = struct.Struct("<4sHHHHHHIIIHHHHHII")
_END = struct.Struct("<4sHHHHIIH")
_END64 = struct.Struct("<4sQHHIIQQQQ")
_END64_LOCATOR = struct.Struct("<4sIQI")
_OFFSET64 = struct.Struct("<HHQ")

_MAX_16, _MAX_32 = 0xFFFF, 0xFFFFFFFF
_VERSION, _VERSION_64, _UNIX = 20, 45, 3 << 8
# Flags, method (stored), time and date: always 1980-01-01, so that the bytes are repeatable.
_FIXED_FIELDS = (0, 0, 0, 0x21)
_READABLE_FILE = 0o100644 << 16
_BLOCK_BYTES = 1 << 20


class ZipWriter:
    def __init__(
        self,
        archive: IO[bytes],
        directory_spool: IO[bytes],
        before_write: Callable[[], None] = lambda: None,
    ) -> None:
        self._before_write = before_write
        self._archive = archive
        self._directory = directory_spool
        self._count = 0

    def add(self, name: str, content: IO[bytes]) -> None:
        """Copy `content`, which must be under 4 GiB, from its current position to its end."""
        archive, encoded = self._archive, name.encode("ascii")
        offset = archive.tell()

        def local_header(crc: int, size: int) -> bytes:
            fields = (*_FIXED_FIELDS, crc, size, size, len(encoded), 0)
            return _LOCAL.pack(b"PK\3\4", _VERSION, *fields) + encoded

        first = content.read(_BLOCK_BYTES)
        crc, size = zlib.crc32(first), len(first)
        self._before_write()
        archive.write(local_header(crc, size))
        archive.write(first)
        while block := content.read(_BLOCK_BYTES):
            crc, size = zlib.crc32(block, crc), size + len(block)
            self._before_write()
            archive.write(block)
        if size > len(first):
            end = archive.tell()
            archive.seek(offset)
            archive.write(local_header(crc, size))
            archive.seek(end)
        self._add_directory_entry(encoded, crc, size, offset)

    def finish(self, comment: bytes) -> None:
        archive, count = self._archive, self._count
        start, size = archive.tell(), self._directory.tell()
        self._directory.seek(0)
        shutil.copyfileobj(self._directory, archive)
        if count >= _MAX_16 or start + size >= _MAX_32:
            versions = (_UNIX | _VERSION_64, _VERSION_64)
            totals = (count, count, size, start)
            archive.write(_END64.pack(b"PK\6\6", _END64.size - 12, *versions, 0, 0, *totals))
            archive.write(_END64_LOCATOR.pack(b"PK\6\7", 0, start + size, 1))
        count, size, start = min(count, _MAX_16), min(size, _MAX_32), min(start, _MAX_32)
        archive.write(_END.pack(b"PK\5\6", 0, 0, count, count, size, start, len(comment)))
        archive.write(comment)

    def _add_directory_entry(self, name: bytes, crc: int, size: int, offset: int) -> None:
        extra = _OFFSET64.pack(1, 8, offset) if offset >= _MAX_32 else b""
        version = _VERSION_64 if extra else _VERSION
        fields = (*_FIXED_FIELDS, crc, size, size, len(name), len(extra), 0, 0, 0, _READABLE_FILE)
        entry = _CENTRAL.pack(b"PK\1\2", _UNIX | version, version, *fields, min(offset, _MAX_32))
        self._directory.write(entry + name + extra)
        self._count += 1
