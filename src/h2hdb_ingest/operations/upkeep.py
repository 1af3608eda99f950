"""The jobs of the `schedule` section."""

import math
import shutil
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread
from pydantic import BaseModel

from h2hdb_ingest.catalog.compaction import scheduled_backup_of
from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import current_revision, is_unacknowledged, unfinished_scope
from h2hdb_ingest.errors import IngestError, LeaseBusyError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.operations.backup import write_backup
from h2hdb_ingest.operations.compact import compact
from h2hdb_ingest.operations.scheduled_verify import verify_slice
from h2hdb_ingest.operations.status import measure_catalog
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.resident.history import next_revision_due
from h2hdb_ingest.resident.jobs import Job, JobRecord, Outcome
from h2hdb_ingest.resident.places import has_entries
from h2hdb_ingest.resident.process import request_pass
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.words import byte_size, counted

_KEPT_BACKUPS = 7
_USEFUL_SHARE = 0.2
# The core repeats a download a week after the last, and compacting starts that week again.
_REPEAT_DOWNLOAD_DAYS = 7


def scheduled_jobs(catalog: Catalog, progress: Progress) -> list[Job]:
    schedule = catalog.config.schedule
    if (schedule.compact_days or math.inf) < _REPEAT_DOWNLOAD_DAYS:
        log.warning(
            "schedule.compact_days is below 7",
            effect="compacting delays repeat downloads by a week, so they may never come up",
        )
    # Each with the number of times in a row that it gives way to a pass.
    operations = {
        "backup": (_back_up, 0),
        "compact": (_compact, 3),
        "verify": (verify_slice, math.inf),
        "similar": (_find_lookalikes, math.inf),
    }
    return [
        Job(name, schedule.intervals[name], partial(run, catalog, progress), interruptions)
        for name, (run, interruptions) in operations.items()
        if name in schedule.intervals
    ]


class _Backups(BaseModel):
    """The files that the job has written, oldest first. It deletes no others."""

    folder: str = ""
    names: list[str] = []


async def _back_up(catalog: Catalog, progress: Progress, record: JobRecord) -> Outcome:
    progress.begin("writing a backup")
    folder = catalog.config.schedule.backup_path
    assert folder
    written = _Backups.model_validate_json(record.position)
    if written.folder != as_text(str(folder)):
        written = _Backups(folder=as_text(str(folder)))
    names = await to_thread.run_sync(_prepare_folder, folder, written.names)
    name = f"h2hdb-ingest-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.json.gz"
    await write_backup(catalog, folder / name)
    written.names = names = [*(other for other in names if other != name), name]
    record.position = written.model_dump_json()
    for old in names[:-_KEPT_BACKUPS]:
        await anyio.Path(folder / old).unlink(missing_ok=True)
    return Outcome(f"Wrote {folder / name}")


def _prepare_folder(folder: Path, written: list[str]) -> list[str]:
    """Return the backups that are still there. Refuse what looks like a missing mount."""
    if written and not has_entries(folder):
        raise IngestError(
            f"{folder} held backups, but is now missing, empty or unreadable",
            "Check its mount. If you emptied it yourself, put any file in it.",
        )
    if not folder.exists() and has_entries(folder.parent):
        durable.make_folder(folder)
        log.warning("Created the folder for backups", path=folder)
    return [name for name in written if (folder / name).exists()]


async def _compact(catalog: Catalog, progress: Progress, _: JobRecord) -> Outcome:
    config = catalog.config
    assert config.sqlite_path
    path = await to_thread.run_sync(config.sqlite_path.resolve)
    is_unfinished = await unfinished_scope(catalog) or await is_unacknowledged(catalog)
    if is_unfinished or await next_revision_due(config):
        raise LeaseBusyError("Changes have yet to reach the catalog")
    async with Index.open_read_only(config) as index:
        totals = await index.published.totals()
    size = measure_catalog(config, await current_revision(catalog), totals)
    assert size.bytes
    if size.history_bytes < _USEFUL_SHARE * size.bytes:
        history = byte_size(size.history_bytes)
        return Outcome(f"Not needed: about {history} of {byte_size(size.bytes)} is history")
    # The old copy and the new catalog. A disk that fills up would fail other programs too.
    if shutil.disk_usage(path).free < (needed := 2 * size.bytes - size.history_bytes):
        raise IngestError(f"Compacting needs about {byte_size(needed)} beside {path}", "Make room.")
    done = await compact(catalog, None, progress, scheduled_backup_of)
    request_pass(config)  # It tests the new catalog, and then deletes the old copy.
    result = f"Went from {byte_size(size.bytes)} to {byte_size(done.bytes_after or 0)}"
    if postponed := done.repeat_downloads_put_off:
        result += f", and put off {counted(postponed, 'repeat download')} by a week"
    return Outcome(result)


async def _find_lookalikes(catalog: Catalog, progress: Progress, _: JobRecord) -> Outcome:
    from h2hdb_ingest.operations.similar import similar  # Late: it needs NumPy.

    return Outcome(f"Found {counted(len(await similar(catalog, progress)), 'pair')}")
