"""Rationing revisions, since each keeps a copy of every publication for good."""

import time
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from h2hdb_ingest.steps.context import Pass

_DAY_SECONDS = 86_400
# So much of the ration can be spent ahead, which covers any burst in a small library.
_ADVANCE_SECONDS = 3600


class _Debt(BaseModel):
    """Bytes spent, less what the ration had paid off by `at`."""

    version: Literal[1] = 1
    bytes: float = 0
    at: float = 0


async def next_revision_at(run: Pass) -> datetime | None:
    """None if one may go out now."""
    if rate := _bytes_per_second(run):
        debt = await _debt(run, rate)
        if (wait := debt.bytes / rate - _ADVANCE_SECONDS) > 0:
            return datetime.fromtimestamp(debt.at + min(wait, 365 * _DAY_SECONDS), UTC)
    return None


async def spend(run: Pass, cost: int) -> None:
    if rate := _bytes_per_second(run):
        debt = await _debt(run, rate)
        debt.bytes += cost
        await run.index.notes.remember("ration", debt.model_dump_json())


def _bytes_per_second(run: Pass) -> float:
    return (run.config.resident.catalog_mb_per_day or 0) * 1e6 / _DAY_SECONDS


async def _debt(run: Pass, rate: float) -> _Debt:
    then, now = (
        _Debt.model_validate_json(await run.index.notes.recall("ration") or "{}"),
        time.time(),
    )
    return _Debt(bytes=max(0, then.bytes - rate * max(0, now - then.at)), at=now)
