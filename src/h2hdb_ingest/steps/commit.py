"""Commit: publish the staged build, and record the plan's decisions as the published ones."""

from datetime import UTC, datetime

from h2hdb_ingest.catalog.requests import download_tokens
from h2hdb_ingest.errors import StaleDeletionsError
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.policy.costs import revision_bytes
from h2hdb_ingest.policy.scope import urgent_rules
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass, PlanAgainError
from h2hdb_ingest.steps.rate_limit import count_revision
from h2hdb_ingest.steps.stage import Staged
from h2hdb_ingest.store.state_file import Removed


async def commit(run: Pass, plan: Plan, staged: Staged) -> None:
    summary = run.summary
    if staged.waiting:
        summary.schedule(staged.waiting.until.timestamp())
        return
    if not staged.build.was_published:
        await _publish(run, plan, staged)
        added, changed, removed = await plan.snapshot.differences()
        summary.added += added
        summary.changed += changed
        summary.removed += removed
    await plan.mark_published(staged.build.id)
    await run.index.set("published rules", urgent_rules(run.config, run.overrides))
    if staged.is_rate_limited:
        await count_revision(run, revision_bytes(await plan.snapshot.totals()))


async def _publish(run: Pass, plan: Plan, staged: Staged) -> None:
    run.progress.begin("publishing")
    # Saved first, so that a kill loses nothing. Cleaning up drops what did not come about.
    now = datetime.now(UTC).isoformat(timespec="seconds")
    for locator, gid in (await plan.removed_gids("published")).items():
        run.state.removed[gid] = Removed(gid, locator, now)
    if staged.queued_downloads:
        leaving = set(await plan.hidden_or_removed_gids("published"))
        already_queued = await download_tokens(run.catalog)
        run.state.queued_downloads |= dict.fromkeys(leaving - already_queued.keys())
    await run.save_state()
    try:
        await staged.build.publish()
    except StaleDeletionsError:
        log.info("A deletion was requested meanwhile; refreshing the build")
        raise PlanAgainError from None
