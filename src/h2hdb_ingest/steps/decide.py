"""Decide: draw up the plan, refuse it if the library seems to be unmounted, and deduplicate."""

from h2hdb_ingest.catalog.published import publications
from h2hdb_ingest.catalog.requests import deletion_requests
from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.steps.absences import CHECK_MOUNTS, SUSPICIOUS_REMOVALS
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.observe import observe_new_winners
from h2hdb_ingest.steps.scan import Scan
from h2hdb_ingest.store.artifacts import Store


async def decide(run: Pass, scan: Scan) -> Plan:
    run.progress.begin("deduplicating")
    if not scan.is_partial and (plan := await Plan.reuse(run.index.database, run.rules)):
        return plan
    if scan.is_partial:
        plan = await plan_affected(run.index, run.config.deduplication, run.overrides)
    else:
        plan = await _plan_all(run)
    await plan.deduplicate(run.config.deduplication, run.overrides)
    if scan.is_partial:
        await observe_new_winners(run, plan)
    return plan


async def _plan_all(run: Pass) -> Plan:
    plan = await Plan.from_scan(run.index.database)
    if not run.options.allow_removals:
        await _guard_against_lost_mount(run, plan)
        if run.store:
            await _guard_unindexed_copies(run, run.store, plan)
    await plan.leave_out_spam(run.config.deduplication, run.overrides)
    return plan


async def plan_affected(index: Index, settings: Deduplication, overrides: Overrides) -> Plan:
    """Plan the scanned and overridden galleries, and add others until no more are affected."""
    await index.affected.add_overridden(overrides)
    while True:
        plan = await Plan.from_scan(index.database)
        await plan.leave_out_spam(settings, overrides, partial=True)
        if not await index.affected.add_related(settings, overrides):
            return plan


async def _guard_against_lost_mount(run: Pass, plan: Plan) -> None:
    requested = set(await deletion_requests(run.catalog))
    vanished = sum(gid not in requested for gid in await plan.hidden_or_removed_gids("accepted"))
    published, _ = await run.index.accepted.size()
    if not published:  # The catalog is either new, or from before staged builds.
        async for page in publications(run.catalog):
            gids = {publication.gid for publication in page}
            vanished += len(await plan.snapshot.missing_gids(gids - requested))
            published += len(page)
    if vanished >= SUSPICIOUS_REMOVALS and 2 * vanished > published:
        raise RefusedError(
            f"{vanished} of {published} published galleries have vanished from {run.tree.root}",
            CHECK_MOUNTS,
        )


async def _guard_unindexed_copies(run: Pass, store: Store, plan: Plan) -> None:
    """Protect the books that only Komga had when the index was lost, and that the scan missed.

    Nothing says where their galleries were, so they cannot be held back one by one.
    """
    gids = await plan.snapshot.missing_gids(await run.unindexed_gids())
    if len(gids) >= SUSPICIOUS_REMOVALS:
        cause = f"The galleries of {len(gids)} books in Komga have vanished from {run.tree.root}"
        raise RefusedError(cause, CHECK_MOUNTS)
    for gid in gids:
        async with store.lock():
            await store.keep_as_history(await store.copies.artifacts_of(gid))
