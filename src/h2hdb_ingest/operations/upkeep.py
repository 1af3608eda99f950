"""The jobs of the `schedule` section."""

import math
import shutil
import sys
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread
from pydantic import BaseModel

from h2hdb_ingest.catalog.compaction import scheduled_backup_of
from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import current_revision
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.operations.backup import write_backup
from h2hdb_ingest.operations.compact import compact
from h2hdb_ingest.operations.scheduled_verify import verify_slice
from h2hdb_ingest.operations.status import measure_catalog
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.resident.jobs import Job, JobRecord, Outcome
from h2hdb_ingest.runtime.durable import has_entries
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.tasks import probe
from h2hdb_ingest.runtime.words import byte_size, counted

_RESUMING = {"verify", "similar"}
_KEPT_BACKUPS = 7
# A sleeping disk needs seconds to start.
_FOLDER_SECONDS = 20
# Below this, a catalog is at most a quarter larger than a new one.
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
    operations = {
        "backup": _back_up,
        "compact": _compact,
        "verify": verify_slice,
        "similar": _find_lookalikes,
    }
    return [
        Job(name, schedule.intervals[name], partial(run, catalog, progress), name in _RESUMING)
        for name, run in operations.items()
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
    try:
        await probe(folder, partial(_require_mounted, folder, bool(written.names)), _FOLDER_SECONDS)
    except TimeoutError as error:
        raise IngestError(f"{folder} does not answer", "Check its mount.") from error
    names = [name for name in written.names if await anyio.Path(folder / name).exists()]
    name = f"h2hdb-ingest-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.json.gz"
    await write_backup(catalog, folder / name)
    written.names = names = [*(other for other in names if other != name), name]
    record.position = written.model_dump_json()
    for old in names[:-_KEPT_BACKUPS]:
        await anyio.Path(folder / old).unlink(missing_ok=True)
    return Outcome(f"Wrote {folder / name}")


def _require_mounted(folder: Path, had_backups: bool) -> None:
    # It is never created, since the backups would then land on the disk below a missing mount.
    if not folder.is_dir():
        raise IngestError(f"There is no folder {folder}", "Create or mount it.")
    if had_backups and not has_entries(folder):
        raise IngestError(
            f"{folder} held backups, but is now empty or unreadable",
            "Check its mount. If you emptied it yourself, put any file in it.",
        )


async def _compact(catalog: Catalog, progress: Progress, _: JobRecord) -> Outcome:
    config = catalog.config
    assert config.sqlite_path
    path = await to_thread.run_sync(config.sqlite_path.resolve)
    async with Index.open_read_only(config) as index:
        totals = await index.published.totals()
    size = measure_catalog(config, await current_revision(catalog), totals)
    assert size.bytes
    if size.history_bytes < _USEFUL_SHARE * size.bytes:
        history = byte_size(size.history_bytes)
        return Outcome(f"Not needed: about {history} of {byte_size(size.bytes)} is history")
    # The old copy, and twice the new catalog. A disk that fills up would fail other programs too.
    needed = size.bytes + 2 * (size.bytes - size.history_bytes)
    if shutil.disk_usage(path).free < needed:
        raise IngestError(f"Compacting needs about {byte_size(needed)} beside {path}", "Make room.")
    done = await compact(catalog, None, progress, scheduled_backup_of)
    result = f"Went from {byte_size(size.bytes)} to {byte_size(done.bytes_after or 0)}"
    if postponed := done.repeat_downloads_put_off:
        result += f", and put off {counted(postponed, 'repeat download')} by a week"
    return Outcome(result, needs_pass=True)  # It tests the new catalog, and deletes the old copy.


async def _find_lookalikes(catalog: Catalog, progress: Progress, _: JobRecord) -> Outcome:
    # On some CPUs, importing NumPy kills the process. So another one tries it first.
    if (await anyio.run_process([sys.executable, "-c", "import numpy"], check=False)).returncode:
        raise IngestError("NumPy does not run on this machine", "Remove schedule.similar_days.")
    # Before a pass imports Dask, it sets this entry to None to keep NumPy out.
    if sys.modules.get("numpy", "absent") is None:
        del sys.modules["numpy"]
    from h2hdb_ingest.operations.similar import similar

    pairs = await similar(catalog, progress, new_only=True)
    return Outcome(f"Found {counted(len(pairs), 'pair')}")
