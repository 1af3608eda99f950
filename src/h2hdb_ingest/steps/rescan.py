"""Asking Komga to scan after its folder has changed, and once more a little later."""

import math
import time

from h2hdb_ingest.komga.api import request_scan
from h2hdb_ingest.steps.context import Pass

# Komga drops a request that comes during a scan, so one more follows when that should be over.
REPEAT_SECONDS = 60
_BOOKS_SCANNED_A_SECOND = 100
_NOW = "yes"


async def owe_komga_a_scan(run: Pass) -> None:
    await run.index.notes.remember("Komga is owed a scan", _NOW)


async def tell_komga(run: Pass) -> float | None:
    """When to ask it again. None if a request failed."""
    notes = run.index.notes
    if not (run.config.komga and (owed := await notes.recall("Komga is owed a scan"))):
        return math.inf
    if owed != _NOW and float(owed) > time.time():
        return float(owed)
    if not await request_scan(run.config.komga):
        return None
    if owed != _NOW:
        await notes.remember("Komga is owed a scan", None)
        return math.inf
    _, books = await run.index.published.size()
    again_at = time.time() + REPEAT_SECONDS + books / _BOOKS_SCANNED_A_SECOND
    await notes.remember("Komga is owed a scan", str(again_at))
    return again_at
