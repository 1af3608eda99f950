"""The unpacker for tar and CBT files, plain or compressed."""

import tarfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import IO, cast

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.sources.archive import (
    DECOMPRESSION_ERRORS,
    REPACK,
    cut_short,
    damaged,
    member_label,
    not_a_file,
)
from h2hdb_ingest.sources.stable import StableStream
from h2hdb_ingest.sources.unpacking import BLOCK_BYTES, Entry, Request

# What xz needs at its highest preset.
_MEMORY_BYTES = 65 << 20
# The end marker, filled up to a whole record. More zeros are a copy that was never finished.
_MAX_PADDING_BYTES = tarfile.BLOCKSIZE + tarfile.RECORDSIZE
_CUT_SHORT_MESSAGES = ("unexpected end of data", "file could not be opened successfully")
_DAMAGE = (*DECOMPRESSION_ERRORS, tarfile.TarError)


def members(request: Request) -> Generator[Entry]:
    memory = min(_MEMORY_BYTES, 2 * request.file.signature.size)
    request.claim(memory, is_guess=True)
    stream = cast(IO[bytes], StableStream(request.file))
    with _translate_errors(request), tarfile.open(fileobj=stream, encoding="utf-8") as archive:
        for member in archive:
            request.claim(memory, is_guess=True)
            if member.isdir():
                yield Entry(f"{member.name}/", 0, ())
            elif member.isreg():
                yield Entry(member.name, member.size, _blocks(request, archive, member))
            else:
                raise not_a_file(member_label(member.name, request.name))
        # tarfile stops in silence at a missing or damaged header. Only zeros follow a true end.
        rest = archive.fileobj.read(_MAX_PADDING_BYTES)
        if len(rest) < tarfile.BLOCKSIZE:
            raise cut_short(request.name, "tar", "it has no end marker")
        if rest.strip(b"\0"):
            raise damaged(request.name, "a member's header cannot be read")
        if len(rest) == _MAX_PADDING_BYTES:
            cause = f"{request.name} is cut short or oddly padded: the rest of it is zeros"
            raise GalleryError(cause, f"Let it finish. If it is whole: {REPACK}")


def _blocks(request: Request, archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    with _translate_errors(request), cast(IO[bytes], archive.extractfile(member)) as content:
        while block := content.read(BLOCK_BYTES):
            yield block


@contextmanager
def _translate_errors(request: Request) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        detail = str(error).partition("\n")[0].removesuffix(":")
        if isinstance(error, EOFError) or detail in _CUT_SHORT_MESSAGES:
            raise cut_short(request.name, "tar", detail) from error
        raise damaged(request.name, detail) from error
