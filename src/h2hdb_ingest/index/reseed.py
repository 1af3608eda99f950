"""Bringing the index level with a build that it did not see published."""

from pathlib import Path

from h2hdb_ingest.catalog import published
from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import SourceRecord
from h2hdb_ingest.index.books import Book, Books
from h2hdb_ingest.index.database import SNAPSHOT_COLUMNS
from h2hdb_ingest.index.notes import Notes
from h2hdb_ingest.index.readings import add_files, begin_readings, seal_readings
from h2hdb_ingest.model import GALLERYINFO, Artifact, Seal
from h2hdb_ingest.policy.digests import ObservationDigest, fingerprint, gallery_key
from h2hdb_ingest.policy.names import as_text, stays_inside
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed


async def follow_catalog(index: Database, catalog: Catalog, progress: Progress) -> None:
    build_id = await published.active_build_id(catalog)
    if await Notes(index).recall("build") == build_id and build_id:
        return
    # Filled apart, so that no reader meets half of it.
    await index.run_script(
        f"DROP TABLE IF EXISTS temp.seeded; CREATE TEMP TABLE seeded {SNAPSHOT_COLUMNS}"
    )
    if build_id:
        await _copy_build(index, catalog, build_id, progress)
    async with index.transaction():
        await index.run("DELETE FROM published")
        await index.run("INSERT INTO published SELECT * FROM seeded")
        await Notes(index).remember("build", build_id)
    if build_id:
        log.info("Index re-seeded from the catalog", galleries=progress.done)


async def _copy_build(index: Database, catalog: Catalog, build_id: str, progress: Progress) -> None:
    progress.begin("reading the catalog", unit="galleries")
    async for records in published.source_records(catalog, build_id):
        async with index.transaction():
            await _copy_records(index, catalog, build_id, records)
        progress.advance(len(records))
    async for names in published.selected_names(catalog, build_id):
        keys = listed(map(gallery_key, names))
        await index.run(f"UPDATE seeded SET selected = 1 WHERE key IN {LISTED}", keys)
    if store := catalog.config.paths.artifact_store_path:
        await _copy_books(index, catalog, build_id, store)


async def _copy_records(
    index: Database, catalog: Catalog, build_id: str, records: list[SourceRecord]
) -> None:
    rows = await index.run(
        f"""SELECT folders.locator, fingerprint, id FROM folders JOIN readings ON id = reading
        WHERE folders.locator IN {LISTED}""",
        listed(record.locator for record in records),
    )
    known = {(locator, print_): reading for locator, print_, reading in rows}
    readings = {
        r.name: known.get((r.locator, fingerprint(r.header, r.manifest_sha256 or "")))
        for r in records
    }
    unknown = [record for record in records if readings[record.name] is None]
    ids = await begin_readings(index, [(r.locator, r.header, ()) for r in unknown])
    sealed = {}
    for reading, record in zip(ids, unknown, strict=True):
        seal = await _copy_files(index, catalog, build_id, record, reading)
        readings[record.name], sealed[reading] = reading, (record.header, seal)
    await seal_readings(index, sealed)
    await index.run_many(
        "INSERT INTO seeded VALUES (?, ?, ?, ?, ?, ?, ?, 0, NULL, NULL)",
        [
            (
                *(gallery_key(r.name), r.name, r.locator, readings[r.name]),
                *(r.header.gid, r.content_sha256, r.duplicate_of),
            )
            for r in records
        ],
    )


async def _copy_files(
    index: Database, catalog: Catalog, build_id: str, record: SourceRecord, reading: int
) -> Seal:
    folder = catalog.config.paths.download_path / record.locator
    digest, metadata = ObservationDigest(), ""
    async for files in published.source_files(catalog, build_id, record):
        await add_files(index, [(reading, file) for file in files])
        await index.run_many(
            "INSERT OR IGNORE INTO hashes VALUES (?, ?, ?)",
            [
                (as_text(f"{folder}/{f.disk_name}"), f.signature.encode(), bytes.fromhex(f.sha256))
                for f in files
            ],
        )
        for file in files:
            digest.add(file.name, file.sha256, file.signature.size)
            metadata = file.sha256 if file.name == GALLERYINFO else metadata
    return Seal(digest.count, metadata, digest.finish(metadata))


async def _copy_books(index: Database, catalog: Catalog, build_id: str, store: Path) -> None:
    async for page in published.published_books(catalog, build_id):
        # A book outside the store was published before the store moved; it is found by gid.
        books = {
            name: book
            for book in page
            if stays_inside(name := str(book.location).removeprefix(f"{store}/"))
            and stays_inside(book.friendly_name)
        }
        async with index.transaction():
            await Books(index).record(
                [Book(Artifact(n, b.size, b.modified), None) for n, b in books.items()]
            )
            await index.run_many(
                "UPDATE seeded SET artifact = ?, friendly_name = ? WHERE key = ?",
                [(name, b.friendly_name, gallery_key(b.gallery_name)) for name, b in books.items()],
            )
