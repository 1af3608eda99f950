"""Storing a reading of a gallery: its header, its files, and the digests derived from them."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter

from h2hdb_ingest.model import GALLERYINFO, Header, Seal, SourceFile
from h2hdb_ingest.policy.dedup import repeats_pages
from h2hdb_ingest.policy.digests import ContentDigest, ManifestDigest, fingerprint
from h2hdb_ingest.policy.names import as_text, reading_order
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_HEADER = TypeAdapter(Header)
load_header = _HEADER.validate_json


async def last_reading(index: Database) -> int:
    return await index.value("SELECT seq FROM sqlite_sequence WHERE name = 'readings'") or 0


async def begin_readings(
    index: Database, galleries: Sequence[tuple[str, Header, Sequence[str]]]
) -> range:
    """The ids of new readings, from the locator, header and warnings of each."""
    last = await last_reading(index)
    ids = range(last + 1, last + 1 + len(galleries))
    await index.run_many(
        "INSERT INTO readings (id, locator, header, warnings, artists) VALUES (?, ?, ?, ?, ?)",
        [
            (id_, locator, _HEADER.dump_json(header), listed(warnings), _artists(header))
            for id_, (locator, header, warnings) in zip(ids, galleries, strict=True)
        ],
    )
    return ids


async def add_files(index: Database, files: Iterable[tuple[int, SourceFile]]) -> None:
    await index.run_many(
        "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?)",
        [
            (
                reading,
                reading_order(file.disk_name),
                file.name,
                os.fsencode(file.disk_name),
                bytes.fromhex(file.sha256),
                file.signature.size,
                file.signature.encode(),
            )
            for reading, file in files
        ],
    )


async def seal_readings(index: Database, sealed: Mapping[int, tuple[Header, Seal]]) -> None:
    """Derive the digests that need all of a gallery's files in order."""
    manifests = {reading: ManifestDigest() for reading in sealed}
    sizes: Counter[int] = Counter()
    async for rows in index.stream(
        f"""SELECT reading, name, sha256, size FROM files WHERE reading IN {LISTED}
        ORDER BY reading, casefold(name), name""",
        listed(sealed),
    ):
        for reading, name, sha256, size in rows:
            manifests[reading].add(name, sha256.hex(), size)
            sizes[reading] += size
    contents = await _content_digests(index, list(sealed))
    repeated = await _repeated_hashes(index, list(sealed))
    updates = []
    for reading, (header, seal) in sealed.items():
        manifest = manifests[reading].finish(seal.metadata_sha256)
        updates.append(
            (
                *(fingerprint(header, manifest), manifest, contents[reading]),
                *(repeats_pages(seal.file_count, repeated[reading]), seal.file_count),
                *(sizes[reading], seal.metadata_sha256, seal.observation_sha256, reading),
            )
        )
    await index.run_many(
        """UPDATE readings SET fingerprint = ?, manifest = ?, raw_content = ?, repeats_pages = ?,
        file_count = ?, bytes = ?, metadata = ?, observation = ? WHERE id = ?""",
        updates,
    )


async def forget_readings(index: Database, root: Path) -> None:
    """Drop those that are neither published nor a folder's latest, with their hashes."""
    paths = """SELECT ?1 || '/' || locator || '/' || CAST(disk_name AS TEXT)
    FROM readings JOIN files ON reading = id"""
    async for rows in index.pages(
        """SELECT id FROM readings WHERE id NOT IN (SELECT reading FROM published)
        AND NOT EXISTS (SELECT 1 FROM folders WHERE locator = readings.locator AND reading = id)
        AND id > ? ORDER BY id""",
        after=0,
    ):
        unused = listed(row["id"] for row in rows)
        async with index.transaction():
            # A folder that is held back keeps its hashes for the next try.
            await index.run(
                f"""WITH unused AS (SELECT value FROM json_each(?2)), folder AS (
                    SELECT * FROM folders
                    WHERE locator IN (SELECT locator FROM readings WHERE id IN unused)
                )
                DELETE FROM hashes WHERE path IN (
                    {paths} WHERE id IN unused
                    AND locator NOT IN (SELECT locator FROM folder WHERE reading IS NULL)
                    EXCEPT {paths} WHERE id IN (SELECT reading FROM folder)
                )""",
                as_text(str(root)),
                unused,
            )
            await index.run(f"DELETE FROM files WHERE reading IN {LISTED}", unused)
            await index.run(f"DELETE FROM readings WHERE id IN {LISTED}", unused)


async def _content_digests(index: Database, readings: Sequence[int]) -> dict[int, str | None]:
    digests: dict[int, ContentDigest] = defaultdict(ContentDigest)
    async for rows in index.stream(
        f"""SELECT reading, sha256 FROM files WHERE reading IN {LISTED} AND name != ?
        ORDER BY reading, sha256""",
        listed(readings),
        GALLERYINFO,
    ):
        for reading, sha256 in rows:
            digests[reading].add(sha256)
    return {reading: digests[reading].finish() for reading in readings}


async def _repeated_hashes(index: Database, readings: Sequence[int]) -> Counter[int]:
    counts = await index.mapping(
        f"""SELECT reading, count(*) FROM (
            SELECT reading FROM files WHERE reading IN {LISTED}
            GROUP BY reading, sha256 HAVING count(*) > 1
        ) GROUP BY reading""",
        listed(readings),
    )
    return Counter(counts)


def _artists(header: Header) -> str:
    return listed(header.tag_values("artist"))
