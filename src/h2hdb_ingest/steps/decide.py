"""Step 3: draw up the plan, refuse it if the library seems to be unmounted, and deduplicate."""

from h2hdb_ingest.catalog.published import deletion_requests, publication_gids
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index import plan
from h2hdb_ingest.index.dedup import deduplicate
from h2hdb_ingest.steps.context import Pass

# Fewer than this can be a small library being tidied by hand.
SUSPICIOUS_REMOVALS = 10


async def decide_winners(run: Pass) -> None:
    run.progress.begin("deduplicating")
    await plan.draft_plan(run.index)
    if not run.allow_removals:
        await _guard_against_lost_mount(run)
    await deduplicate(run.index)


async def _guard_against_lost_mount(run: Pass) -> None:
    requested = await deletion_requests(run.catalog)
    vanished, published = await plan.count_vanished(run.index, requested)
    if not published:  # Either a new catalog, or one from before staged builds.
        async for gids in publication_gids(run.catalog):
            vanished += await plan.count_unplanned(run.index, list({*gids} - {*requested}))
            published += len(gids)
    if vanished >= SUSPICIOUS_REMOVALS and 2 * vanished > published:
        raise RefusedError(
            f"{vanished} of {published} published galleries have vanished from {run.tree.root}",
            "Check its mounts. If you did remove them, run with --once --allow-removals.",
        )
