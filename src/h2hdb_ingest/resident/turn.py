"""One leased turn, with all that a pass needs opened around it."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from anyio import to_thread

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.errors import IndexDamagedError, causes
from h2hdb_ingest.index.database import LAST_PASS, discard_index, open_index, remember
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass, Summary
from h2hdb_ingest.steps.recover import require_store
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.sync import synchronize


async def run_pass(turn: Turn, *, allow_removals: bool = False, settle: float = 0) -> Summary:
    """Synchronize, then complete the turn. If anything fails, it stays unacknowledged."""
    try:
        summary = await _synchronize(turn, allow_removals, settle)
    except (IndexDamagedError, ExceptionGroup) as error:
        if not isinstance(damage := causes(error)[0], IndexDamagedError):
            raise
        log.warning("Making the index anew", cause=damage.cause)
        await to_thread.run_sync(discard_index, turn.catalog.config.index_path)
        summary = await _synchronize(turn, allow_removals, settle)
    await turn.complete()
    log.info("Pass done", **summary.model_dump(exclude={"finished", "incomplete_examples"}))
    return summary


async def _synchronize(turn: Turn, allow_removals: bool, settle: float) -> Summary:
    started = time.monotonic()
    catalog = turn.catalog
    turn.progress.begin("opening the store")
    async with (
        open_store(catalog, allow_lost=allow_removals) as store,
        open_index(catalog.config.index_path) as index,
    ):
        run = Pass(catalog, index, store, turn.progress, allow_removals, settle)
        await synchronize(run, turn)
        run.summary.seconds = round(time.monotonic() - started, 2)
        run.summary.finished = datetime.now(UTC)
        await remember(index, LAST_PASS, run.summary.model_dump_json())
        return run.summary


@asynccontextmanager
async def open_store(catalog: Catalog, *, allow_lost: bool = False) -> AsyncIterator[Store | None]:
    root, library = catalog.config.paths.artifact_store_path, catalog.config.paths.cbz_path
    if root is None or library is None:
        yield None
        return
    if not allow_lost:
        await require_store(catalog, root)
    async with Store.open(root, library) as store:
        yield store
