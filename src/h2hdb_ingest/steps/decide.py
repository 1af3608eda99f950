"""Decide: draw up the plan, refuse it if the library seems to be unmounted, and deduplicate."""

from h2hdb_ingest.catalog.published import deletion_requests, publication_gids
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.steps.absences import SUSPICIOUS_REMOVALS
from h2hdb_ingest.steps.context import Pass


async def decide(run: Pass) -> Plan:
    run.progress.begin("deduplicating")
    if plan := await Plan.reuse(run.index.database, run.rules):
        return plan
    plan = await Plan.from_scan(run.index.database)
    if not run.options.allow_removals:
        await _guard_against_lost_mount(run, plan)
    await plan.deduplicate(run.config.deduplication, run.overrides)
    return plan


async def _guard_against_lost_mount(run: Pass, plan: Plan) -> None:
    requested = set(await deletion_requests(run.catalog))
    vanished = sum(gid not in requested for gid in await plan.dropped_gids())
    published, _ = await run.index.published.size()
    if not published:  # The catalog is either new, or from before staged builds.
        async for gids in publication_gids(run.catalog):
            vanished += len(await plan.snapshot.lacking(set(gids) - requested))
            published += len(gids)
    if vanished >= SUSPICIOUS_REMOVALS and 2 * vanished > published:
        raise RefusedError(
            f"{vanished} of {published} published galleries have vanished from {run.tree.root}",
            "Check its mounts. If you did remove them, run with --once --allow-removals.",
        )
