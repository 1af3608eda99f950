"""Periodic jobs: when each is due, running one, and the record of their results."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

import anyio
from pydantic import AwareDatetime, BaseModel, Field

from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import LeaseBusyError, causes, describe_error, traceback_if_bug
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.status_files import LibraryStatusFile
from h2hdb_ingest.runtime.tasks import in_background
from h2hdb_ingest.runtime.words import local_time

_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 30, 3600
# However short an interval is, the service rests in between.
_MIN_PAUSE_SECONDS = 0.5
# A job that has had to start again this often in a row makes the pass wait, so that it can end.
_MAX_RESTARTS, _GRACE_SECONDS = 3, 3


class JobRecord(BaseModel):
    finished: AwareDatetime | None = None
    result: str | None = None
    # Failures in a row. If there are any, `result` is the last one's cause.
    failures: int = 0
    # From `finished` to the next run, in intervals, so that a new interval applies at once.
    pause: float = 1
    # Why the job, though due, waits for the next pass.
    postponed: str | None = None
    # What the job needs to resume, as JSON of its own.
    position: str = "{}"

    def next_run(self, interval: float, now: datetime) -> datetime:
        if self.finished is None or self.finished > now:  # The clock may have been set back.
            return now
        seconds = interval * self.pause
        if self.failures:
            backoff = _FIRST_RETRY_SECONDS * 2 ** min(self.failures - 1, 16)
            seconds = min(interval, backoff, _MAX_RETRY_SECONDS)
        return self.finished + timedelta(seconds=max(seconds, _MIN_PAUSE_SECONDS))


class _Records(LibraryStatusFile):
    suffix, flush = "jobs.json", True

    version: Literal[1] = 1
    jobs: dict[str, JobRecord] = Field(default_factory=dict)


class JobStatus(BaseModel):
    name: str
    last_run: datetime | None
    last_result: str | None
    failures: int
    next_run: datetime
    postponed: str | None

    def describe_next_run(self) -> str:
        if self.postponed:
            return f"after the next pass. {self.postponed}"
        return local_time(self.next_run) if self.next_run > datetime.now(UTC) else "due now"


async def job_statuses(config: Config) -> list[JobStatus]:
    """Return the last result and the next run of each job that is scheduled."""
    records, now = await _Records.load_or_empty(config), datetime.now(UTC)
    return [
        JobStatus(
            name=name,
            last_run=(record := records.jobs.get(name, JobRecord())).finished,
            last_result=record.result,
            failures=record.failures,
            next_run=record.next_run(interval, now),
            postponed=record.postponed,
        )
        for name, interval in config.schedule.intervals.items()
    ]


class Outcome(NamedTuple):
    result: str
    pause: float = 1
    # False for a slice of a longer job, which is not logged.
    is_complete: bool = True
    needs_pass: bool = False


@dataclass(frozen=True)
class Job:
    """A periodic job. `run` may update its record's position, or raise LeaseBusyError to wait."""

    name: str
    interval: float
    run: Callable[[JobRecord], Awaitable[Outcome]]
    # True if each item that its progress counts is kept when the job is cancelled.
    resumes: bool = False


class Jobs:
    """The service's jobs. None runs until a pass has shown the library to be in order."""

    def __init__(
        self,
        config: Config,
        progress: Progress,
        jobs: Sequence[Job],
        require_pass: Callable[[], None],
    ) -> None:
        self._config = config
        self._require_pass = require_pass
        self._progress = progress
        self._queue = list(jobs)
        self._records: _Records | None = None
        self._ready: set[str] = set()
        self._restarts: Counter[str] = Counter()

    async def resume(self) -> None:
        """Call after each full pass that succeeds."""
        if self._queue:
            self._records = self._records or await _Records.load_or_empty(self._config)
            self._ready = {job.name for job in self._queue}

    def suspend(self) -> None:
        self._ready = set()

    def next_due(self) -> Job | None:
        now = datetime.now(UTC)
        ready = (job for job in self._queue if job.name in self._ready)
        return next((j for j in ready if self._record(j).next_run(j.interval, now) <= now), None)

    async def run(self, job: Job, until_pass: Callable[[], Awaitable[None]]) -> None:
        """Run a job, and cancel it if `until_pass` returns first."""

        def has_advanced() -> bool:
            return job.resumes and self._progress.done > 0

        async def cancel_for_pass() -> None:
            await until_pass()
            while self._restarts[job.name] >= _MAX_RESTARTS:
                await anyio.sleep(_GRACE_SECONDS)
                if has_advanced():
                    break
            self._restarts[job.name] = 0 if has_advanced() else self._restarts[job.name] + 1
            log.info("Job paused for a pass", job=job.name)
            scope.cancel()

        self._queue.remove(job)
        self._queue.append(job)  # Jobs take turns, so that none can starve the others.
        try:
            with anyio.CancelScope() as scope:
                async with in_background(cancel_for_pass):
                    await self._attempt(job, self._record(job))
                    self._restarts[job.name] = 0
        finally:
            self._progress.begin("idle")
            with anyio.CancelScope(shield=True):
                await self._save()

    async def _attempt(self, job: Job, record: JobRecord) -> None:
        started, record.postponed = time.monotonic(), None
        try:
            outcome = await job.run(record)
        except Exception as error:  # Even a bug in a job must stop nothing else.
            if isinstance(busy := causes(error)[0], LeaseBusyError):
                record.postponed = as_text(busy.cause)
                self._ready.remove(job.name)
                return
            record.result, record.failures = as_text(describe_error(error)), record.failures + 1
            log.error("Job failed", job=job.name, cause=record.result, **traceback_if_bug(error))
        else:
            record.result, record.pause, record.failures = as_text(outcome.result), outcome.pause, 0
            if outcome.needs_pass:
                self._require_pass()
            if outcome.is_complete:
                seconds = round(time.monotonic() - started, 2)
                log.info("Job done", job=job.name, result=record.result, seconds=seconds)
        record.finished = datetime.now(UTC)

    def _record(self, job: Job) -> JobRecord:
        assert self._records
        return self._records.jobs.setdefault(job.name, JobRecord())

    async def _save(self) -> None:
        assert self._records
        try:
            await self._records.save(self._config)
        except OSError as error:  # The next pass reports a full or missing disk.
            log.debug("Cannot write the record of jobs", cause=error.strerror)
