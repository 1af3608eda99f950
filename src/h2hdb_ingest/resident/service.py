"""The resident service: wait for work, take a turn, and retry after any failure."""

import math
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import anyio
from anyio import to_thread

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import index_lock, leased_turn
from h2hdb_ingest.errors import LeaseBusyError, as_ingest_error, causes, describe_error
from h2hdb_ingest.model import Signature
from h2hdb_ingest.resident.history import record_failure
from h2hdb_ingest.resident.places import Places
from h2hdb_ingest.resident.process import is_pass_requested, take_pass_request
from h2hdb_ingest.resident.turn import (
    Signatures,
    prepare_folders,
    run_partial_pass,
    run_pass,
    signatures,
)
from h2hdb_ingest.resident.watch import Watcher
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.steps.context import Options, Summary
from h2hdb_ingest.steps.history import prune_if_full
from h2hdb_ingest.store.files import signature_at

_MAX_BACKOFF_SECONDS = 300
_FIRST_RETRY_SECONDS = 15
_TICK_SECONDS = 0.5
# A downloader often holds the lease for some minutes, so warn only about longer waits.
_BLOCKED_SECONDS, _BLOCKED_REPEAT_SECONDS = 600, 3600


async def serve(catalog: Catalog, progress: Progress) -> None:
    """Watch the download folder and run passes until cancelled."""
    config = catalog.config
    tree = Tree(config.paths.download_path, config.paths.ignore, config.paths.other_formats)
    async with anyio.create_task_group() as tasks:
        watcher = Watcher(tree, config.resident.settle_seconds, tasks)
        watcher.watch([], time.time_ns())
        log.info("Service started", download_path=tree.root)
        await _Service(catalog, progress, watcher).run()


class _Service:
    def __init__(self, catalog: Catalog, progress: Progress, watcher: Watcher) -> None:
        self._catalog = catalog
        self._settings = catalog.config.resident
        self._progress = progress
        self._watcher = watcher
        self._scan_at = self._paused_until = -math.inf
        self._publish_at = self._rescan_at = math.inf
        # What the last pass left, if a partial pass may follow it.
        self._signatures: Signatures | None = None
        self._overrides_seen: Signature | None = None
        self._places: Places | None = None
        self._warn_at: float | None = None
        self._retry_seconds: float = _FIRST_RETRY_SECONDS

    async def run(self) -> None:
        while True:
            try:
                await self._check_places()
                if self._partial_pass_is_due():
                    await self._make_partial_pass()
                await self._take_turn()
            except Exception as error:  # Even a bug is logged, and the service keeps running.
                if not isinstance(busy := causes(error)[0], LeaseBusyError):
                    await self._back_off(error)
                    continue
                self._record_blocked(busy.cause if self._scan_is_due() else None)
            finally:
                self._progress.begin("idle")
            await self._wait()

    def _record_blocked(self, cause: str | None) -> None:
        self._progress.blocked_by, now = cause, anyio.current_time()
        if cause is None:
            self._warn_at = None
        elif self._warn_at is None:
            self._warn_at = now + _BLOCKED_SECONDS
        elif now >= self._warn_at:
            log.warning("Changes are waiting for the lease", cause=cause)
            self._warn_at = now + _BLOCKED_REPEAT_SECONDS

    def _overrides_signature(self) -> Signature | None:
        return signature_at(self._catalog.config.overrides_path)

    def _overrides_changed(self) -> bool:
        return self._overrides_signature() != self._overrides_seen

    def _has_work(self) -> bool:
        """True if the watcher has seen changes, or Komga is to be asked to scan again."""
        return bool(self._watcher.changed) or anyio.current_time() >= self._rescan_at

    def _partial_pass_will_do(self) -> bool:
        return self._signatures is not None and "" not in self._watcher.changed

    def _partial_pass_is_due(self) -> bool:
        return self._partial_pass_will_do() and (self._overrides_changed() or self._has_work())

    def _scan_is_due(self) -> bool:
        now = anyio.current_time()
        if is_pass_requested(self._catalog.config) or now >= min(self._scan_at, self._publish_at):
            return True
        if self._partial_pass_will_do():
            return False
        return self._overrides_changed() or (self._has_work() and now >= self._paused_until)

    def _take_changes(self) -> frozenset[str]:
        """Return the changed folders, and note that a pass now covers them and the overrides."""
        self._progress.settling, self._overrides_seen = 0, self._overrides_signature()
        folders, self._watcher.changed = frozenset(self._watcher.changed), set()
        return folders

    async def _wait(self) -> None:
        """Sleep until the next poll for a downloader's hand-over, or until a scan is due."""
        was_due = self._scan_is_due()  # If so, the lease was busy: wait for the next poll.
        with anyio.move_on_after(self._settings.poll_seconds):
            await self._until(
                lambda: self._partial_pass_is_due() or (not was_due and self._scan_is_due())
            )

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._progress.settling = self._watcher.settling
            await anyio.sleep(_TICK_SECONDS)

    async def _check_places(self) -> Places:
        """Make a scan due if a folder has gone, come back or been replaced."""
        places = await to_thread.run_sync(Places.now, self._catalog.config)
        if self._places not in (None, places):
            self._scan_at, self._signatures = -math.inf, None
            self._watcher.forget_watches()
        self._places = places
        return places

    async def _make_partial_pass(self) -> None:
        # Unless this ends well, a full pass is due.
        expected, self._signatures = self._signatures, None
        scan_at, self._scan_at = self._scan_at, -math.inf
        config, folders, started_ns = self._catalog.config, self._take_changes(), time.time_ns()
        options = Options(settle=self._settings.settle_seconds, folders=folders)
        async with index_lock(config):
            summary = await run_partial_pass(self._catalog, self._progress, options, expected)
            if summary is None:
                return
            self._note_pass(summary)
        self._watcher.watch_too(summary.folders_to_watch, started_ns)
        self._scan_at = min(scan_at, _loop_time(summary.next_work_at))
        if summary.should_retry:
            self._scan_at = min(self._scan_at, anyio.current_time() + self._retry_seconds)
        if summary.waiting:
            self._publish_at = _loop_time(summary.waiting.until.timestamp())

    def _note_pass(self, summary: Summary) -> None:
        self._rescan_at, self._publish_at = _loop_time(summary.rescan_at), math.inf
        # Only a full pass finds the copies that are left to make.
        if self._catalog.config.is_komga_first and not summary.copy_errors:
            self._signatures = signatures(self._catalog.config)

    async def _take_turn(self) -> None:
        before = await self._check_places()
        await prepare_folders(self._catalog, Options())
        if self._scan_is_due():
            await prune_if_full(self._catalog)
        async with leased_turn(self._catalog, self._progress, periodic=self._scan_is_due()) as turn:
            self._record_blocked(None)
            self._take_changes()
            self._signatures, started_ns = None, time.time_ns()
            options = Options(instalments=self._settings.instalments)
            rate_limited = not take_pass_request(self._catalog.config)
            # A downloader hands over finished galleries, and waits to see them in the catalog.
            if not await turn.is_awaited():
                options = replace(
                    options, settle=self._settings.settle_seconds, rate_limited=rate_limited
                )
            summary = await run_pass(turn, options)
            self._note_pass(summary)
        # A pass creates and fills the other folders itself, which must not cause another pass.
        after = await to_thread.run_sync(Places.now, self._catalog.config)
        self._places = before._replace(store=after.store, komga=after.komga)
        if self._progress.failures:
            log.info("Recovered", failed_passes=self._progress.failures)
        self._progress.failures, self._progress.last_error = 0, None
        self._watcher.watch(summary.folders_to_watch, started_ns)
        self._schedule_after(summary)

    def _schedule_after(self, summary: Summary) -> None:
        # Every build restages the whole library, so pause for as long as that took.
        pause = summary.seconds - summary.building_seconds
        wait = min(
            self._settings.periodic_scan_seconds, max(pause, summary.next_work_at - time.time())
        )
        if summary.should_retry:
            wait = min(wait, max(pause, self._retry_seconds))
            self._retry_seconds = min(2 * self._retry_seconds, self._settings.periodic_scan_seconds)
        else:
            self._retry_seconds = _FIRST_RETRY_SECONDS
        now = anyio.current_time()
        self._scan_at, self._paused_until = now + wait, now + pause

    async def _back_off(self, error: Exception) -> None:
        progress = self._progress
        known, progress.last_error = as_ingest_error(error), describe_error(error)
        delay = min(
            self._settings.poll_seconds * 2 ** min(progress.failures, 16), _MAX_BACKOFF_SECONDS
        )
        progress.failures += 1
        progress.begin("idle")
        details = {} if known else {"traceback": "".join(traceback.format_exception(error))}
        log.error("Pass failed", cause=progress.last_error, retry_in_seconds=delay, **details)
        await record_failure(self._catalog.config, progress.last_error)
        self._scan_at, self._signatures = -math.inf, None
        with suppress(OSError):  # The request behind this failure must not cut the delay short.
            take_pass_request(self._catalog.config)
        places = await self._check_places()
        with anyio.move_on_after(delay):
            await anyio.sleep(self._settings.poll_seconds)
            while places == await self._check_places():  # A disk that comes back ends the delay.
                with anyio.move_on_after(self._settings.poll_seconds):
                    await self._until(lambda: is_pass_requested(self._catalog.config))
                    return


def _loop_time(timestamp: float) -> float:
    return anyio.current_time() + timestamp - time.time()
