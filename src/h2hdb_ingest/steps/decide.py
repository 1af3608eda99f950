"""Step 3: draw up the plan, refuse it if the library seems to be unmounted, and deduplicate."""

from h2hdb_ingest.catalog.published import deletion_requests, publication_gids
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.findings import Findings
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.mounts import SUSPICIOUS_REMOVALS


async def decide_winners(run: Pass, findings: Findings) -> Plan:
    run.progress.begin("deduplicating")
    if plan := await findings.standing_plan(run.rules):
        return plan
    plan = await findings.draft_plan()
    if not run.options.allow_removals:
        await _guard_against_lost_mount(run, plan)
    await plan.deduplicate(run.config.deduplication, run.overrides)
    return plan


async def _guard_against_lost_mount(run: Pass, plan: Plan) -> None:
    requested = await deletion_requests(run.catalog)
    vanished, published = await plan.count_vanished(requested)
    if not published:  # Either a new catalog, or one from before staged builds.
        async for gids in publication_gids(run.catalog):
            vanished += len(await plan.snapshot.lacking({*gids} - {*requested}))
            published += len(gids)
    if vanished >= SUSPICIOUS_REMOVALS and 2 * vanished > published:
        raise RefusedError(
            f"{vanished} of {published} published galleries have vanished from {run.tree.root}",
            "Check its mounts. If you did remove them, run with --once --allow-removals.",
        )
