"""Step 8: publish under the lock, project into Komga, and acknowledge."""

from contextlib import AbstractAsyncContextManager, nullcontext

from h2hdb_ingest.catalog.builds import Build, receipt_of
from h2hdb_ingest.catalog.published import active_build_id
from h2hdb_ingest.errors import IngestError, LeaseLostError, StaleDeletionsError
from h2hdb_ingest.index.database import recall, remember
from h2hdb_ingest.index.plan import promote_plan
from h2hdb_ingest.index.snapshot import IndexedSnapshot
from h2hdb_ingest.komga.projection import apply_changes, find_changes
from h2hdb_ingest.komga.rescan import request_scan
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.observe import plan_still_holds
from h2hdb_ingest.store.artifacts import Store

_SCAN_OWED = "Komga is owed a scan"


async def publish(run: Pass, build: Build, *, insist: bool) -> bool:
    """False if the download folder has moved on from the build, which stays unpublished.

    With `insist`, only a removal that is no longer true can stop it.
    """
    if build.was_published:
        await finish_publication(run, build)
        return True
    while True:
        await build.prepare_operations()
        # Held to the end, so that no newer revision commits between ours and our copies.
        async with _publication_lock(run):
            if not await plan_still_holds(run, removals_only=insist):
                return False
            run.progress.begin("publishing")
            try:
                await build.publish()
            except StaleDeletionsError:
                log.info("A deletion was requested meanwhile; refreshing the build")
                continue
            await promote_plan(run.index, build.id)
            await _project_and_acknowledge(run, build)
            return True


async def finish_publication(run: Pass, active: Build) -> None:
    """Bring Komga level with a build that is already published."""
    async with _publication_lock(run):
        await _project_and_acknowledge(run, active)


async def tell_komga(run: Pass) -> None:
    if run.config.komga and await recall(run.index, _SCAN_OWED):
        if await request_scan(run.config.komga):
            await remember(run.index, _SCAN_OWED, None)
        else:
            run.summary.worth_retrying = True


def require_room_in_komga(run: Pass) -> None:
    if run.shortfall.disk_is_full:
        raise IngestError(
            f"The disk of {run.paths.cbz_path} is full; books left to copy: {run.shortfall.books}",
            "Make room, or remove galleries; the next pass copies them.",
        )


def _publication_lock(run: Pass) -> AbstractAsyncContextManager[None]:
    return run.store.lock() if run.store else nullcontext()


async def _project_and_acknowledge(run: Pass, build: Build) -> None:
    # A rival may have published while we were paused or waiting for the lock.
    receipt = await receipt_of(run.catalog, build.id)
    if receipt is None or await active_build_id(run.catalog) != build.id:
        raise LeaseLostError("Another publisher has published a newer build")
    if run.store:
        await _project(run, run.store, receipt.revision)
    if not receipt.acknowledged:
        await build.acknowledge(receipt.revision)
    if run.store:
        await run.store.release(build.id, published=True)
    run.summary.revision = receipt.revision


async def _project(run: Pass, store: Store, revision: int) -> None:
    run.progress.begin("checking Komga")
    books = IndexedSnapshot(run.index, "published").books(run.paths.cbz_grouping)
    changes = await find_changes(store, books, inodes=run.paths.trust_inodes)
    if changes:
        await remember(run.index, _SCAN_OWED, "yes")
    run.shortfall = await apply_changes(store, revision, changes, run.progress)
    run.summary.komga_changes += changes - run.shortfall.books
    run.summary.worth_retrying |= run.shortfall.books > 0
