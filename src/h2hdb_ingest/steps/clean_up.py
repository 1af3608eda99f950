"""Clean up: notify Komga, and delete old builds, books and rows that are no longer needed."""

from h2hdb_ingest.catalog.builds import Build
from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.index.sources import forget_unused_sources
from h2hdb_ingest.komga.projection import CopyErrors
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.downloads import forget_returned_galleries, withdraw_hidden_downloads
from h2hdb_ingest.steps.project import ask_komga_to_scan
from h2hdb_ingest.steps.scan import Scan
from h2hdb_ingest.steps.stage import Staged
from h2hdb_ingest.store.artifacts import Store


async def clean_up(
    run: Pass, turn: Turn, scan: Scan, plan: Plan, staged: Staged, copy_errors: CopyErrors
) -> None:
    run.progress.begin("cleaning up")
    if not staged.waiting:
        named = {entry.gid for entry in run.overrides.galleries("hide")}  # Even if they are gone.
        await withdraw_hidden_downloads(run.catalog, named | await plan.hidden_gids())
    await forget_returned_galleries(run)
    await run.save_state()
    await ask_komga_to_scan(run)
    await retire_builds(turn, run.store)
    await run.index.scan.log_problems(run.tree.root)
    if scan.is_partial:  # The rest is left to the last instalment, whose scan sees everything.
        await turn.prune_retired_builds()
        return

    await run.index.scan.forget_absent()
    await plan.books.forget_unused()  # The index forgets a book before the store may prune it.
    await forget_unused_sources(run.index.database, run.tree.root)
    await plan.allow_reuse(None if staged.waiting or copy_errors.count else run.rules)
    if run.store:
        async with run.store.lock():
            if not staged.waiting:
                await run.store.release(run.protection)
            await _prune_books(run.store, run.config.retention.history_days)

    run.summary.galleries, run.summary.publications = await run.index.published.size()
    run.summary.held_back, to_retry = await run.index.scan.count_held_back()
    run.summary.should_retry |= bool(to_retry or copy_errors.count)
    if copy_errors.disk_is_full:
        await turn.prune_retired_builds()  # A failed turn does not get as far as that.
        raise IngestError(
            f"The disk of {run.paths.cbz_path} is full; books left to copy: {copy_errors.count}",
            "Make room, or remove galleries; the next pass copies them.",
        )


async def retire_builds(turn: Turn, store: Store | None) -> None:
    for build in await Build.obsolete(turn):
        if store:
            # Released first, because the build's row is the only trace of its protections.
            async with store.lock():
                await store.release(build.id, published=build.was_published)
        await build.retire()


async def _prune_books(store: Store, history_days: float | None) -> None:
    if pruned := await store.prune():
        log.info("Pruned books that no revision names", count=pruned)
    if history_days is not None and (freed := await store.prune_history(history_days)).books:
        log.info("Pruned history", books=freed.books, bytes=freed.bytes)
