"""Staging a snapshot's galleries and files into a build."""

import itertools
import operator
from collections.abc import Sequence

import h2hdb

from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.model import Entry, FileRow, Gallery, Snapshot
from h2hdb_ingest.policy.digests import MANIFEST_VERSION, OBSERVATION_VERSION

_INT_64 = range(-(2**63), 2**63)


async def discover(
    turn: Turn, build: h2hdb.CatalogBuild, snapshot: Snapshot, digest: str
) -> h2hdb.CatalogBuild:
    """Name the build's galleries, and stamp it with the digest of the whole snapshot."""
    count = 0
    async for galleries in snapshot.entries(turn.catalog.config.paths.scan_batch_galleries):
        discoveries = [h2hdb.CatalogSourceGalleryDiscovery(g.name, g.locator) for g in galleries]
        await turn.write_batch(turn.core.discover_catalog_sources, build, discoveries)
        count += len(galleries)
    completion = h2hdb.CatalogSourceDiscoveryCompletion(build.build_id, count, digest)
    return await turn.write(turn.core.complete_catalog_discovery, build, completion=completion)


async def stage_sources(
    turn: Turn, build: h2hdb.CatalogBuild, snapshot: Snapshot
) -> h2hdb.CatalogBuild:
    core, limits = turn.core, turn.catalog.config.paths
    turn.progress.begin("staging", build.expected_gallery_count, "galleries")
    # Galleries are completed in key order, so the count says where an earlier turn stopped.
    to_skip = build.staged_gallery_count
    async for page in snapshot.galleries(limits.scan_batch_galleries):
        galleries, to_skip = page[to_skip:], max(0, to_skip - len(page))
        if galleries:
            headers = [_header(gallery) for gallery in galleries]
            await turn.write_batch(core.stage_catalog_gallery_headers, build, headers)
            entries = [gallery.entry for gallery in galleries]
            async for rows in snapshot.files(entries, limits.scan_batch_files):
                await turn.write_batch(
                    core.stage_catalog_file_chunks, build, _chunks(entries, rows)
                )
            completions = [_completion(gallery) for gallery in galleries]
            await turn.write_batch(core.complete_catalog_galleries, build, completions)
        turn.progress.advance(len(page))
    return await turn.write(core.complete_catalog_source_staging, build)


def _header(gallery: Gallery) -> h2hdb.CatalogSourceGalleryHeader:
    header = gallery.header
    return h2hdb.CatalogSourceGalleryHeader(
        gallery_name=gallery.entry.name,
        gid=header.gid,
        title=header.title,
        comment=header.comment,
        upload_account=header.uploader,
        upload_time=header.uploaded,
        download_time=header.downloaded,
        modified_time=header.modified,
        tags=tuple(h2hdb.GalleryTag(*tag) for tag in header.tags),
    )


def _chunks(entries: list[Entry], rows: Sequence[FileRow]) -> list[h2hdb.CatalogSourceFileChunk]:
    return [
        h2hdb.CatalogSourceFileChunk(
            entries[position].name, tuple(_file(entries[position].locator, row) for row in group)
        )
        for position, group in itertools.groupby(rows, key=operator.itemgetter(0))
    ]


def _file(folder: str, row: FileRow) -> h2hdb.GallerySourceFile:
    # Straight from the row, because this runs for every file of the library in every build.
    _, name, disk_name, sha256, signature = row
    device, inode, size, modified, changed = map(int, signature.split(":"))
    try:
        locator = f"{folder}/{disk_name.decode()}"
    except UnicodeDecodeError:
        # Its true path cannot be stored, and a locator must never point elsewhere.
        return h2hdb.GallerySourceFile(name, size, sha256.hex())
    if modified not in _INT_64 or changed not in _INT_64:
        modified, changed = (max(_INT_64[0], min(t, _INT_64[-1])) for t in (modified, changed))
    return h2hdb.GallerySourceFile(
        name, size, sha256.hex(), locator, device, inode, modified, changed
    )


def _completion(gallery: Gallery) -> h2hdb.CatalogSourceGalleryCompletion:
    return h2hdb.CatalogSourceGalleryCompletion(
        gallery_name=gallery.entry.name,
        expected_file_count=gallery.seal.file_count,
        scan_observation_sha256=gallery.seal.observation_sha256,
        scan_observation_version=OBSERVATION_VERSION,
        raw_content_sha256=gallery.raw_content_sha256,
        metadata_sha256=gallery.seal.metadata_sha256,
        page_count=gallery.seal.file_count - 1,
        canonical_source_manifest_sha256=gallery.manifest_sha256,
        canonical_source_manifest_version=MANIFEST_VERSION,
    )
