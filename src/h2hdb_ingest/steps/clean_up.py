"""Clean up: notify Komga, and delete old builds, books and rows that are no longer needed."""

from h2hdb_ingest.catalog.builds import Build
from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.catalog.requests import withdraw_downloads
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.index.sources import forget_unused_sources
from h2hdb_ingest.index.undo import forget_displaced
from h2hdb_ingest.komga.projection import CopyErrors
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.downloads import forget_returned_galleries
from h2hdb_ingest.steps.project import ask_komga_to_scan, last_copy_errors
from h2hdb_ingest.steps.rate_limit import postpone_revision
from h2hdb_ingest.steps.scan import Scan
from h2hdb_ingest.steps.stage import Staged
from h2hdb_ingest.store.artifacts import Store


async def clean_up(
    run: Pass, turn: Turn | None, scan: Scan, plan: Plan, staged: Staged | None
) -> None:
    run.progress.begin("cleaning up")
    summary = run.summary
    copy_errors = await last_copy_errors(run.index) if run.store else CopyErrors()
    if turn and staged:
        await _clean_catalog(run, turn, plan, staged)
    summary.waiting = waiting = staged.waiting if staged else await postpone_revision(run)
    run.state.is_komga_ahead &= waiting is not None
    await run.save_state()
    await run.index.scan.log_problems(run.tree.root)
    if not scan.has_more:  # Otherwise this is left to the last instalment, which sees everything.
        await run.index.scan.forget_absent()
        if staged:
            await _clean_index(run, plan, is_final=not (staged.waiting or copy_errors.count))
            await _clean_store(run, staged)
        summary.galleries, summary.publications = await run.index.accepted.size()
        summary.held_back, to_retry = await run.index.scan.count_held_back()
        summary.should_retry |= bool(to_retry or copy_errors.count)
    if turn and (scan.has_more or copy_errors.disk_is_full):
        await turn.prune_retired_builds()  # The turn does that only when it ends well.
    if copy_errors.disk_is_full and not scan.has_more:
        raise IngestError(
            f"The disk of {run.paths.cbz_path} is full; books left to copy: {copy_errors.count}",
            "Make room, or remove galleries; the next pass copies them.",
        )


async def _clean_catalog(run: Pass, turn: Turn, plan: Plan, staged: Staged) -> None:
    if not staged.waiting:
        named = {entry.gid for entry in run.overrides.galleries("hide")}  # Even if they are gone.
        # The core can hide a gallery only by removing it, for which it queues a download.
        if hidden := named | await plan.hidden_gids():
            await withdraw_downloads(run.catalog, hidden)
    await forget_returned_galleries(run)
    await ask_komga_to_scan(run)
    await retire_builds(turn, run.store)


async def _clean_index(run: Pass, plan: Plan, *, is_final: bool) -> None:
    await plan.books.forget_unused()  # The index forgets a book before the store may prune it.
    await forget_displaced(run.index.database)
    await forget_unused_sources(run.index.database, run.tree.root)
    await (plan.allow_reuse(run.rules) if is_final else plan.forbid_reuse())


async def _clean_store(run: Pass, staged: Staged) -> None:
    if run.store:
        async with run.store.lock():
            if not staged.waiting:
                await run.store.release(run.protection)
            await _prune_books(run.store, run.config.retention.history_days)


async def retire_builds(turn: Turn, store: Store | None) -> None:
    for build in await Build.obsolete(turn):
        if store:
            # Released first, because the build's row is the only trace of its protections.
            async with store.lock():
                await store.release(build.id, published=build.was_published)
        await build.retire()


async def _prune_books(store: Store, history_days: float | None) -> None:
    if pruned := (await store.prune()).books:
        log.info("Pruned books that no revision names", count=pruned)
    if history_days is not None and (freed := await store.prune_history(history_days)).books:
        log.info("Pruned history", books=freed.books, bytes=freed.bytes)
