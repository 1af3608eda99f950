"""The durable hash cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from h2hdb_ingest.model import Signature
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed


@dataclass(frozen=True)
class IndexedHashes:
    _database: Database

    async def lookup(self, paths: Sequence[str]) -> Mapping[str, tuple[Signature, str]]:
        rows = await self._database.run(
            f"SELECT * FROM hashes WHERE path IN {LISTED}", listed(paths)
        )
        return {path: (Signature.decode(signature), sha.hex()) for path, signature, sha in rows}

    async def record(self, hashes: Mapping[str, tuple[Signature, str]]) -> None:
        await self._database.run_many(
            "INSERT OR REPLACE INTO hashes VALUES (?, ?, ?)",
            [(path, sig.encode(), bytes.fromhex(sha)) for path, (sig, sha) in hashes.items()],
        )
