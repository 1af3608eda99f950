"""Reading back what the catalog has published."""

import itertools
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import anyio
import h2hdb

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.model import Header, Signature, SourceFile, Tag
from h2hdb_ingest.policy.names import LOCAL_IDS
from h2hdb_ingest.store.local_ids import local_ids_path

PAGE = 200


class SourceRecord(NamedTuple):
    name: str
    locator: str
    header: Header
    manifest_sha256: str | None
    content_sha256: str | None
    duplicate_of: str | None


class PublishedBook(NamedTuple):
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


async def deletion_requests(catalog: Catalog) -> list[int]:
    return await catalog.call(catalog.core.get_gallery_deletion_requests)


async def downloading_since(catalog: Catalog) -> datetime | None:
    """Return when a downloader took the lease, or None if no downloader holds it."""
    state = await catalog.call(catalog.core.get_gallery_ingest_state)
    is_downloading = state.phase is h2hdb.GalleryIngestPhase.downloading
    return datetime.fromtimestamp(state.last_transition_at, UTC) if is_downloading else None


async def request_deletion(catalog: Catalog, gid: int) -> None:
    await catalog.call(catalog.core.request_gallery_deletion, gid)


async def request_download(catalog: Catalog, gid: int, url: str) -> None:
    await catalog.call(catalog.core.request_download, gid, url)


async def download_urls(catalog: Catalog) -> dict[int, str]:
    return {r.gid: r.url for r in await catalog.call(catalog.core.get_download_requests)}


async def download_tokens(catalog: Catalog) -> dict[int, str]:
    return {r.gid: r.token for r in await catalog.call(catalog.core.get_download_requests)}


async def withdraw_download(catalog: Catalog, gid: int, token: str) -> None:
    """Withdraw a download request, unless it has been requested again since `token`."""
    await catalog.call(
        catalog.core.complete_download_request, h2hdb.DownloadRequest(gid, "", token)
    )


async def withdraw_local_downloads(catalog: Catalog) -> None:
    """Withdraw the downloads that the core has queued for local books, which no site has.

    A downloader gets no turn until ours is complete, even if we are killed, so it sees none.
    """
    if (
        catalog.config.paths.local_books
        or await anyio.Path(local_ids_path(catalog.config)).exists()
    ):
        for gid, token in (await download_tokens(catalog)).items():
            if gid in LOCAL_IDS:
                await withdraw_download(catalog, gid, token)


async def has_stale_deletion_request(catalog: Catalog) -> bool:
    """True if a deletion is requested for a gid that is already gone. Only a build clears it."""
    for gids in itertools.batched(await deletion_requests(catalog), PAGE, strict=False):
        states = await catalog.call(catalog.core.get_candidate_states, gids)
        if not all(state.cataloged for state in states.values()):
            return True
    return False


async def publication_gids(catalog: Catalog) -> AsyncIterator[list[int]]:
    """Yield the published gids in batches, for old catalogs that have no source records."""
    for offset in itertools.count(step=PAGE):
        page = await catalog.call(catalog.core.list_publications, offset=offset, limit=PAGE)
        if not page.publications:
            return
        yield [publication.gid for publication in page.publications]


async def source_records(catalog: Catalog, build_id: str) -> AsyncIterator[list[SourceRecord]]:
    for offset in itertools.count(step=PAGE):
        page = await catalog.call(
            catalog.core.list_catalog_build_sources, build_id, offset=offset, limit=PAGE
        )
        if not page.galleries:
            return
        yield [_source_record(gallery) for gallery in page.galleries]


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


async def published_books(catalog: Catalog, build_id: str) -> AsyncIterator[list[PublishedBook]]:
    list_page, after = catalog.core.list_published_catalog_projection_artifacts, None
    while (page := await catalog.call(list_page, build_id, after=after, limit=PAGE)).items:
        yield [
            PublishedBook(item.gallery_name, a.name, a.location, a.size_bytes, _utc(a.modified_at))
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
