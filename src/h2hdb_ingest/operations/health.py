"""Checking that the service is alive and advancing."""

import time
from contextlib import suppress

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import MAINTENANCE
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import CatalogBusyError, IngestError
from h2hdb_ingest.resident.process import read_heartbeat
from h2hdb_ingest.runtime.progress import IDLE_SECONDS

_SILENT_SECONDS = 4 * IDLE_SECONDS
# One call into the core can take minutes on a large library, and a VACUUM far longer.
_STALLED_SECONDS = 30 * 60
_STALLED_MAINTENANCE_SECONDS = 6 * 3600
_REPEATED_FAILURES = 3


async def check_health(catalog: Catalog) -> str:
    """Return what the service is doing. Raises IngestError with the reason if it is unhealthy."""
    doing = await check_service(catalog.config)
    await check_catalog(catalog)
    return doing


async def check_catalog(catalog: Catalog) -> None:
    # A database that is locked, most likely by the service itself, is there and working.
    with suppress(CatalogBusyError):
        await catalog.check_ready()


async def check_service(config: Config) -> str:
    heartbeat = await read_heartbeat(config, "service")
    if heartbeat is None:
        raise IngestError("the service is not running")
    progress, now = heartbeat.progress, time.time()
    if (silent := now - heartbeat.written_at) > _SILENT_SECONDS:
        raise IngestError(f"the service has not answered for {silent:,.0f} s")
    if progress.failures >= _REPEATED_FAILURES:
        raise IngestError(f"{progress.failures} passes in a row failed: {progress.last_error}")
    limit = _STALLED_MAINTENANCE_SECONDS if progress.phase == MAINTENANCE else _STALLED_SECONDS
    if progress.phase != "idle" and (stalled := now - progress.advanced_at) > limit:
        raise IngestError(f"{progress.phase} has not advanced for {stalled / 60:,.0f} minutes")
    return progress.blocked_by or f"{progress.phase} {progress.amount}".rstrip()
