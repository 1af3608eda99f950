"""What the process is doing now: for the log, the progress bar, `status` and `health`."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import aiofiles
import aiofiles.os
import anyio
from pydantic import BaseModel, ValidationError

from h2hdb_ingest.runtime.logs import log

# Progress is promised at least once a minute.
LOG_SECONDS = 30
IDLE_SECONDS = 30
BUSY_SECONDS = 2

type Role = Literal["service", "once"]


@dataclass
class Progress:
    phase: str = "idle"
    done: int = 0
    total: int | None = None
    unit: str = ""
    advanced_at: float = field(default_factory=time.time)
    failures: int = 0
    last_error: str | None = None

    @property
    def amount(self) -> str:
        total = "" if self.total is None else f" of {self.total:,}"
        return f"{self.done:,}{total} {self.unit}" if self.unit else ""

    def begin(self, phase: str, total: int | None = None, unit: str = "") -> None:
        self.phase, self.total, self.unit, self.done = phase, total, unit, 0
        self.advance(0)

    def advance(self, count: int = 1) -> None:
        """Note that work was done; `advance(0)` for work that the total does not count."""
        self.done += count
        self.advanced_at = time.time()


class Pulse(BaseModel):
    """A process's progress as it last wrote it down."""

    written_at: float
    progress: Progress

    @classmethod
    async def read(cls, path: Path) -> Pulse | None:
        try:
            async with aiofiles.open(path, "rb") as file:
                return cls.model_validate_json(await file.read())
        except FileNotFoundError, ValidationError:
            return None

    async def write(self, path: Path) -> None:
        draft = Path(f"{path}.new")
        async with aiofiles.open(draft, "w", encoding="utf-8") as file:
            await file.write(self.model_dump_json())
        await aiofiles.os.replace(draft, path)


async def keep_pulse(progress: Progress, path: Path) -> None:
    """Write the progress down, and log it during long work, until cancelled."""
    written_at, written_state = 0.0, None
    logged_at = time.monotonic()
    while True:
        busy = progress.phase != "idle"
        state = (busy, progress.failures)
        if busy or state != written_state or time.monotonic() - written_at >= IDLE_SECONDS:
            written_at, written_state = time.monotonic(), state
            try:
                await Pulse(written_at=time.time(), progress=progress).write(path)
            except OSError as error:  # The pass reports a full disk; the pulse just goes stale.
                log.debug("Cannot write the status file", path=path, cause=error.strerror)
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
            )
        await anyio.sleep(BUSY_SECONDS)
