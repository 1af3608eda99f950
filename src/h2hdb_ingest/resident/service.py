"""The resident service: wait for work, take a turn, and retry after any failure."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import anyio
from anyio import to_thread

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import index_lock, leased_turn, turn_is_available
from h2hdb_ingest.errors import (
    IngestError,
    LeaseBusyError,
    causes,
    describe_error,
    traceback_if_bug,
)
from h2hdb_ingest.resident.history import record_failure
from h2hdb_ingest.resident.jobs import Job, Jobs
from h2hdb_ingest.resident.places import Places
from h2hdb_ingest.resident.process import is_pass_requested, take_pass_request
from h2hdb_ingest.resident.schedule import Schedule
from h2hdb_ingest.resident.turn import prepare_folders, run_partial_pass, run_pass
from h2hdb_ingest.resident.watch import Watcher
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.steps.context import Options
from h2hdb_ingest.steps.history import prune_if_full

_MAX_BACKOFF_SECONDS = 300
_TICK_SECONDS = 0.5
# A downloader often holds the lease for some minutes, so warn only about longer waits.
_BLOCKED_SECONDS, _BLOCKED_REPEAT_SECONDS = 600, 3600


async def serve(catalog: Catalog, progress: Progress, jobs: Sequence[Job] = ()) -> None:
    """Watch the download folder and run passes, with the jobs in between, until cancelled."""
    config = catalog.config
    tree = Tree.of(config.paths)
    async with anyio.create_task_group() as tasks:
        watcher = Watcher(tree, config.resident.settle_seconds, tasks)
        watcher.watch([], time.time_ns())
        log.info("Service started", download_path=tree.root)
        await _Service(catalog, progress, watcher, jobs).run()


class _Service:
    def __init__(
        self, catalog: Catalog, progress: Progress, watcher: Watcher, jobs: Sequence[Job]
    ) -> None:
        self._catalog = catalog
        self._settings = catalog.config.resident
        self._progress = progress
        self._watcher = watcher
        self._schedule = Schedule(catalog.config, watcher)
        self._jobs = Jobs(catalog.config, progress, jobs, self._schedule.require_full_pass)
        self._places: Places | None = None
        self._warn_at: float | None = None

    async def run(self) -> None:
        while True:
            try:
                await self._check_places()
                if self._schedule.partial_pass_is_due():
                    await self._make_partial_pass()
                await self._take_turn()
            except Exception as error:  # Even a bug is logged, and the service keeps running.
                if not isinstance(busy := causes(error)[0], LeaseBusyError):
                    await self._back_off(error)
                    continue
                self._record_blocked(busy.cause if self._schedule.full_pass_is_due() else None)
            finally:
                self._progress.begin("idle")
            if job := self._jobs.next_due():
                await self._jobs.run(job, self._until_pass)
            else:
                await self._wait(or_until=self._jobs.next_due)

    def _record_blocked(self, cause: str | None) -> None:
        self._progress.blocked_by, now = cause, anyio.current_time()
        if cause is None:
            self._warn_at = None
        elif self._warn_at is None:
            self._warn_at = now + _BLOCKED_SECONDS
        elif now >= self._warn_at:
            log.warning("Changes are waiting for the lease", cause=cause)
            self._warn_at = now + _BLOCKED_REPEAT_SECONDS

    async def _wait(self, or_until: Callable[[], object] = lambda: False) -> bool:
        """Sleep until the next poll for a downloader's hand-over. True if a pass is due first."""
        schedule = self._schedule
        was_due = schedule.full_pass_is_due()  # If so, the lease was busy: wait for the next poll.

        def is_due() -> bool:
            return schedule.partial_pass_is_due() or (not was_due and schedule.full_pass_is_due())

        with anyio.move_on_after(self._settings.poll_seconds):
            await self._until(lambda: is_due() or bool(or_until()))
            return True
        return False

    async def _until_pass(self) -> None:
        """Return once a job should give way, because a pass is due and could begin."""
        with suppress(IngestError):  # The pass reports it.
            while not await self._wait():
                await self._check_places()
                is_due = self._schedule.full_pass_is_due()
                if is_due and not self._progress.blocked_by:  # The job may hold the lease itself.
                    return
                if await turn_is_available(self._catalog, periodic=is_due):
                    return

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._progress.settling = self._watcher.settling
            await anyio.sleep(_TICK_SECONDS)

    async def _check_places(self) -> Places:
        """Make a full pass due if a folder has gone, come back or been replaced."""
        places = await to_thread.run_sync(Places.now, self._catalog.config)
        if self._places not in (None, places):
            self._schedule.require_full_pass()
            self._watcher.forget_watches()
        self._places = places
        return places

    async def _make_partial_pass(self) -> None:
        expected, started_ns = self._schedule.signatures, time.time_ns()
        folders, self._progress.settling = self._schedule.begin_pass(), 0
        options = Options(settle=self._settings.settle_seconds, folders=folders)
        async with index_lock(self._catalog.config):
            if summary := await run_partial_pass(self._catalog, self._progress, options, expected):
                self._schedule.end_partial_pass(summary)
                self._watcher.watch_too(summary.folders_to_watch, started_ns)

    async def _take_turn(self) -> None:
        before = await self._check_places()
        await prepare_folders(self._catalog, Options())
        if is_due := self._schedule.full_pass_is_due():
            await prune_if_full(self._catalog)
        async with leased_turn(self._catalog, self._progress, periodic=is_due) as turn:
            self._record_blocked(None)
            self._schedule.begin_pass()
            self._progress.settling, started_ns = 0, time.time_ns()
            options = Options(instalments=self._settings.instalments)
            # A user who asks for a pass, and a downloader that hands over, wait to see all of it.
            if not (take_pass_request(self._catalog.config) or await turn.is_awaited()):
                options = replace(options, settle=self._settings.settle_seconds, rate_limited=True)
            summary = await run_pass(turn, options)
            self._schedule.end_full_pass(summary)
        # A pass creates and fills the other folders itself, which must not cause another pass.
        after = await to_thread.run_sync(Places.now, self._catalog.config)
        self._places = before._replace(store=after.store, komga=after.komga)
        if self._progress.failures:
            log.info("Recovered", failed_passes=self._progress.failures)
        self._progress.failures, self._progress.last_error = 0, None
        self._watcher.watch(summary.folders_to_watch, started_ns)
        await self._jobs.resume()

    async def _back_off(self, error: Exception) -> None:
        progress = self._progress
        progress.last_error = describe_error(error)
        self._jobs.suspend()
        delay = min(
            self._settings.poll_seconds * 2 ** min(progress.failures, 16), _MAX_BACKOFF_SECONDS
        )
        progress.failures += 1
        progress.begin("idle")
        details = traceback_if_bug(error)
        log.error("Pass failed", cause=progress.last_error, retry_in_seconds=delay, **details)
        await record_failure(self._catalog.config, progress.last_error)
        self._schedule.require_full_pass()
        with suppress(OSError):  # The request behind this failure must not cut the delay short.
            take_pass_request(self._catalog.config)
        places = await self._check_places()
        with anyio.move_on_after(delay):
            await anyio.sleep(self._settings.poll_seconds)
            while places == await self._check_places():  # A disk that comes back ends the delay.
                with anyio.move_on_after(self._settings.poll_seconds):
                    await self._until(lambda: is_pass_requested(self._catalog.config))
                    return
