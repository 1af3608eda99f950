"""`health`: the container probe. One line, and exit 0 or 1."""

import time
from argparse import Namespace
from contextlib import suppress

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import MAINTENANCE
from h2hdb_ingest.cli.looking import quiet_catalog
from h2hdb_ingest.cli.screen import say
from h2hdb_ingest.errors import CatalogBusyError, IngestError, expected
from h2hdb_ingest.resident.process import live_pulse
from h2hdb_ingest.runtime.progress import IDLE_SECONDS

_SILENT_SECONDS = 4 * IDLE_SECONDS
# One call into the core can take minutes on a large library, and a VACUUM far longer.
_STALLED_SECONDS = 30 * 60
_STALLED_MAINTENANCE_SECONDS = 6 * 3600
_REPEATED_FAILURES = 3


async def main(arguments: Namespace) -> int:
    try:
        say(f"healthy: {await _examine(quiet_catalog(arguments))}")
    except (IngestError, OSError) as error:  # Docker reserves exit code 2, so all is 1.
        say(f"unhealthy: {expected(error)}")
        return 1
    return 0


async def _examine(catalog: Catalog) -> str:
    pulse = await live_pulse(catalog.config, "service")
    if pulse is None:
        raise IngestError("the service is not running")
    progress, now = pulse.progress, time.time()
    if (silent := now - pulse.written_at) > _SILENT_SECONDS:
        raise IngestError(f"the service has not answered for {silent:,.0f} s")
    if progress.failures >= _REPEATED_FAILURES:
        raise IngestError(f"{progress.failures} passes in a row failed: {progress.last_error}")
    patience = _STALLED_MAINTENANCE_SECONDS if progress.phase == MAINTENANCE else _STALLED_SECONDS
    if progress.phase != "idle" and (stalled := now - progress.advanced_at) > patience:
        raise IngestError(f"{progress.phase} has not advanced for {stalled / 60:,.0f} minutes")
    # A database that is locked, most likely by the service itself, is there and working.
    with suppress(CatalogBusyError):
        await catalog.check_ready()
    return progress.blocked_by or f"{progress.phase} {progress.amount}".rstrip()
