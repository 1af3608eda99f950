"""Hashing source files in threads, through a cache."""

import hashlib
import io
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from anyio import from_thread

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import Signature
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime.tasks import map_in_threads
from h2hdb_ingest.scan.options import ScanOptions
from h2hdb_ingest.sources.archive import Archive
from h2hdb_ingest.sources.stable import StableFile

# A write in the same clock tick as our read leaves the signature unchanged; FAT's tick is 2 s.
RACY_NS = 3 * 10**9
# Handing work to a thread costs as much as hashing a few hundred kB, so small files are grouped.
_BYTES_PER_TASK = 8 << 20
_FILES_PER_TASK = 2048
_BLOCK_BYTES = 1 << 20


class HashCache(Protocol):
    """Maps a file's resolved path to its signature and SHA-256. Both calls work in bulk."""

    async def lookup(self, paths: Sequence[str]) -> Mapping[str, tuple[Signature, str]]: ...

    async def record(self, hashes: Mapping[str, tuple[Signature, str]]) -> None: ...


class MemoryHashCache:
    """A cache that keeps the `capacity` most recently used hashes."""

    def __init__(self, capacity: int = 65_536) -> None:
        self._capacity = capacity
        self._hashes: OrderedDict[str, tuple[Signature, str]] = OrderedDict()

    async def lookup(self, paths: Sequence[str]) -> Mapping[str, tuple[Signature, str]]:
        found = {path: self._hashes[path] for path in paths if path in self._hashes}
        await self.record(found)
        return found

    async def record(self, hashes: Mapping[str, tuple[Signature, str]]) -> None:
        for path, entry in hashes.items():
            self._hashes[path] = entry
            self._hashes.move_to_end(path)
        while len(self._hashes) > self._capacity:
            self._hashes.popitem(last=False)


@dataclass(slots=True)
class ListedFile:
    """A file found by a listing. `read` or the cache fills in its hash."""

    path: str
    signature: Signature
    # The path relative to the gallery.
    disk_name: str
    archive_member: tuple[Archive, str] | None = None
    # The bytes of something that is no file of its own, such as a ZIP's comment.
    content: bytes | None = None
    sha256: str = ""
    was_read: bool = False
    # True if it was read so soon after a write that its hash must not be cached.
    racy: bool = False
    problem: GalleryError | None = None

    @classmethod
    def stat(cls, folder: str, name: str) -> ListedFile:
        path = f"{folder}/{name}"
        try:
            return cls(path, Signature.of(os.stat(path)), name)
        except FileNotFoundError:
            cause = f"There is no file named exactly {as_text(name)}"
            raise GalleryError(cause, "Spell its name in lower case.") from None
        except OSError as error:
            raise GalleryError.unreadable(as_text(name), error) from error

    def read(self, keep: bytearray | None = None) -> None:
        """Hash the file and append its bytes to `keep`. Any error is stored in `problem`."""
        now = time.time_ns()
        try:
            if self.content is not None:
                self.sha256 = self._digest(io.BytesIO(self.content).read, keep)
            elif self.archive_member:
                archive, name = self.archive_member
                with archive.open(name) as member:
                    self.sha256 = self._digest(member.read, keep)
            else:
                with StableFile(self.path) as file:
                    if not file.signature.matches(self.signature, inodes=False):
                        raise file.changed()
                    self.sha256 = self._digest(file.read, keep)
        except GalleryError as error:
            self.sha256, self.problem = "", error
        else:
            self.mark_read(now)

    def mark_read(self, started_ns: int) -> None:
        self.was_read = True
        *_, modified, changed = self.signature
        self.racy = abs(started_ns - modified) < RACY_NS or abs(started_ns - changed) < RACY_NS

    def _digest(self, read: Callable[[int], bytes], keep: bytearray | None) -> str:
        digest, left = hashlib.sha256(), self.signature.size
        while left:
            if not (block := read(min(_BLOCK_BYTES, left))):
                cause = f"{as_text(self.disk_name)} is shorter than its stated size"
                raise GalleryError(cause, "If this recurs, fetch it again.", transient=True)
            digest.update(block)
            if keep is not None:
                keep += block
            if left := left - len(block):
                from_thread.check_cancelled()
        return digest.hexdigest()


async def hash_files(files: Sequence[ListedFile], cache: HashCache, options: ScanOptions) -> None:
    """Set each file's `sha256` or `problem`. Files found in the cache are not opened."""
    unhashed = {file.path: file for file in files if not file.sha256}
    # Paths that are not UTF-8 are not cached, since their escaped form could name another file.
    cacheable = [path for path in unhashed if path.isascii() or as_text(path) == path]
    for path, (signature, sha256) in (await cache.lookup(cacheable)).items():
        if signature.matches(unhashed[path].signature, inodes=options.trust_inodes):
            unhashed.pop(path).sha256 = sha256
    await map_in_threads(_read_all, list(_split_into_tasks(unhashed)), workers=options.hash_workers)
    await cache.record(
        {
            path: (file.signature, file.sha256)
            for path in cacheable
            if (file := unhashed.get(path)) and file.was_read and not file.racy
        }
    )


def _split_into_tasks(files: dict[str, ListedFile]) -> Iterator[list[ListedFile]]:
    task: list[ListedFile] = []
    size = 0
    for file in files.values():
        task.append(file)
        size += file.signature.size
        if size >= _BYTES_PER_TASK or len(task) == _FILES_PER_TASK:
            yield task
            task, size = [], 0
    if task:
        yield task


def _read_all(files: list[ListedFile]) -> None:
    for file in files:
        file.read()
