"""Stage: copy the plan into a catalog build, unless the active build already says the same."""

from dataclasses import dataclass

from h2hdb_ingest.catalog.builds import Build, receipt_of
from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.catalog.published import current_revision
from h2hdb_ingest.catalog.requests import has_stale_deletion_request
from h2hdb_ingest.errors import BuildConflictError
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.policy.scope import build_scope, urgent_rules
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass, Waiting
from h2hdb_ingest.steps.rate_limit import next_revision_at, waiting_until
from h2hdb_ingest.steps.scan import Scan


@dataclass(frozen=True, slots=True)
class Staged:
    """A sealed build, or the active one if nothing is to be published now."""

    build: Build
    # How many downloads the core will queue when the build is published.
    queued_downloads: int = 0
    is_rate_limited: bool = False
    # Set if the plan differs from the active build, but has to wait.
    waiting: Waiting | None = None


async def stage(run: Pass, turn: Turn, scan: Scan, plan: Plan) -> Staged:
    digest, active = await plan.snapshot.digest(), await Build.active(turn)
    is_rate_limited = await _is_rate_limited(run, scan, active)
    if (build := await _resume_unfinished(run, turn, plan, digest)) is None:
        if active and await _matches_plan(run, active, digest):
            return Staged(active)
        if active and is_rate_limited and (until := await next_revision_at(run)):
            waiting = await waiting_until(run, plan.snapshot, until)
            log.info(
                "Changes wait for resident.catalog_mb_per_day", **waiting.model_dump(mode="json")
            )
            return Staged(active, waiting=waiting)
        build = await Build.begin(turn, build_scope(run.config))
        await _fill(run, plan, build, digest)
    return Staged(build, await build.prepare_operations(), is_rate_limited)


async def _is_rate_limited(run: Pass, scan: Scan, active: Build | None) -> bool:
    """True if the rate limit applies. It delays no instalment, and no change of `urgent_rules`."""
    if not (run.options.rate_limited and active) or scan.has_more or scan.instalment:
        return False
    if active.scope != build_scope(run.config):
        return False
    return await run.index.get("published rules") in (None, urgent_rules(run.config, run.overrides))


async def _resume_unfinished(run: Pass, turn: Turn, plan: Plan, digest: str) -> Build | None:
    """Finish the unfinished build if it was begun for this plan, or else abandon it."""
    if (build := await Build.unfinished(turn)) is None:
        return None
    if build.snapshot_digest == digest:
        try:
            await build.resume()
            await _fill(run, plan, build, digest)
            return build
        except BuildConflictError as conflict:  # For instance, a file's signature has changed.
            log.info("Cannot resume the unfinished build", cause=conflict.cause)
    await build.abandon()
    return None


async def _matches_plan(run: Pass, active: Build, digest: str) -> bool:
    if (active.scope, active.snapshot_digest) != (build_scope(run.config), digest):
        return False
    receipt = await receipt_of(run.catalog, active.id)
    is_final = receipt == (await current_revision(run.catalog), True)
    return is_final and not await has_stale_deletion_request(run.catalog)


async def _fill(run: Pass, plan: Plan, build: Build, digest: str) -> None:
    if run.store:
        # New books are protected before the catalog hears of them, so that no other publisher
        # prunes them. The others are current, and so are safe while this build can be published.
        async for names in plan.books.unpublished():
            async with run.store.lock():
                await run.store.protect(names, build.id)
    await build.stage(plan.snapshot, digest)
