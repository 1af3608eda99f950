"""Steps 5 and 6: compare the plan with the active build, and stage it if it differs."""

from h2hdb_ingest.catalog.builds import Build, receipt_of
from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.catalog.published import current_revision, has_spent_deletion_request
from h2hdb_ingest.errors import BuildConflictError
from h2hdb_ingest.index.plan import count_changes, plan_digest
from h2hdb_ingest.index.snapshot import IndexedSnapshot
from h2hdb_ingest.policy.scope import build_scope
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass


async def stage_plan(run: Pass, turn: Turn) -> Build:
    """A sealed build of the plan, or the active build if that already says the same."""
    run.summary = run.summary.model_copy(update=await count_changes(run.index))
    digest = await plan_digest(run.index)
    unfinished = await Build.unfinished(turn)
    if unfinished and unfinished.snapshot_digest == digest:
        try:
            await unfinished.resume()
            return await _seal(run, unfinished, digest)
        except BuildConflictError as conflict:  # A file's signature has changed since, say.
            log.info("Cannot resume the unfinished build", cause=conflict.cause)
    if unfinished:
        await unfinished.abandon()
    active = await Build.active(turn)
    if active and await _says_the_same(run, active, digest):
        return active
    return await _seal(run, await Build.begin(turn, build_scope(run.paths)), digest)


async def _says_the_same(run: Pass, active: Build, digest: str) -> bool:
    if (active.scope, active.snapshot_digest) != (build_scope(run.paths), digest):
        return False
    receipt = await receipt_of(run.catalog, active.id)
    settled = receipt == (await current_revision(run.catalog), True)
    return settled and not await has_spent_deletion_request(run.catalog)


async def _seal(run: Pass, build: Build, digest: str) -> Build:
    snapshot = IndexedSnapshot(run.index, "plan")
    if run.store:
        # Before the catalog hears of them, so that no rival's pruning can take them away.
        async for books in snapshot.books(run.paths.cbz_grouping):
            async with run.store.lock():
                await run.store.protect([artifact for _, artifact in books], build.id)
    await build.stage(snapshot, digest)
    return build
