"""Reading a container from start to end with its unpacker. Only a worker process may do this."""

import hashlib
import io
import os
import pkgutil
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import IO, NamedTuple, Protocol, cast, override

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import Signature
from h2hdb_ingest.policy.formats import HEAD_BYTES, container_of
from h2hdb_ingest.runtime.durable import require_free_space
from h2hdb_ingest.sources.archive import (
    MAX_MEMBERS,
    Archive,
    damaged,
    member_label,
    member_path,
    too_many_members,
)
from h2hdb_ingest.sources.stable import StableFile

BLOCK_BYTES = 1 << 20
# One for all archives, since an archive with its own could not be pickled.
_spool_lock = threading.Lock()

type Keep = Callable[[str, int], bool]


class Claim(Protocol):
    def __call__(self, needed: int, /, *, is_guess: bool = False) -> None:
        """Wait for a member's memory, and restart the time limit. A guess is never refused."""


class Request(NamedTuple):
    """What an unpacker is given."""

    file: StableFile
    name: str
    claim: Claim
    # The members whose content is needed, or None if all are to be listed.
    wanted: Collection[str] | None
    # The size at which to render a PDF's page that is not a single image.
    short_side: int


class Entry(NamedTuple):
    """A file, or a folder if its name ends with a slash. Read it before taking the next one."""

    name: str
    size: int
    blocks: Iterable[bytes]
    # Stands in for the hash of content that depends on a library's version. Then `size` is
    # nominal too.
    sha256: str | None = None


type Unpacker = Callable[[Request], Generator[Entry]]


class UnpackedArchive(Archive):
    """A container's members with their hashes. Those that were kept lie in one spool file."""

    def __init__(self, path: str, signature: Signature, spool: IO[bytes]) -> None:
        super().__init__(path, signature)
        self._spool = spool
        # The offset and length of each member that was kept.
        self.places: dict[str, tuple[int, int]] = {}

    @override
    @contextmanager
    def open(self, member: str) -> Iterator[IO[bytes]]:
        if member not in self.places:
            raise GalleryError.changed(self.name)
        yield cast(IO[bytes], _SpooledMember(self._spool, *self.places[member]))

    @override
    def close(self) -> None:
        self._spool.close()

    def add_entries(
        self, entries: Iterable[Entry], keep: Keep, wanted: Collection[str] | None
    ) -> None:
        for count, entry in enumerate(entries, start=1):
            if count > MAX_MEMBERS:
                raise too_many_members(MAX_MEMBERS)
            if not (stated := entry.name.replace("\\", "/")).endswith("/"):
                name = member_path(stated)
                self._add_member(name, entry.size)
                is_kept = keep(name, entry.size) if wanted is None else name in wanted
                self._read_entry(name, entry, is_kept)
            if wanted is not None and len(self.places) == len(wanted):
                break

    def _read_entry(self, name: str, entry: Entry, is_kept: bool) -> None:
        digest, offset, length = hashlib.sha256(), self._spool.seek(0, os.SEEK_END), 0
        for block in entry.blocks:
            length += len(block)
            if length > entry.size and not entry.sha256:
                break
            digest.update(block)
            if is_kept:
                if not isinstance(self._spool, io.BytesIO):
                    require_free_space(self._spool)
                self._spool.write(block)
        if length != entry.size and not entry.sha256:
            raise damaged(member_label(name, self.name), "it does not have its stated size")
        self.hashes[name] = entry.sha256 or digest.hexdigest()
        if is_kept:
            self.places[name] = offset, length


def read_container(
    path: str,
    spool: IO[bytes],
    claim: Claim,
    *,
    keep: Keep = lambda *_: False,
    wanted: Collection[str] | None = None,
    short_side: int = 0,
) -> UnpackedArchive:
    """Hash all members, and write to `spool` those whose name and size `keep` accepts.

    With `wanted`, write those members instead, and read no further than the last of them.
    """
    with StableFile(path) as file:
        container = container_of(path, file.read(HEAD_BYTES))
        if not (container and container.unpacker):
            raise file.changed()
        unpacker: Unpacker = pkgutil.resolve_name(container.unpacker)
        archive = UnpackedArchive(path, file.signature, spool)
        request = Request(file, archive.name, claim, wanted, short_side)
        try:
            with closing(unpacker(request)) as entries:
                archive.add_entries(entries, keep, wanted)
        except GalleryError:
            file.require_unchanged()
            raise
        except Exception as error:  # A parser can raise anything on a damaged file.
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise damaged(archive.name, repr(error)) from error
    return archive


class _SpooledMember(io.RawIOBase):
    def __init__(self, spool: IO[bytes], offset: int, length: int) -> None:
        self._spool, self._position, self._end = spool, offset, offset + length

    @override
    def read(self, size: int = -1, /) -> bytes:
        left = self._end - self._position
        with _spool_lock:
            self._spool.seek(self._position)
            data = self._spool.read(left if size < 0 else min(size, left))
        self._position += len(data)
        return data
