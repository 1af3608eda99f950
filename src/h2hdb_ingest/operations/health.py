"""The one assessment that `health`, `status`, the metrics and the overview all show.

It looks at the folders and the catalog itself, because a service that has lost its store cannot
report anything. It never opens the index, which a pass may keep locked.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import anyio
from anyio import to_thread
from pydantic import BaseModel, computed_field

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import MAINTENANCE
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import CatalogBusyError, IngestError, RefusedError, as_ingest_error
from h2hdb_ingest.operations.damage import KnownDamage
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.resident.history import PassHistory
from h2hdb_ingest.resident.jobs import JobStatus, job_statuses
from h2hdb_ingest.resident.process import FailedStart, is_running, read_heartbeat
from h2hdb_ingest.runtime.durable import has_entries
from h2hdb_ingest.runtime.progress import IDLE_SECONDS, Heartbeat, Progress
from h2hdb_ingest.runtime.tasks import probe
from h2hdb_ingest.runtime.words import counted, first_few, local_time
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.steps.context import Options, Summary, Waiting
from h2hdb_ingest.steps.recover import require_store
from h2hdb_ingest.store.artifacts import read_store
from h2hdb_ingest.store.state_file import EDIT_INSTEAD, StateFile

_LATE_SECONDS, _SILENT_SECONDS = 1.5 * IDLE_SECONDS, 4 * IDLE_SECONDS
# One call into the core can take minutes on a large library, and a VACUUM far longer.
_STALLED_SECONDS = 30 * 60
_STALLED_MAINTENANCE_SECONDS = 6 * 3600
_REPEATED_FAILURES = 3
_NAMED_FILES = 10
# A sleeping disk needs seconds to start. With the catalog's limit, these are within Docker's 30 s.
_FOLDER_SECONDS, _LOST_STORE_SECONDS = 12, 4
_DAMAGE_SECONDS = 2

# Unhealthy: the library is not kept current. Attention: it is, but a part needs the user.
# Waiting: it clears by itself.
type Level = Literal["unhealthy", "attention", "waiting"]
LEVELS: tuple[Level, ...] = get_args(Level.__value__)


@dataclass(frozen=True, slots=True)
class Condition:
    """One thing that is wrong or waits. Its name is a metric's label, so it must not change."""

    level: Level
    name: str
    cause: str
    remedy: str = ""

    @classmethod
    def of(cls, level: Level, name: str, error: IngestError | OSError) -> Condition:
        known = as_ingest_error(error)
        assert known
        return cls(level, name, as_text(known.cause), as_text(known.remedy))

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}" if self.remedy else self.cause


class Health(BaseModel):
    # The worst come first, and a cause comes before its effects.
    conditions: list[Condition] = []
    # Unknown if the folder in which the service reports is gone or cannot be written.
    service: Literal["running", "not running", "unknown"] = "unknown"
    activity: str = ""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def healthy(self) -> bool:
        return not self.at("unhealthy")

    def at(self, level: Level) -> list[Condition]:
        return [condition for condition in self.conditions if condition.level == level]

    def named(self, name: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.name == name), None)

    def add(self, *conditions: Condition) -> None:
        self.conditions = sorted(
            [*self.conditions, *conditions], key=lambda condition: LEVELS.index(condition.level)
        )


async def assess(catalog: Catalog) -> Health:
    """Return all that is wrong or waits, even if the catalog or a mount does not answer."""
    config, health = catalog.config, Health()
    try:
        with suppress(CatalogBusyError):  # It answers, and the service is probably using it.
            await catalog.check_ready()
    except IngestError as error:
        health.add(Condition.of("unhealthy", "catalog", error))
    try:
        await _require_answers(config)
    except IngestError as error:  # Reading anything else there would hang too.
        health.add(Condition.of("unhealthy", "mount", error))
        return health
    try:
        if not health.named("catalog"):
            with anyio.move_on_after(_LOST_STORE_SECONDS):
                await require_store(catalog, Options())
    except IngestError as error:
        name = "store" if isinstance(error, RefusedError) else "catalog"
        health.add(Condition.of("unhealthy", name, error))
    try:
        history = await PassHistory.load_or_empty(config)
        health.add(*await to_thread.run_sync(list, _folder_conditions(config, history)))
        await _assess_service(config, health, history)
        with suppress(RefusedError):  # A damaged state file fails the passes, which say so.
            health.add(*_changed_copies(await StateFile.read(config.state_path)))
        health.add(*_failed_jobs(await job_statuses(config)), *await _damage(config))
    except OSError as error:
        health.add(Condition.of("unhealthy", "store", error))
    else:
        health.add(*_last_pass(config, history.last) if history.last else ())
    return health


async def _require_answers(config: Config) -> None:
    """Raise IngestError if a folder hangs, as one on a dead network mount does."""
    paths, deadline = config.paths, anyio.current_time() + _FOLDER_SECONDS
    folders = paths.download_path, paths.artifact_store_path, paths.cbz_path
    for folder in filter(None, (*folders, config.index_path.parent)):
        try:
            await probe(folder, partial(has_entries, folder), deadline - anyio.current_time())
        except TimeoutError:
            raise IngestError(f"{folder} does not answer", "Check its disk or its mount.") from None


def _folder_conditions(config: Config, history: PassHistory) -> Iterator[Condition]:
    paths = config.paths
    try:
        Tree(paths.download_path, paths.ignore).require_mounted()
    except RefusedError as error:
        yield Condition.of("unhealthy", "download_folder", error)
    if (komga := paths.cbz_path) and history.left_books_in(komga) and not has_entries(komga):
        cause = f"Komga's folder {as_text(str(komga))} is missing, empty or unreadable"
        yield Condition(
            "unhealthy", "komga_folder", cause, "Check its mount; a pass copies the books again."
        )
    for folder in filter(None, {paths.artifact_store_path, config.index_path.parent}):
        if os.path.isdir(folder) and not (
            os.access(folder, os.W_OK) and shutil.disk_usage(folder).free
        ):
            yield from _write_error(folder)


def _write_error(folder: Path) -> list[Condition]:
    """Try a write. That wakes the disk, so it is done only where one seems to fail."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(4096))
    except OSError as error:
        error.filename = str(folder)
        return [Condition.of("unhealthy", "store", error)]
    return []


async def _assess_service(config: Config, health: Health, history: PassHistory) -> None:
    heartbeat = await read_heartbeat(config, "service")
    if is_running(config, "service"):
        health.service = "running"
        health.add(*await to_thread.run_sync(_heartbeat_conditions, config, heartbeat))
    elif failed := await FailedStart.load(config):
        health.service = "not running"
        cause = f"the service could not start at {local_time(failed.at)}: {failed.cause}"
        health.add(Condition("unhealthy", "start", cause, failed.remedy))
    elif not (health.named("store") or (health.named("catalog") and not history.passes)):
        health.service = "not running"
        health.add(Condition("unhealthy", "service", "the service is not running"))

    if heartbeat:
        progress = heartbeat.progress
        health.activity = progress.blocked_by or f"{progress.phase} {progress.amount}".rstrip()
        health.add(*_progress_conditions(progress))
    if not health.named("passes") and history.passes and (error := history.passes[-1].error):
        health.add(Condition("attention", "passes", "the last pass failed", error))
    once = await read_heartbeat(config, "once")
    passes = [each.progress for each in (heartbeat, once) if each]
    health.add(*_waiting(passes, history.last or Summary()))


def _heartbeat_conditions(config: Config, heartbeat: Heartbeat | None) -> list[Condition]:
    """Return why a running service has written no heartbeat lately, if it has not."""
    silent = time.time() - heartbeat.written_at if heartbeat else None
    if silent is not None and silent <= _LATE_SECONDS:
        return []
    if failure := _write_error(config.index_path.parent):
        return failure
    if silent is None:
        return [Condition("unhealthy", "service", "the service has not answered yet")]
    level: Level = "unhealthy" if silent > _SILENT_SECONDS else "attention"
    return [Condition(level, "service", f"the service has not answered for {silent:,.0f} s")]


def _progress_conditions(progress: Progress) -> Iterator[Condition]:
    if progress.failures >= _REPEATED_FAILURES:
        cause = f"{progress.failures} passes in a row failed"
        yield Condition("unhealthy", "passes", cause, progress.last_error or "")
    elif progress.failures:
        cause = "the last pass failed, and is tried again"
        yield Condition("attention", "passes", cause, progress.last_error or "")
    limit = _STALLED_MAINTENANCE_SECONDS if progress.phase == MAINTENANCE else _STALLED_SECONDS
    if progress.phase != "idle" and (stalled := time.time() - progress.advanced_at) > limit:
        cause = f"{progress.phase} has not advanced for {stalled / 60:,.0f} minutes"
        yield Condition("unhealthy", "stalled", cause)
    if progress.blocked_by:
        yield Condition("waiting", "lease", "changes wait for a turn", f"{progress.blocked_by}.")


def _waiting(passes: list[Progress], last: Summary) -> Iterator[Condition]:
    if any(progress.has_more_rounds for progress in passes):
        yield Condition("waiting", "instalments", "the import has more rounds to come")
    if settling := max([last.settling, *(progress.settling for progress in passes)]):
        cause = f"{counted(settling, 'changed gallery')} waiting to settle"
        yield Condition("waiting", "settling", cause, "A gallery is read once it stops changing.")
    if waiting := last.waiting:
        yield _catalog_behind(waiting)


def _catalog_behind(waiting: Waiting) -> Condition:
    counts = f"{waiting.added:,} added, {waiting.changed:,} changed and {waiting.removed:,} removed"
    until = local_time(waiting.until)
    remedy = "`h2hdb-ingest --once` or Scan now publishes them at once."
    if waiting.in_komga:
        cause = f"the catalog and OPDS are behind Komga by {counts}, until {until}"
        return Condition("waiting", "catalog_behind", cause, remedy)
    remedy = f"resident.catalog_mb_per_day is used up; {remedy}"
    return Condition("waiting", "rate_limit", f"{counts} wait until {until}", remedy)


def _changed_copies(state: StateFile) -> Iterator[Condition]:
    if paths := list(state.recent_changed_copies()):
        names = _list_files(paths)
        cause = f"a pass discarded the changes that someone made in Komga's folder to {names}"
        yield Condition("attention", "changed_copies", cause, EDIT_INSTEAD)


def _list_files(paths: list[str]) -> str:
    return first_few(paths, _NAMED_FILES, ", which the log names")


def _failed_jobs(jobs: list[JobStatus]) -> Iterator[Condition]:
    for job in jobs:
        if job.failures:
            cause = f"the scheduled {job.name} failed, and is tried again"
            yield Condition("attention", f"{job.name}_job", cause, job.last_result or "")


async def _damage(config: Config) -> list[Condition]:
    known, paths = await KnownDamage.load_or_empty(config), []
    if known.files:
        with suppress(IngestError):  # A damaged store fails the passes, which say so.
            async with read_store(config) as store:
                if store:
                    with anyio.move_on_after(_DAMAGE_SECONDS):
                        await known.refresh(store)
                    paths = [as_text(str(file.path(store))) for file in known.files]
    if not paths:
        return []
    cause = f"{counted(len(paths), 'damaged file')} could not be repaired: {_list_files(paths)}"
    remedy = (
        "Put intact files back from a copy of the store. Or give them up: delete them, let a pass "
        "build the current books again, and run `h2hdb-ingest prune --older-than 0`, which "
        "deletes all history."
    )
    return [Condition("attention", "damage", cause, remedy)]


def _last_pass(config: Config, last: Summary) -> Iterator[Condition]:
    if not os.path.exists(config.index_path):
        yield Condition("attention", "index", "the index is missing", "The next pass rebuilds it.")
    if last.copy_errors:
        cause = f"Komga's folder has {counted(last.copy_errors, 'file')} out of date"
        yield Condition("attention", "komga_copies", cause, "`h2hdb-ingest status` says why.")
    if last.komga_error:
        cause = f"Komga cannot be asked to scan: {last.komga_error}"
        yield Condition("attention", "komga_scan", cause, "Check Komga and the komga settings.")
    if last.held_back:
        cause = f"{counted(last.held_back, 'gallery')} held back"
        reason = last.held_back_reason
        remedy = f"The commonest cause: {reason}" if reason else "`h2hdb-ingest status` says why."
        yield Condition("attention", "held_back", cause, remedy)
