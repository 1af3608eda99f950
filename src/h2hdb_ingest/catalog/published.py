"""Reading back what the catalog has published."""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h2hdb

from h2hdb_ingest.catalog.core import PAGE, Catalog
from h2hdb_ingest.model import Header, Signature, SourceFile, Tag


class SourceRecord(NamedTuple):
    name: str
    locator: str
    header: Header
    manifest_sha256: str | None
    content_sha256: str | None
    duplicate_of: str | None


class CatalogBook(NamedTuple):
    gallery_name: str
    friendly_name: str
    location: Path
    size: int
    modified: datetime


class ActiveBuild(NamedTuple):
    """Both are None until a build has been published."""

    id: str | None = None
    snapshot_digest: str | None = None


async def active_build(catalog: Catalog) -> ActiveBuild:
    build = await catalog.call(catalog.core.get_active_catalog_build)
    return ActiveBuild(build.build_id, build.discovery_tree_sha256) if build else ActiveBuild()


async def active_build_id(catalog: Catalog) -> str | None:
    return (await active_build(catalog)).id


async def unfinished_scope(catalog: Catalog) -> str | None:
    build = await catalog.call(catalog.core.get_working_catalog_build)
    return build.scope_key if build else None


async def is_unacknowledged(catalog: Catalog) -> bool:
    """True if a revision is committed but may not have reached Komga's folder."""
    ask = catalog.core.get_catalog_projection_publication_receipt
    return await catalog.call(ask, pending_only=True) is not None


async def current_revision(catalog: Catalog) -> int:
    return (await catalog.call(catalog.core.get_catalog_revision)).revision


async def first_books(catalog: Catalog) -> tuple[int, dict[str, Path]]:
    """Return the number of published books, and the store paths of the first few by name."""
    page = await catalog.call(catalog.core.list_publications, limit=PAGE, require_artifact=True)
    return page.total, {a.name: a.location for p in page.publications for a in p.artifacts}


async def downloading_since(catalog: Catalog) -> datetime | None:
    """Return when a downloader took the lease, or None if no downloader holds it."""
    state = await catalog.call(catalog.core.get_gallery_ingest_state)
    is_downloading = state.phase is h2hdb.GalleryIngestPhase.downloading
    return datetime.fromtimestamp(state.last_transition_at, UTC) if is_downloading else None


def publications(catalog: Catalog) -> AsyncIterator[Sequence[h2hdb.CatalogPublication]]:
    return catalog.pages(lambda **page: catalog.core.list_publications(**page).publications)


async def source_records(catalog: Catalog, build_id: str) -> AsyncIterator[list[SourceRecord]]:
    list_page = partial(catalog.core.list_catalog_build_sources, build_id)
    async for galleries in catalog.pages(lambda **page: list_page(**page).galleries):
        yield [_source_record(gallery) for gallery in galleries]


async def source_files(
    catalog: Catalog, build_id: str, record: SourceRecord
) -> AsyncIterator[list[SourceFile]]:
    after = None
    while True:
        page = await catalog.call(
            catalog.core.list_catalog_build_files, build_id, record.name, after=after, limit=PAGE
        )
        yield [_source_file(file, record.locator) for file in page.files]
        if not page.has_more:
            return
        after = page.next_cursor


async def selected_names(catalog: Catalog, build_id: str) -> AsyncIterator[list[str]]:
    list_page, after = catalog.core.list_catalog_final_analyses, None
    while items := (await catalog.call(list_page, build_id, after=after)).items:
        yield [item.gallery_name for item in items if item.selected]
        after = h2hdb.CatalogFinalAnalysisCursor(items[-1].gallery_key or "")


async def spam_hashes(catalog: Catalog, build_id: str) -> AsyncIterator[set[str]]:
    list_page, after = catalog.core.list_catalog_gallery_file_hashes, None
    while files := (await catalog.call(list_page, build_id, after=after)).items:
        yield {file.file_sha256 for file in files if file.excluded_as_spam}
        after = files[-1].cursor


async def published_books(catalog: Catalog, build_id: str) -> AsyncIterator[list[CatalogBook]]:
    list_page, after = catalog.core.list_published_catalog_projection_artifacts, None
    while (page := await catalog.call(list_page, build_id, after=after, limit=PAGE)).items:
        yield [
            CatalogBook(item.gallery_name, a.name, a.location, a.size_bytes, _utc(a.modified_at))
            for item, a in zip(page.items, page.artifacts, strict=True)
        ]
        after = page.next_cursor


def _utc(time: datetime) -> datetime:
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _source_record(gallery: h2hdb.CatalogSourceGalleryRecord) -> SourceRecord:
    header = Header(
        gid=gallery.gid,
        title=gallery.title,
        comment=gallery.comment,
        uploader=gallery.upload_account,
        uploaded=_utc(gallery.upload_time),
        downloaded=_utc(gallery.download_time),
        modified=_utc(gallery.modified_time),
        tags=tuple(Tag(tag.name, tag.value) for tag in gallery.tags),
    )
    return SourceRecord(
        gallery.gallery_name,
        gallery.source_locator,
        header,
        gallery.source_manifest_sha256,
        gallery.content_sha256,
        gallery.duplicate_of_gallery_name,
    )


def _source_file(file: h2hdb.GallerySourceFile, folder: str) -> SourceFile:
    signature = Signature(
        file.device or 0,
        file.inode or 0,
        file.size_bytes,
        file.modified_ns or 0,
        file.changed_ns or 0,
    )
    disk_name = (file.relative_locator or file.name).removeprefix(f"{folder}/")
    return SourceFile(file.name, disk_name, file.sha256, signature)
