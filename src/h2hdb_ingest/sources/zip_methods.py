"""Reading a ZIP member in bounded memory, whatever its compression method.

zipfile has no Deflate64, and early releases of Python 3.14 do not bound its other methods.
"""

import bz2
import copy
import io
import lzma
import struct
import zipfile
import zlib
from collections.abc import Buffer, Callable
from compression import zstd
from typing import IO, cast, override

_DEFLATE64, _XZ = 9, 95
# Deflate64 can expand 29,000 times, and its library takes no limit on the output.
_DEFLATE64_INPUT_BYTES = 512
# A version, the length of the properties, the packed model parameters and the dictionary's size.
_LZMA_HEADER = struct.Struct("<4xBI")
_MAX_DICTIONARY_BYTES = 64 << 20

type _Read = Callable[[int], bytes]


def open_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    if info.compress_type not in _DECOMPRESSORS:
        return archive.open(info)
    stored = copy.copy(info)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, info.compress_size
    del stored.CRC  # zipfile then checks none.
    packed = archive.open(stored)
    read = _DECOMPRESSORS[info.compress_type](packed, info.file_size)
    return cast(IO[bytes], io.BufferedReader(_CheckedMember(read, info)))


class _CheckedMember(io.RawIOBase):
    def __init__(self, read: _Read, info: zipfile.ZipInfo) -> None:
        self._read, self._expected_crc = read, info.CRC
        self._left, self._crc = info.file_size, 0

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Buffer, /) -> int:
        view = memoryview(buffer)
        data = self._read(min(len(view), self._left)) if self._left else b""
        self._left -= len(data)
        self._crc = zlib.crc32(data, self._crc)
        if self._left and not data:
            raise EOFError("it ends early")
        if not self._left and self._crc != self._expected_crc:
            raise zipfile.BadZipFile("Bad CRC-32")
        view[: len(data)] = data
        return len(data)


def _deflate64(packed: IO[bytes], _: int) -> _Read:
    from inflate64 import Inflater

    inflater, pending = Inflater(), bytearray()

    def read(size: int) -> bytes:
        while len(pending) < size and (block := packed.read(_DEFLATE64_INPUT_BYTES)):
            pending.extend(inflater.inflate(block))
        data = bytes(pending[:size])
        del pending[:size]
        return data

    return read


def _lzma(packed: IO[bytes], size: int) -> _Read:
    model, dictionary = _LZMA_HEADER.unpack(packed.read(_LZMA_HEADER.size))
    options = {"id": lzma.FILTER_LZMA1, "lc": model % 9, "lp": model // 9 % 5, "pb": model // 45}
    options["dict_size"] = min(dictionary, size, _MAX_DICTIONARY_BYTES)
    return lzma.LZMAFile(packed, format=lzma.FORMAT_RAW, filters=[options]).read1


_DECOMPRESSORS: dict[int, Callable[[IO[bytes], int], _Read]] = {
    _DEFLATE64: _deflate64,
    zipfile.ZIP_BZIP2: lambda packed, _: bz2.BZ2File(packed).read1,
    zipfile.ZIP_LZMA: _lzma,
    zipfile.ZIP_ZSTANDARD: lambda packed, _: zstd.ZstdFile(packed).read1,
    _XZ: lambda packed, _: lzma.LZMAFile(packed).read1,  # noqa: SIM115
}
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, *_DECOMPRESSORS)
