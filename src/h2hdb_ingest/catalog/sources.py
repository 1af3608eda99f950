"""Staging a snapshot's galleries and files into a build."""

import itertools
from collections.abc import Sequence

import h2hdb

from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.model import Gallery, Snapshot, SourceFile
from h2hdb_ingest.policy.digests import MANIFEST_VERSION, OBSERVATION_VERSION
from h2hdb_ingest.policy.names import as_text


async def discover(
    turn: Turn, build: h2hdb.CatalogBuild, snapshot: Snapshot, digest: str
) -> h2hdb.CatalogBuild:
    """Name the build's galleries, and stamp it with the digest of the whole snapshot."""
    count = 0
    async for galleries in snapshot.galleries(turn.catalog.config.paths.scan_batch_galleries):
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
            async for files in snapshot.files(galleries, limits.scan_batch_files):
                await turn.write_batch(core.stage_catalog_file_chunks, build, _chunks(files))
            completions = [_completion(gallery) for gallery in galleries]
            await turn.write_batch(core.complete_catalog_galleries, build, completions)
        turn.progress.advance(len(page))
    return await turn.write(core.complete_catalog_source_staging, build)


def _header(gallery: Gallery) -> h2hdb.CatalogSourceGalleryHeader:
    header = gallery.header
    return h2hdb.CatalogSourceGalleryHeader(
        gallery_name=gallery.name,
        gid=header.gid,
        title=header.title,
        comment=header.comment,
        upload_account=header.uploader,
        upload_time=header.uploaded,
        download_time=header.downloaded,
        modified_time=header.modified,
        tags=tuple(h2hdb.GalleryTag(*tag) for tag in header.tags),
    )


def _chunks(files: Sequence[tuple[Gallery, SourceFile]]) -> list[h2hdb.CatalogSourceFileChunk]:
    return [
        h2hdb.CatalogSourceFileChunk(name, tuple(itertools.starmap(_file, group)))
        for name, group in itertools.groupby(files, key=lambda pair: pair[0].name)
    ]


def _file(gallery: Gallery, file: SourceFile) -> h2hdb.GallerySourceFile:
    device, inode, size, modified_ns, changed_ns = file.signature
    if as_text(file.disk_name) != file.disk_name:
        # Its true path cannot be stored, and a locator must never point elsewhere.
        return h2hdb.GallerySourceFile(file.name, size, file.sha256)
    locator = f"{gallery.locator}/{file.disk_name}"
    times = (max(-(2**63), min(time, 2**63 - 1)) for time in (modified_ns, changed_ns))
    return h2hdb.GallerySourceFile(file.name, size, file.sha256, locator, device, inode, *times)


def _completion(gallery: Gallery) -> h2hdb.CatalogSourceGalleryCompletion:
    return h2hdb.CatalogSourceGalleryCompletion(
        gallery_name=gallery.name,
        expected_file_count=gallery.seal.file_count,
        scan_observation_sha256=gallery.seal.observation_sha256,
        scan_observation_version=OBSERVATION_VERSION,
        raw_content_sha256=gallery.raw_content_sha256,
        metadata_sha256=gallery.seal.metadata_sha256,
        page_count=gallery.seal.file_count - 1,
        canonical_source_manifest_sha256=gallery.manifest_sha256,
        canonical_source_manifest_version=MANIFEST_VERSION,
    )
