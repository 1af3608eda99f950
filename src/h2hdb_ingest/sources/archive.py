"""A ZIP or CBZ, read in place. Whatever is wrong with it is a GalleryError."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, cast, override

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import Signature
from h2hdb_ingest.policy.names import as_text, leaf, stays_inside
from h2hdb_ingest.sources.stable import StableFile, StableStream

MAX_MEMBERS = 100_000
MAX_NAME_BYTES = 1024
MAX_UNPACKED_BYTES = 64 << 30
# Pages hardly compress, so this bounds the work that a small file can cause.
FREE_UNPACKED_BYTES, MAX_RATIO = 1 << 30, 20
_MAX_DIRECTORY_BYTES = 32 << 20
_DIRECTORY_ENTRY = b"PK\1\2"
_ENCRYPTED, _UTF_8 = 0x1, 0x800
# zipfile unpacks the other methods with no bound on memory.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError)
REPACK = "Pack its pages into a plain ZIP again, or unpack it into a folder."


class Archive:
    """Its members can be read from several threads at once."""

    def __init__(self, path: str) -> None:
        self.path = path
        with ExitStack() as stack:
            self._file = stack.enter_context(StableFile(path))
            try:
                self._zip = zipfile.ZipFile(stream := _Bounded(self._file))
            except _DAMAGE as error:
                cause = f"{self._name} is cut short, still growing or no ZIP: {error}"
                raise GalleryError(cause, "Let it finish, or fetch it again.") from error
            stream.is_listed = True
            self.members = self._vetted_members()
            stack.pop_all()

    def close(self) -> None:
        self._file.close()

    def require_unchanged(self) -> None:
        self._file.require_unchanged()

    def signature_of(self, member: str) -> Signature:
        """The archive's own, with the member's size."""
        return self._file.signature._replace(size=self.members[member].file_size)

    @contextmanager
    def open(self, member: str) -> Iterator[IO[bytes]]:
        """Its checksum is tested when its last byte is read."""
        if member not in self.members:
            raise self._file.changed()
        with self._reading(member):
            content = self._zip.open(self.members[member])
        with content:
            yield cast(IO[bytes], _Member(self, member, content))
        self.require_unchanged()

    @contextmanager
    def _reading(self, member: str) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            self.require_unchanged()
            cause = f"{as_text(member)} in {self._name} is damaged: {as_text(str(error))}"
            raise GalleryError(cause, "Fetch it again.") from error

    @property
    def _name(self) -> str:
        return as_text(leaf(self.path))

    def _vetted_members(self) -> dict[str, zipfile.ZipInfo]:
        members: dict[str, zipfile.ZipInfo] = {}
        for info in self._zip.infolist():
            if not (name := _path_of(info)).endswith("/"):
                if flaw := "occurs twice" if name in members else _flaw(name, info):
                    raise GalleryError(f"{as_text(name[:200])} in {self._name} {flaw}", REPACK)
                members[name] = info
        unpacked = sum(info.file_size for info in members.values())
        limit = min(MAX_UNPACKED_BYTES, FREE_UNPACKED_BYTES + MAX_RATIO * self._file.signature.size)
        if unpacked > limit:
            cause = f"{self._name} unpacks to {unpacked:,} bytes, and its limit is {limit:,}"
            raise GalleryError(cause, REPACK)
        return members


class _Member:
    """Turns damage into a GalleryError at the read, so that the caller's own errors stay theirs."""

    def __init__(self, archive: Archive, name: str, content: IO[bytes]) -> None:
        self._archive, self._name, self._content = archive, name, content

    def read(self, size: int = -1) -> bytes:
        with self._archive._reading(self._name):
            return self._content.read(size)


class _Bounded(StableStream):
    """zipfile takes in the whole directory at one read, and then builds a record for each entry."""

    is_listed = False

    @override
    def read(self, size: int | None = -1, /) -> bytes:
        if self.is_listed:
            return super().read(size)
        if (size or 0) > _MAX_DIRECTORY_BYTES or (data := super().read(size)).count(
            _DIRECTORY_ENTRY
        ) > MAX_MEMBERS:
            raise GalleryError(f"The archive has more than {MAX_MEMBERS:,} members", "Split it.")
        return data


def _path_of(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if name.isascii():  # In Shift JIS, a backslash can be half of a character.
        name = name.replace("\\", "/")
    elif not info.flag_bits & _UTF_8 and name == info.orig_filename:
        name = os.fsdecode(name.encode("cp437"))  # Its own bytes, as for a file on disk.
    return name.removeprefix("./") or "/"


def _flaw(name: str, info: zipfile.ZipInfo) -> str | None:
    if info.flag_bits & _ENCRYPTED:
        return "is encrypted"
    if not stays_inside(name):
        return "has a path that leads out of the archive"
    if len(os.fsencode(name)) > MAX_NAME_BYTES:
        return f"has a name of more than {MAX_NAME_BYTES:,} bytes"
    if info.compress_type not in _METHODS:
        return "is packed with a method other than Deflate"
    return None
