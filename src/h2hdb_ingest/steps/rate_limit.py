"""The rate limit on revisions, each of which keeps a copy of every publication for good."""

import time
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import BaseModel

from h2hdb_ingest.index.snapshot import IndexedSnapshot
from h2hdb_ingest.steps.context import Pass, Waiting

_DAY_SECONDS = 86_400
# This much of the allowance can be used in advance, which covers any burst in a small library.
_BURST_SECONDS = 3600
# About a third of what a revision takes. More changes often follow one, and would wait behind it.
_QUIET_SECONDS_A_GALLERY = 0.004


class _Bucket(BaseModel):
    """A leaky bucket: the bytes that revisions have added, less what had drained by `at`."""

    version: Literal[1] = 1
    bytes: float = 0
    at: float = 0


async def next_revision_at(run: Pass) -> datetime | None:
    """Return when the next revision may be published, or None if it may be now."""
    if rate := _bytes_per_second(run):
        bucket = await _drained_bucket(run, rate)
        if (wait := bucket.bytes / rate - _BURST_SECONDS) > 0:
            return datetime.fromtimestamp(bucket.at + min(wait, 365 * _DAY_SECONDS), UTC)
    return None


async def waiting_until(run: Pass, snapshot: IndexedSnapshot, until: datetime) -> Waiting:
    in_komga = run.config.is_komga_first
    differences = await snapshot.differences(with_decisions=in_komga)
    return Waiting(**differences._asdict(), until=until, in_komga=in_komga)


async def postpone_revision(run: Pass) -> Waiting | None:
    """Return what the catalog lacks after a partial pass, and when it is to catch up."""
    galleries, _ = await run.index.accepted.size()
    soonest = datetime.now(UTC) + timedelta(seconds=galleries * _QUIET_SECONDS_A_GALLERY)
    until = max(soonest, await next_revision_at(run) or soonest)
    waiting = await waiting_until(run, run.index.accepted, until)
    return waiting if waiting.added or waiting.changed or waiting.removed else None


async def count_revision(run: Pass, size: int) -> None:
    if rate := _bytes_per_second(run):
        bucket = await _drained_bucket(run, rate)
        bucket.bytes += size
        await run.index.set("rate limit", bucket.model_dump_json())


def _bytes_per_second(run: Pass) -> float:
    return (run.config.resident.catalog_mb_per_day or 0) * 1e6 / _DAY_SECONDS


async def _drained_bucket(run: Pass, rate: float) -> _Bucket:
    saved, now = _Bucket.model_validate_json(await run.index.get("rate limit") or "{}"), time.time()
    return _Bucket(bytes=max(0, saved.bytes - rate * max(0, now - saved.at)), at=now)
