"""Where file hashes are remembered between scans."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Protocol

from h2hdb_ingest.model import Signature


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
