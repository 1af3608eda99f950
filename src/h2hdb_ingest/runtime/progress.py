"""Progress reporting, for the log, the progress bar, `status` and `health`."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import anyio

from h2hdb_ingest.runtime.locks import ProcessLock
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.status_files import StatusFile
from h2hdb_ingest.runtime.words import byte_size, duration

# Progress must be logged at least once a minute.
LOG_SECONDS = 30
IDLE_SECONDS = 30
BUSY_SECONDS = 2

type Role = Literal["service", "once", "similar"]


@dataclass(frozen=True, slots=True)
class Space:
    """The space that the rest of a pass is expected to need on one filesystem."""

    path: str
    needed: int
    free: int

    def __str__(self) -> str:
        return f"needs about {byte_size(self.needed)} of the {byte_size(self.free)} free"


@dataclass
class Progress:
    phase: str = "idle"
    done: int = 0
    total: int | None = None
    unit: str = ""
    advanced_at: float = field(default_factory=time.time)
    failures: int = 0
    last_error: str | None = None
    # Why the service cannot start its next turn.
    blocked_by: str | None = None
    # The changed galleries that the service watches until they stop changing.
    settling: int = 0
    # For this phase, including its share of later instalments.
    seconds_left: float | None = None
    later_galleries: int = 0
    # True even if the walk ended too early to count the later galleries.
    has_more_rounds: bool = False
    # True if `done` and `total` include the other instalments.
    counts_all_rounds: bool = False
    space: list[Space] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._started_at, self._work, self._work_done = time.monotonic(), 0.0, 0.0

    @property
    def amount(self) -> str:
        is_minimum = self.counts_all_rounds and self.has_more_rounds and not self.later_galleries
        of = "of at least" if is_minimum else "of"
        total = "" if self.total is None else f" {of} {self.total:,}"
        parts = [f"{self.done:,}{total} {self.unit}"] if self.unit else []
        if self.later_galleries and not self.counts_all_rounds:
            parts.append(f"{self.later_galleries:,} more galleries to follow")
        if self.seconds_left:
            parts.append(f"about {duration(self.seconds_left)} left")
        return ", ".join(parts)

    def begin(
        self, phase: str, total: int | None = None, unit: str = "", work: float | None = None
    ) -> None:
        """Start a phase. Give `work` if items differ in cost; it may include later instalments."""
        self.phase, self.total, self.unit, self.done = phase, total, unit, 0
        self._started_at, self._work, self._work_done = time.monotonic(), work or total or 0, 0
        self.seconds_left, self.counts_all_rounds = None, False
        if phase == "idle":
            self.later_galleries, self.has_more_rounds, self.space = 0, False, []
        self.advance(0)

    def count_other_instalments(self, earlier: int, later: int) -> None:
        """Add the items of the other instalments to this phase, so that its count only grows."""
        self.done, self.total = earlier, earlier + (self.total or 0) + later
        self.counts_all_rounds = True

    def advance(self, count: int = 1, work: float | None = None) -> None:
        """Record finished work. Use `advance(0)` for work that the total does not count."""
        self.done += count
        self._work_done += count if work is None else work
        self.advanced_at = time.time()
        if (count or work) and self._work and self._work_done:
            ratio_left = max(0, self._work / self._work_done - 1)
            self.seconds_left = round((time.monotonic() - self._started_at) * ratio_left)


class Heartbeat(StatusFile):
    """The status file in which a process reports its progress."""

    written_at: float
    progress: Progress


async def write_heartbeat(
    progress: Progress, path: Path, process_lock: ProcessLock | None, *, is_due: bool = True
) -> bool:
    """Write the heartbeat if it is due or the lock had to be renewed. Return True if written."""
    try:
        if (process_lock and await process_lock.renew()) or is_due:
            await Heartbeat(written_at=time.time(), progress=progress).write(path)
            return True
    except OSError as error:  # `health` finds a full or missing disk by itself.
        log.debug("Cannot write the status file", path=path, cause=error.strerror)
    return False


async def keep_heartbeat(
    progress: Progress, path: Path, process_lock: ProcessLock | None = None
) -> None:
    """Write the heartbeat regularly, and log progress during long work, until cancelled."""
    written_at, written_state = 0.0, None
    logged_at = time.monotonic()
    while True:
        busy = progress.phase != "idle"
        state = (busy, progress.failures, progress.blocked_by, progress.settling)
        is_due = busy or state != written_state or time.monotonic() - written_at >= IDLE_SECONDS
        if await write_heartbeat(progress, path, process_lock, is_due=is_due):
            written_at, written_state = time.monotonic(), state
        if not busy:
            logged_at = time.monotonic()
        elif time.monotonic() - logged_at >= LOG_SECONDS:
            logged_at = time.monotonic()
            log.info(
                "Working",
                phase=progress.phase,
                done=progress.done,
                total=progress.total,
                unit=progress.unit,
                seconds_left=progress.seconds_left,
            )
        await anyio.sleep(BUSY_SECONDS)
