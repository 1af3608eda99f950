"""Rebuilding the index from the catalog, if it is new or another publisher has gone ahead."""

from pathlib import Path

from h2hdb_ingest.catalog import published
from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import SourceRecord
from h2hdb_ingest.errors import LeaseLostError
from h2hdb_ingest.index.affected import Affected
from h2hdb_ingest.index.books import Book, Books
from h2hdb_ingest.index.database import damaged, get_meta, set_meta
from h2hdb_ingest.index.dedup import adopt_winners
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.index.snapshot import IndexedSnapshot
from h2hdb_ingest.index.sources import add_files, add_sources, seal_sources
from h2hdb_ingest.model import GALLERYINFO, Artifact, Seal
from h2hdb_ingest.policy.digests import NO_METADATA, ObservationDigest, gallery_key, source_identity
from h2hdb_ingest.policy.names import as_text, stays_inside
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed


async def rebuild_if_outdated(
    database: Database, catalog: Catalog, overrides: Overrides, progress: Progress
) -> None:
    """Make both snapshots mirror the active build, without reading any source file or book."""
    build_id = await published.active_build_id(catalog)
    if build_id and await get_meta(database, "build") == build_id:
        return
    # The build is read into a plan first, so that no reader sees half of it.
    await Affected(database).begin()
    plan = await Plan.empty(database)
    if build_id:
        await _copy_build(database, catalog, build_id, progress)
        await adopt_winners(database, catalog.config.deduplication, overrides)
        log.info("Rebuilt the index from the catalog", galleries=progress.done)
    await set_meta(database, "rebuilt digest", f"{build_id} {await plan.snapshot.digest()}")
    await plan.mark_published(build_id)


async def copy_published_spam(database: Database, catalog: Catalog, build_id: str) -> None:
    """Add the spam that a rebuild misses, since hidden and superseded galleries helped to show it.

    This lists every file in the catalog, so a pass, which finds that spam again, does without it.
    """
    async for hashes in published.spam_hashes(catalog, build_id):
        query = "INSERT OR IGNORE INTO published_spam (sha256, artists) VALUES (?, 1)"
        await database.run_many(query, [(bytes.fromhex(sha256),) for sha256 in hashes])


async def require_same_build(database: Database, catalog: Catalog) -> published.ActiveBuild:
    """Return the active build, which must be the one that the index mirrors."""
    build = await published.active_build(catalog)
    if build.id != await get_meta(database, "build"):
        raise LeaseLostError("Another publisher has published a newer build")
    return build


async def confirm_published(database: Database, catalog: Catalog) -> None:
    """Raise IndexDamagedError unless `published` is what the active build holds."""
    build = await require_same_build(database, catalog)
    digest = await IndexedSnapshot(database, "published").digest()
    if digest == build.snapshot_digest:
        return
    # Another program's build has a digest of its own kind, so ours was noted when we read it.
    if f"{build.id} {digest}" != await get_meta(database, "rebuilt digest"):
        raise damaged(f"{database.path} is damaged: it disagrees with the catalog")


async def _copy_build(
    database: Database, catalog: Catalog, build_id: str, progress: Progress
) -> None:
    progress.begin("reading the catalog", unit="galleries")
    async for records in published.source_records(catalog, build_id):
        async with database.transaction():
            await _copy_records(database, catalog, build_id, records)
        progress.advance(len(records))
    async for names in published.selected_names(catalog, build_id):
        keys = listed(map(gallery_key, names))
        await database.run(f"UPDATE plan SET selected = 1 WHERE key IN {LISTED}", keys)
    if store := catalog.config.paths.artifact_store_path:
        await _copy_books(database, catalog, build_id, store)


async def _copy_records(
    database: Database, catalog: Catalog, build_id: str, records: list[SourceRecord]
) -> None:
    rows = await database.run(
        f"""SELECT galleries.locator, identity, id FROM galleries JOIN sources ON id = source
        WHERE galleries.locator IN {LISTED}""",
        listed(record.locator for record in records),
    )
    known = {(locator, digest): source for locator, digest, source in rows}
    sources = {
        r.name: known.get((r.locator, source_identity(r.header, r.manifest_sha256 or "")))
        for r in records
    }
    unknown = [record for record in records if sources[record.name] is None]
    ids = await add_sources(database, [(r.locator, r.header, ()) for r in unknown])
    sealed = {}
    for source, record in zip(ids, unknown, strict=True):
        seal = await _copy_files(database, catalog, build_id, record, source)
        sources[record.name], sealed[source] = source, (record.header, seal)
    await seal_sources(database, sealed)
    await database.run_many(
        """INSERT INTO plan (key, name, locator, source, gid, content, duplicate_of)
        VALUES (?, ?, ?, ?, ?, ?, ?)""",
        [
            (gallery_key(name), name, locator, sources[name], header.gid, content, owner)
            for name, locator, header, _, content, owner in records
        ],
    )


async def _copy_files(
    database: Database, catalog: Catalog, build_id: str, record: SourceRecord, source: int
) -> Seal:
    folder = catalog.config.paths.download_path / record.locator
    digest, metadata = ObservationDigest(), NO_METADATA
    async for files in published.source_files(catalog, build_id, record):
        await add_files(database, [(source, file, file.disk_name) for file in files])
        await database.run_many(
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


async def _copy_books(database: Database, catalog: Catalog, build_id: str, store: Path) -> None:
    async for page in published.published_books(catalog, build_id):
        # A book outside the store was published before the store moved; it is found by gid.
        books = {
            name: book
            for book in page
            if stays_inside(name := str(book.location).removeprefix(f"{store}/"))
            and stays_inside(book.friendly_name)
        }
        async with database.transaction():
            await Books(database).add(
                [Book(Artifact(n, b.size, b.modified)) for n, b in books.items()]
            )
            await database.run_many(
                """UPDATE plan SET artifact = ?, friendly_name = ?2, name_key = collision_key(?2)
                WHERE key = ?""",
                [(name, b.friendly_name, gallery_key(b.gallery_name)) for name, b in books.items()],
            )
