"""Storing what a scan has read: file hashes, and sources with their headers, files and digests."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from h2hdb_ingest.index.database import damaged
from h2hdb_ingest.model import (
    FIRST_LOCAL_ID,
    GALLERYINFO,
    NO_ID,
    UNKNOWN_UPLOAD,
    Header,
    Seal,
    Signature,
    SourceFile,
)
from h2hdb_ingest.policy.dedup import repeats_pages
from h2hdb_ingest.policy.digests import ContentDigest, ManifestDigest, source_identity
from h2hdb_ingest.policy.names import as_text, reading_order
from h2hdb_ingest.policy.search import search_text
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_HEADER = TypeAdapter(Header)
# `Header.is_local` for a row of this table, which has a gid and a source.
IS_LOCAL = f"""({{0}}.gid >= {FIRST_LOCAL_ID} AND (
    SELECT CAST(header AS TEXT) ->> 'uploaded' FROM sources WHERE id = {{0}}.source
) = '{UNKNOWN_UPLOAD:%FT%TZ}')""".format


def load_header(stored: bytes) -> Header:
    try:
        return _HEADER.validate_json(stored)
    except ValidationError as error:
        raise damaged("The index is damaged: a gallery's metadata cannot be read") from error


@dataclass(frozen=True)
class IndexedHashes:
    """The scanner's hash cache, kept in the index."""

    _database: Database

    async def lookup(self, paths: Sequence[str]) -> Mapping[str, tuple[Signature, str]]:
        query = f"SELECT * FROM hashes WHERE path IN {LISTED}"
        rows = await self._database.run(query, listed(paths))
        return {path: (Signature.decode(signature), sha.hex()) for path, signature, sha in rows}

    async def record(self, hashes: Mapping[str, tuple[Signature, str]]) -> None:
        await self._database.run_many(
            "INSERT OR REPLACE INTO hashes VALUES (?, ?, ?)",
            [(path, sig.encode(), bytes.fromhex(sha)) for path, (sig, sha) in hashes.items()],
        )


async def last_source_id(database: Database) -> int:
    return await database.value("SELECT seq FROM sqlite_sequence WHERE name = 'sources'") or 0


async def add_sources(
    database: Database, galleries: Sequence[tuple[str, Header, Sequence[str]]]
) -> range:
    """Add a source for each locator, header and warnings. Return their IDs."""
    last = await last_source_id(database)
    ids = range(last + 1, last + 1 + len(galleries))
    await database.run_many(
        "INSERT INTO sources (id, locator, header, warnings, artists) VALUES (?, ?, ?, ?, ?)",
        [
            (id_, locator, _HEADER.dump_json(header), listed(warnings), _artists(header))
            for id_, (locator, header, warnings) in zip(ids, galleries, strict=True)
        ],
    )
    await add_search_texts(database, ids)
    return ids


async def add_search_texts(database: Database, sources: Iterable[int]) -> None:
    query = f"SELECT id, header, locator FROM sources WHERE id IN {LISTED}"
    rows = await database.run(query, listed(sources))
    await database.run_many(
        "INSERT OR REPLACE INTO search_texts VALUES (?, ?, ?, ?)",
        ((id_, *search_text(load_header(header), locator)) for id_, header, locator in rows),
    )


async def add_files(database: Database, files: Iterable[tuple[int, SourceFile, str]]) -> None:
    """Add each file to its source, at the place that the given path has in reading order."""
    await database.run_many(
        "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?)",
        [
            (
                source,
                reading_order(sorts_as),
                file.name,
                os.fsencode(file.disk_name),
                bytes.fromhex(file.sha256),
                file.signature.size,
                file.signature.encode(),
            )
            for source, file, sorts_as in files
        ],
    )


async def seal_sources(database: Database, sealed: Mapping[int, tuple[Header, Seal]]) -> None:
    """Derive the digests that need all of a gallery's files in order."""
    digests = {source: ManifestDigest() for source in sealed}
    sizes: Counter[int] = Counter()
    async for rows in database.stream(
        f"""SELECT source, name, sha256, size FROM files WHERE source IN {LISTED}
        ORDER BY source, casefold(name), name""",
        listed(sealed),
    ):
        for source, name, sha256, size in rows:
            digests[source].add(name, sha256.hex(), size)
            sizes[source] += size
    contents = await _content_digests(database, list(sealed))
    repeated = await _repeated_hashes(database, list(sealed))
    updates = []
    for source, (header, seal) in sealed.items():
        manifest = digests[source].finish(seal.metadata_sha256)
        # The core lists such a gallery for deletion, and a local book cannot be downloaded again.
        is_local = header.is_local or header.gid == NO_ID
        repeats = not is_local and repeats_pages(seal.file_count, repeated[source])
        updates.append(
            (
                *(source_identity(header, manifest), manifest, contents[source]),
                *(repeats, seal.file_count),
                *(sizes[source], seal.metadata_sha256, seal.observation_sha256, source),
            )
        )
    await database.run_many(
        """UPDATE sources SET identity = ?, digest = ?, raw_content = ?, repeats_pages = ?,
        file_count = ?, bytes = ?, metadata = ?, observation = ? WHERE id = ?""",
        updates,
    )


async def replace_headers(database: Database, headers: Mapping[int, tuple[Header, str]]) -> None:
    """Give each of these sources, whose manifest digest is stated, another header."""
    await database.run_many(
        "UPDATE sources SET (header, identity) = (?, ?) WHERE id = ?",
        [
            (_HEADER.dump_json(header), source_identity(header, manifest), source)
            for source, (header, manifest) in headers.items()
        ],
    )
    await add_search_texts(database, headers)


async def forget_unused_sources(database: Database, root: Path) -> None:
    """Delete the sources that are in no snapshot and not a gallery's latest, and their hashes."""
    paths = """SELECT ?1 || '/' || locator || '/' || CAST(disk_name AS TEXT)
    FROM sources JOIN files ON source = id"""
    async for rows in database.batches(
        """SELECT id FROM sources WHERE id NOT IN (SELECT source FROM published)
        AND id NOT IN (SELECT source FROM accepted) AND id NOT IN (SELECT source FROM displaced)
        AND NOT EXISTS (SELECT 1 FROM galleries WHERE locator = sources.locator AND source = id)
        AND id > ? ORDER BY id""",
        after=0,
    ):
        unused = listed(row["id"] for row in rows)
        async with database.transaction():
            # A gallery that is held back keeps its hashes for the next try.
            await database.run(
                f"""WITH unused AS (SELECT value FROM json_each(?2)), gallery AS (
                    SELECT * FROM galleries
                    WHERE NOT is_gone
                    AND locator IN (SELECT locator FROM sources WHERE id IN unused)
                )
                DELETE FROM hashes WHERE path IN (
                    {paths} WHERE id IN unused
                    AND locator NOT IN (SELECT locator FROM gallery WHERE source IS NULL)
                    EXCEPT {paths} WHERE id IN (SELECT source FROM gallery)
                )""",
                as_text(str(root)),
                unused,
            )
            await database.run(f"DELETE FROM files WHERE source IN {LISTED}", unused)
            await database.run(f"DELETE FROM search_texts WHERE source IN {LISTED}", unused)
            await database.run(f"DELETE FROM sources WHERE id IN {LISTED}", unused)


async def _content_digests(database: Database, sources: Sequence[int]) -> dict[int, str | None]:
    digests: dict[int, ContentDigest] = defaultdict(ContentDigest)
    async for rows in database.stream(
        f"""SELECT source, sha256 FROM files WHERE source IN {LISTED} AND name != ?
        ORDER BY source, sha256""",
        listed(sources),
        GALLERYINFO,
    ):
        for source, sha256 in rows:
            digests[source].add(sha256)
    return {source: digests[source].finish() for source in sources}


async def _repeated_hashes(database: Database, sources: Sequence[int]) -> Counter[int]:
    counts = await database.mapping(
        f"""SELECT source, count(*) FROM (
            SELECT source FROM files WHERE source IN {LISTED}
            GROUP BY source, sha256 HAVING count(*) > 1
        ) GROUP BY source""",
        listed(sources),
    )
    return Counter(counts)


def _artists(header: Header) -> str:
    return listed(header.tag_values("artist"))
