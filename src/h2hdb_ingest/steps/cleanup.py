"""Step 9: let go of old builds, unpublished books, stale index rows and, if asked, history."""

from h2hdb_ingest.catalog.builds import Build
from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.index.findings import Backlog, Findings
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.downloads import withdraw_needless_downloads
from h2hdb_ingest.steps.results import Publication
from h2hdb_ingest.store.artifacts import Store


async def clean_up(run: Pass, turn: Turn, findings: Findings, publication: Publication) -> Backlog:
    run.progress.begin("cleaning up")
    await withdraw_needless_downloads(run.catalog, run.index)
    await retire_builds(turn, run.store)
    await findings.announce_problems(run.tree.root)
    if findings.postponed.galleries:  # The rest is for the last instalment, which sees all.
        await turn.prune_spent_builds()
        return await findings.backlog()
    # The index forgets a book before the store may prune it.
    await findings.forget_the_rest(run.tree.root)
    await run.index.delays.forget_the_past()
    is_final = not (publication.waiting or publication.projection.copy_errors.count)
    await findings.let_plan_stand(run.rules if is_final else None)
    if run.store:
        async with run.store.lock():
            if not publication.waiting:
                await run.store.release(run.protection)
            await _prune_books(run.store, run.config.retention.history_days)
    return await findings.backlog()


async def retire_builds(turn: Turn, store: Store | None) -> None:
    for build in await Build.obsolete(turn):
        if store:
            # First, because the build's row is the only trace of its protections.
            async with store.lock():
                await store.release(build.id, published=build.was_published)
        await build.retire()


async def _prune_books(store: Store, history_days: float | None) -> None:
    if pruned := await store.prune():
        log.info("Pruned books that no revision names", count=pruned)
    if history_days is not None and (freed := await store.prune_history(history_days)).books:
        log.info("Pruned history", books=freed.books, bytes=freed.bytes)
