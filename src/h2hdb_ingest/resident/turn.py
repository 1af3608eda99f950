"""Running one pass, with the store and the index open."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.catalog.compaction import remove_scheduled_backup
from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.catalog.published import active_build_id
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IndexDamagedError, IngestError, RefusedError, causes
from h2hdb_ingest.index.database import delete_index
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.model import Signature
from h2hdb_ingest.resident.history import record_pass
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.steps.context import Options, Pass, Summary
from h2hdb_ingest.steps.recover import require_store
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.files import signature_at
from h2hdb_ingest.store.state import DATABASE
from h2hdb_ingest.sync import synchronize

type _Opener = Callable[[Path, Path], AbstractAsyncContextManager[Store]]
type Signatures = tuple[Signature | None, Signature | None]

_NOT_LOGGED = {"finished", "incomplete_examples", "waiting"}


async def run_pass(turn: Turn, options: Options) -> Summary:
    """Make a pass, then complete the turn. If anything fails, the turn stays unacknowledged."""
    try:
        summary = await rebuilding_damaged_index(
            turn.catalog.config, partial(_synchronize, turn, options)
        )
    except (RefusedError, ExceptionGroup) as error:
        # A refusal promises that nothing was changed.
        if turn.has_published and isinstance(refusal := causes(error)[0], RefusedError):
            raise IngestError(refusal.cause, refusal.remedy) from error
        raise
    await turn.complete()
    await turn.prune_retired_builds()
    if path := turn.catalog.config.sqlite_path:
        await to_thread.run_sync(remove_scheduled_backup, path)
    log.info("Pass done", **summary.model_dump(exclude=_NOT_LOGGED))
    return summary


async def run_partial_pass(
    catalog: Catalog, progress: Progress, options: Options, expected: Signatures | None
) -> Summary | None:
    """Update Komga's folder from `options.folders` and the overrides. Hold the index's lock.

    It needs no lease, and checks neither the index nor the store. So it does nothing, and returns
    None, unless both are as the last good pass left them and the catalog has not moved on.
    """
    started, config = time.monotonic(), catalog.config
    if expected != signatures(config):
        return None
    async with (
        open_store(catalog, options, Store.open_unchecked) as store,
        Index.open_unchecked(config) as index,
    ):
        if await index.get("build") != await active_build_id(catalog):
            return None
        run = await Pass.begin(catalog, index, store, progress, options)
        await synchronize(run, None)
        summary = await _record(run, started)
    log.info("Partial pass done", **summary.model_dump(exclude=_NOT_LOGGED))
    return summary


def signatures(config: Config) -> Signatures:
    """Return a value that changes when the index or the store's state is written."""
    store = config.paths.artifact_store_path
    return signature_at(config.index_path), signature_at(store / DATABASE) if store else None


async def rebuilding_damaged_index[R](config: Config, work: Callable[[], Awaitable[R]]) -> R:
    """Do `work`. If it finds the index damaged, delete that and do it again. Hold the lease."""
    try:
        return await work()
    except (IndexDamagedError, ExceptionGroup) as error:
        if not isinstance(damage := causes(error)[0], IndexDamagedError):
            raise
    log.warning("Rebuilding the index", cause=damage.cause)
    await to_thread.run_sync(delete_index, config.index_path)
    return await work()


async def _synchronize(turn: Turn, options: Options) -> Summary:
    started, catalog = time.monotonic(), turn.catalog
    turn.progress.begin("opening the store")
    async with open_store(catalog, options) as store, Index.open(catalog.config) as index:
        run = await Pass.begin(catalog, index, store, turn.progress, options)
        await synchronize(run, turn)
        return await _record(run, started)


async def _record(run: Pass, started: float) -> Summary:
    summary = run.summary
    summary.seconds, summary.finished = round(time.monotonic() - started, 2), datetime.now(UTC)
    await run.index.set("last pass", summary.model_dump_json())
    await record_pass(run.config, summary, run.store)
    return summary


async def prepare_folders(catalog: Catalog, options: Options) -> None:
    """Create the index's folder, which is usually the store, unless the store is lost."""
    await require_store(catalog, options)
    await to_thread.run_sync(durable.make_folder, catalog.config.index_path.parent)


@asynccontextmanager
async def open_store(
    catalog: Catalog, options: Options, opener: _Opener = Store.open
) -> AsyncIterator[Store | None]:
    root, library = catalog.config.paths.artifact_store_path, catalog.config.paths.cbz_path
    if root is None or library is None:
        yield None
        return
    if lost := await require_store(catalog, options):
        log.warning(
            "Rebuilding the lost store",
            path=root,
            books_to_restore_or_rebuild=lost,
            effect="historical books are gone; if the store is only unmounted, stop this now",
        )
    async with opener(root, library) as store:
        yield store
