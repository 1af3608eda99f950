"""Step 9: let go of old builds, unpublished books and stale index rows."""

from h2hdb_ingest.catalog.builds import Build
from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.index.findings import Backlog, Findings
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.store.artifacts import Store


async def clean_up(run: Pass, turn: Turn, findings: Findings) -> Backlog:
    run.progress.begin("cleaning up")
    await prune_builds(turn, run.store)
    await findings.announce_problems(run.tree.root)
    # The index forgets a book before the store may prune it.
    await findings.forget_the_rest(run.tree.root)
    if run.store:
        async with run.store.lock():
            await run.store.release(run.protection)
            if pruned := await run.store.prune():
                log.info("Pruned books that were never published", count=pruned)
            if (days := run.config.retention.history_days) is not None:
                freed = await run.store.prune_history(days)
                if freed.books:
                    log.info("Pruned history", books=freed.books, bytes=freed.bytes)
    return await findings.backlog()


async def prune_builds(turn: Turn, store: Store | None) -> None:
    for build in await Build.obsolete(turn):
        if store:
            # First, because the build's row is the only trace of its protections.
            async with store.lock():
                await store.release(build.id, published=build.was_published)
        await build.prune()
