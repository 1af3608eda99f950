"""Unpacking with the system's libarchive, and the unpacker for 7z files."""

import ctypes
import locale
import logging
import os
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from h2hdb_ingest.errors import GalleryError, NotImportedError
from h2hdb_ingest.sources.archive import (
    cut_short,
    damaged,
    encrypted,
    member_label,
    not_a_file,
    unknown_method,
)
from h2hdb_ingest.sources.stable import StableStream
from h2hdb_ingest.sources.unpacking import BLOCK_BYTES, Entry, Request

# The first release that reads RAR 5.
_MIN_VERSION = 3_004_000
# The dictionary takes most of the memory. It seldom exceeds this, or what is unpacked.
_USUAL_DICTIONARY_BYTES = 256 << 20

_7Z_HEADER_BYTES = 32


def seven_zip(request: Request) -> Generator[Entry]:
    head = StableStream(request.file).read(_7Z_HEADER_BYTES)
    offset, size = (int.from_bytes(head[at : at + 8], "little") for at in (12, 20))
    if not size or _7Z_HEADER_BYTES + offset + size > request.file.signature.size:
        raise cut_short(request.name, "7z", "its list of members is missing")
    yield from entries(request, "7zip")


def entries(request: Request, format_name: str) -> Generator[Entry]:
    """Yield the members of a file in the format that libarchive calls `format_name`."""
    if not (libarchive := _load()):
        raise NotImportedError(
            "It is a RAR or 7z archive, and libarchive 3.4 or later is not installed",
            "Install it, as with `apt install libarchive-tools`, or pack the pages as a ZIP.",
            transient=True,
        )
    memory = min(_USUAL_DICTIONARY_BYTES, 2 * request.file.signature.size)
    request.claim(memory, is_guess=True)
    os.lseek(descriptor := request.file.descriptor, 0, os.SEEK_SET)
    with (
        _translate_errors(request.name),
        libarchive.fd_reader(descriptor, format_name, "none") as archive,
    ):
        for entry in archive:
            request.claim(memory, is_guess=True)
            name = os.fsdecode(libarchive.ffi.entry_pathname(entry._entry_p) or b"")
            label = member_label(name, request.name)
            if not name:
                raise damaged(request.name, "a member's name cannot be read")
            if entry.isdir and not entry.size:
                yield Entry(f"{name}/", 0, ())
            elif entry.isreg and not entry.islnk:
                yield Entry(name, entry.size or 0, _blocks(archive, entry, label))
            else:
                raise not_a_file(label)


def _blocks(archive: Any, entry: Any, label: str) -> Iterator[bytes]:
    ffi, buffer = _load().ffi, ctypes.create_string_buffer(BLOCK_BYTES)
    if ffi.libarchive.archive_entry_is_encrypted(ctypes.c_void_p(entry._entry_p)):
        raise encrypted(label)
    with _translate_errors(label):
        # The binding's own loop takes a wrong checksum, which is only a warning, for data.
        while size := ffi.read_data(archive._pointer, buffer, len(buffer)):
            if size < 0:
                raise ffi.archive_error(archive._pointer, size)
            yield ctypes.string_at(buffer, size)


@contextmanager
def _translate_errors(label: str) -> Iterator[None]:
    try:
        yield
    except _load().ArchiveError as error:
        message = os.fsdecode(error.msg or "it cannot be unpacked")
        if message.startswith("Error reading fd"):
            raise GalleryError.unreadable(label, OSError(0, os.strerror(error.errno))) from error
        if "encrypt" in message.lower():
            raise encrypted(label) from error
        if method := message.partition("codec ID: ")[2]:
            raise unknown_method(label, method) from error
        if "allocate" in message.lower():
            raise MemoryError from error
        raise damaged(label, message) from error


@cache
def _load() -> Any:
    """Return the binding's module, or None if there is no usable libarchive."""
    if os.path.exists(private := f"{sys.prefix}/lib/libarchive.so.13"):
        # Resolved, since it finds the libraries that it needs relative to its own path.
        os.environ.setdefault("LIBARCHIVE", os.path.realpath(private))
    logging.getLogger("libarchive").disabled = True
    with suppress(locale.Error):  # It converts names to the locale's encoding.
        locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
    # If the binding finds no library, it looks for the functions in Python itself.
    with suppress(OSError, AttributeError):
        import libarchive

        return libarchive if libarchive.ffi.version_number() >= _MIN_VERSION else None
    return None
