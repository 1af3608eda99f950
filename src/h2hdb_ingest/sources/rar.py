"""The unpacker for RAR and CBR files.

libarchive unpacks the members, but some of its releases ignore their checksums and stop in silence
at a missing header. So rarfile reads the headers too.
"""

import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import zip_longest
from typing import Any

import rarfile

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.sources.archive import (
    MAX_MEMBERS,
    REPACK,
    cut_short,
    damaged,
    encrypted,
    member_label,
    multi_volume,
    too_many_members,
)
from h2hdb_ingest.sources.libarchive import entries
from h2hdb_ingest.sources.stable import StableStream
from h2hdb_ingest.sources.unpacking import Entry, Request

# It would run an external program to unpack a comment.
rarfile.RAR_MAX_COMMENT = -1
# Earlier releases of RAR wrote no end marker.
_RAR_3 = 29


def members(request: Request) -> Generator[Entry]:
    request.claim(0)
    is_rar5 = StableStream(request.file).read(len(rarfile.RAR5_ID)) == rarfile.RAR5_ID
    headers = _file_headers(request, is_rar5)
    with closing(entries(request, "rar5" if is_rar5 else "rar")) as unpacked:
        for header, entry in zip_longest(headers, unpacked):
            if header is None or entry is None:
                raise damaged(request.name, "not all of its members can be read")
            label = member_label(entry.name, request.name)
            yield entry._replace(blocks=_checked(entry.blocks, header, label))


def _file_headers(request: Request, is_rar5: bool) -> list[Any]:
    def add(header: Any) -> None:
        headers.setdefault(header.type, []).append(header)
        if len(headers[header.type]) > MAX_MEMBERS:
            raise too_many_members(MAX_MEMBERS)

    name, headers = request.name, dict[int, list[Any]]()
    try:
        archive = rarfile.RarFile(
            StableStream(request.file), info_callback=add, errors="strict", part_only=True
        )
    except rarfile.NotRarFile as error:
        raise cut_short(name, "RAR", error) from error
    except (rarfile.Error, ValueError, IndexError, OverflowError) as error:
        raise damaged(name, error) from error
    if archive.needs_password():
        raise encrypted(name)
    files = headers.get(rarfile.RAR_BLOCK_FILE, [])
    flags = main[0].flags if (main := headers.get(rarfile.RAR_BLOCK_MAIN)) else 0
    if flags & rarfile.RAR_MAIN_VOLUME:
        raise multi_volume(name)
    if flags & rarfile.RAR_MAIN_SOLID and not is_rar5:
        raise GalleryError(f"{name} is a solid RAR 4 archive, which libarchive cannot read", REPACK)
    is_old = any(f.compress_type != rarfile.RAR_M0 and f.extract_version < _RAR_3 for f in files)
    if not (is_old or rarfile.RAR_BLOCK_ENDARC in headers):
        raise cut_short(name, "RAR", "it has no end marker")
    return files


def _checked(blocks: Iterable[bytes], header: Any, label: str) -> Iterator[bytes]:
    crc, blake2 = 0, rarfile.Blake2SP() if header.blake2sp_hash else None
    for block in blocks:
        crc = zlib.crc32(block, crc)
        if blake2:
            blake2.update(block)
        yield block
    if header.CRC not in (None, crc) or (blake2 and blake2.digest() != header.blake2sp_hash):
        raise damaged(label, "its checksum is wrong")
