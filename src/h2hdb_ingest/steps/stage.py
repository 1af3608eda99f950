"""Steps 5 and 6: compare the plan with the active build, and stage it if it differs."""

from h2hdb_ingest.catalog.builds import Build, receipt_of
from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.catalog.published import current_revision, has_spent_deletion_request
from h2hdb_ingest.errors import BuildConflictError
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.policy.scope import build_scope
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass


async def existing_build(run: Pass, turn: Turn, plan: Plan, digest: str) -> Build | None:
    """The active build if it says the same as the plan, or an unfinished one, now sealed."""
    unfinished = await Build.unfinished(turn)
    if unfinished and unfinished.snapshot_digest == digest:
        try:
            await unfinished.resume()
            return await _seal(run, plan, unfinished, digest)
        except BuildConflictError as conflict:  # A file's signature has changed since, say.
            log.info("Cannot resume the unfinished build", cause=conflict.cause)
    if unfinished:
        await unfinished.abandon()
    active = await Build.active(turn)
    return active if active and await _says_the_same(run, active, digest) else None


async def new_build(run: Pass, turn: Turn, plan: Plan, digest: str) -> Build:
    return await _seal(run, plan, await Build.begin(turn, build_scope(run.config)), digest)


async def _says_the_same(run: Pass, active: Build, digest: str) -> bool:
    if (active.scope, active.snapshot_digest) != (build_scope(run.config), digest):
        return False
    receipt = await receipt_of(run.catalog, active.id)
    settled = receipt == (await current_revision(run.catalog), True)
    return settled and not await has_spent_deletion_request(run.catalog)


async def _seal(run: Pass, plan: Plan, build: Build, digest: str) -> Build:
    if run.store:
        # Before the catalog hears of them, so that no rival's pruning can take them away.
        # The others are current, and so safe for as long as this build could be published.
        async for names in plan.books.unpublished():
            async with run.store.lock():
                await run.store.protect(names, build.id)
    await build.stage(plan.snapshot, digest)
    return build
