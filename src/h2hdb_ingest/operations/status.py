"""The state of the library, for `status`, the overview and the metrics."""

import shutil
from dataclasses import dataclass, field
from datetime import datetime

from anyio import to_thread
from pydantic import BaseModel

from h2hdb_ingest.catalog.compaction import backup_size
from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import (
    current_revision,
    downloading_since,
    is_unacknowledged,
    unfinished_scope,
)
from h2hdb_ingest.catalog.requests import deletion_requests
from h2hdb_ingest.cluster.usage import ClusterUsage
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError, as_ingest_error
from h2hdb_ingest.index.galleries import GalleryWarning, Problem, State
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.index.undo import accepted_overrides
from h2hdb_ingest.komga.projection import CopyError
from h2hdb_ingest.operations.health import Health, assess
from h2hdb_ingest.operations.untracked import find_untracked
from h2hdb_ingest.policy.costs import Totals, fresh_catalog_bytes, revision_bytes
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.resident.history import Usage
from h2hdb_ingest.resident.jobs import JobStatus, job_statuses
from h2hdb_ingest.resident.process import running_passes
from h2hdb_ingest.runtime.durable import nearest_folder
from h2hdb_ingest.runtime.progress import Progress, Role
from h2hdb_ingest.steps.context import Summary, Waiting
from h2hdb_ingest.steps.downloads import our_downloads
from h2hdb_ingest.steps.project import last_copy_errors
from h2hdb_ingest.store.artifacts import StoreSize, read_store
from h2hdb_ingest.store.state_file import Removed

_MAX_ITEMS = 10_000


class CatalogSize(BaseModel):
    """The catalog's sizes. All but `bytes`, which is unknown for MariaDB, are estimates."""

    bytes: int | None
    history_bytes: int
    revision_bytes: int
    backup_bytes: int = 0


class Status(BaseModel):
    health: Health = Health()
    revision: int
    has_index: bool
    has_unfinished_build: bool
    galleries: int = 0
    publications: int = 0
    duplicates: int = 0
    # The size of the exact duplicates' files in the download folder, unpacked.
    duplicate_bytes: int = 0
    superseded: int = 0
    last_pass: Summary | None = None
    running: dict[Role, Progress] = {}
    held_back: Listing[Problem] = Listing(0, [])
    not_imported: Listing[Problem] = Listing(0, [])
    warnings: Listing[GalleryWarning] = Listing(0, [])
    store: StoreSize | None = None
    # True if Komga's copies share their blocks with the store.
    reflinks: bool | None = None
    catalog: CatalogSize | None = None
    waiting: Waiting | None = None
    downloading_since: datetime | None = None
    overrides: int = 0
    hidden: int = 0
    deletion_requests: list[int] = []
    # The gids whose downloads our own removals have queued.
    queued_downloads: list[int] = []
    removed: Listing[Removed] = Listing(0, [])
    # Winners and originals that the core's deletion view lists, each with the reason.
    on_deletion_view: Listing[GalleryWarning] = Listing(0, [])
    komga: Listing[CopyError] = Listing(0, [])
    # Books of ours in Komga's folder that the store does not track.
    untracked: Listing[str] = Listing(0, [])
    cluster: ClusterUsage | None = None
    jobs: list[JobStatus] = []


async def status(catalog: Catalog, limit: int = _MAX_ITEMS) -> Status:
    """Return the status, with at most `limit` items in each list."""
    await catalog.check_ready()
    health = await assess(catalog)
    if mount := health.named("mount"):
        raise IngestError(mount.cause, mount.remedy)
    found = (await _read_figures(catalog, limit)).model_copy(update={"health": health})
    async with read_store(catalog.config) as store:
        if store:
            paths = [as_text(str(store.library / path)) for path in await find_untracked(store)]
            found.untracked = Listing.of(paths, Window(limit))
    return found


async def _read_figures(catalog: Catalog, limit: int) -> Status:
    config = catalog.config
    status = Status(
        revision=await current_revision(catalog),
        has_index=config.index_path.exists(),
        has_unfinished_build=bool(
            await unfinished_scope(catalog) or await is_unacknowledged(catalog)
        ),
        downloading_since=await downloading_since(catalog),
        deletion_requests=sorted(await deletion_requests(catalog)),
    )
    status.running, status.jobs = await running_passes(config), await job_statuses(config)
    status.cluster = await ClusterUsage.load(config) if config.cluster.address else None
    if status.has_index:
        async with Index.open_read_only(config) as index:
            await _read_index(status, catalog, index, Window(limit))
            status.catalog = measure_catalog(
                config, status.revision, await index.published.totals()
            )
    async with read_store(config) as store:
        if store:
            status.store = await store.size()
            status.reflinks = await to_thread.run_sync(store.shares_blocks)
    return status


async def _read_index(status: Status, catalog: Catalog, index: Index, window: Window) -> None:
    galleries, state = index.galleries, await index.read_state_file(catalog.config)
    counts = await galleries.counts()
    status.publications, status.duplicates = counts["published"], counts["duplicate"]
    status.galleries, status.hidden = status.publications + status.duplicates, counts["hidden"]
    status.superseded = counts["superseded"]
    status.duplicate_bytes = await galleries.duplicate_bytes()
    if last_pass := await index.get("last pass"):
        status.last_pass = Summary.model_validate_json(last_pass)
        status.waiting = status.last_pass.waiting
    copy_errors = await last_copy_errors(index)
    status.komga = Listing(copy_errors.count, copy_errors.errors)
    status.held_back = await galleries.problems("held back", window)
    status.not_imported = await galleries.problems("not imported", window)
    status.warnings = await galleries.warnings(window)
    applied = {entry.override for entry in await galleries.applied_overrides()}
    edits = (await accepted_overrides(index.database)).edits()
    status.overrides = len(applied | {edit.id for edit in edits})
    status.removed = Listing.of(state.latest_removed(), window)
    status.queued_downloads = sorted(await our_downloads(catalog, state))
    reasons = await galleries.on_deletion_view(status.deletion_requests)
    status.on_deletion_view = Listing.of(
        [GalleryWarning(*item) for item in reasons.items()], window
    )


def measure_catalog(config: Config, revision: int, totals: Totals) -> CatalogSize:
    one_more = revision_bytes(totals)
    size = CatalogSize(
        bytes=None, history_bytes=max(0, revision - 1) * one_more, revision_bytes=one_more
    )
    if path := config.sqlite_path:
        size.bytes = path.stat().st_size
        if revision > 1:
            size.history_bytes = max(0, size.bytes - fresh_catalog_bytes(totals))
        size.backup_bytes = backup_size(path)
    return size


@dataclass
class Statistics:
    """What the overview and the metrics show. If `error` is set, some of it is missing."""

    status: Status | None = None
    usage: Usage | None = None
    error: IngestError | None = None
    galleries: dict[State, int] = field(default_factory=dict)
    # By the name of the place: store, komga or catalog.
    free_bytes: dict[str, int] = field(default_factory=dict)


async def collect_statistics(catalog: Catalog, health: Health) -> Statistics:
    """Return the figures, without waiting again for what `health` has found not to answer."""
    if mount := health.named("mount"):
        return Statistics(error=IngestError(mount.cause, mount.remedy))
    config, statistics = catalog.config, Statistics()
    try:
        statistics.free_bytes = await to_thread.run_sync(_free_bytes, config)
        if config.index_path.exists():
            async with Index.open_read_only(config) as index:
                statistics.galleries = await index.galleries.counts()
        if failure := health.named("catalog"):
            raise IngestError(failure.cause, failure.remedy)
        await catalog.check_ready()
        found = await _read_figures(catalog, _MAX_ITEMS)
        statistics.status, statistics.usage = found, Usage.now(config, found.store)
    except (IngestError, OSError) as error:
        statistics.error = as_ingest_error(error)
    return statistics


def _free_bytes(config: Config) -> dict[str, int]:
    paths = config.paths
    places = {"store": paths.artifact_store_path, "komga": paths.cbz_path}
    return {
        name: shutil.disk_usage(nearest_folder(path)).free
        for name, path in (places | {"catalog": config.sqlite_path}).items()
        if path
    }
