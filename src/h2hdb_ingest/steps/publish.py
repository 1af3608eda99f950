"""Step 8: publish under the lock, project into Komga, and acknowledge."""

from contextlib import AbstractAsyncContextManager, nullcontext

from h2hdb_ingest.catalog.builds import Build, receipt_of
from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.catalog.published import active_build_id, download_tokens
from h2hdb_ingest.errors import LeaseLostError, StaleDeletionsError
from h2hdb_ingest.index.findings import Findings
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.observe import harms_no_latecomer, plan_still_holds
from h2hdb_ingest.steps.project import project
from h2hdb_ingest.steps.results import Projection


async def publish(
    run: Pass, findings: Findings, plan: Plan, build: Build, *, insist: bool
) -> Projection | None:
    """None if the download folder has moved on from the build, which stays unpublished."""
    if build.was_published:
        return await level_komga(run, build)
    while True:
        queued = await build.prepare_operations()
        if findings.postponed.galleries and not await harms_no_latecomer(
            run, findings, plan, queued
        ):
            return None
        # Held to the end, so that no newer revision commits between ours and our copies.
        async with _publication_lock(run):
            if not await plan_still_holds(run, findings, plan, removals_only=insist):
                return None
            run.progress.begin("publishing")
            if queued:
                await run.index.caused_downloads.expect(await download_tokens(run.catalog))
            try:
                await build.publish()
            except StaleDeletionsError:
                log.info("A deletion was requested meanwhile; refreshing the build")
                continue
            await plan.promote(build.id)
            return await _project_and_acknowledge(run, build)


async def finish_interrupted(run: Pass, turn: Turn) -> Projection | None:
    # A receipt that a newer build overtook could never be acknowledged or pruned.
    active = await Build.active(turn)
    receipt = await receipt_of(run.catalog, active.id) if active else None
    if not (active and receipt) or receipt.acknowledged:
        return None
    log.info("Finishing an interrupted publication", revision=receipt.revision)
    return await level_komga(run, active)


async def level_komga(run: Pass, active: Build) -> Projection:
    """Bring Komga level with a build that is already published."""
    async with _publication_lock(run):
        return await _project_and_acknowledge(run, active)


def _publication_lock(run: Pass) -> AbstractAsyncContextManager[None]:
    return run.store.lock() if run.store else nullcontext()


async def _project_and_acknowledge(run: Pass, build: Build) -> Projection:
    # A rival may have published while we were paused or waiting for the lock.
    receipt = await receipt_of(run.catalog, build.id)
    if receipt is None or await active_build_id(run.catalog) != build.id:
        raise LeaseLostError("Another publisher has published a newer build")
    revision = receipt.revision
    projection = await project(run, run.store, revision) if run.store else Projection(revision)
    if not receipt.acknowledged:
        await build.acknowledge(revision)
    if run.store:
        await run.store.release(build.id, published=True)
    return projection
