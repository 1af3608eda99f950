"""One pass: from the download folder to a catalog revision, the store and Komga's folder."""

from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.steps.build_books import build_books
from h2hdb_ingest.steps.clean_up import clean_up
from h2hdb_ingest.steps.commit import commit
from h2hdb_ingest.steps.context import Pass, PlanAgainError, PlanOutdatedError
from h2hdb_ingest.steps.decide import decide
from h2hdb_ingest.steps.find_books import find_books
from h2hdb_ingest.steps.name_books import name_books
from h2hdb_ingest.steps.observe import observe, observe_staged
from h2hdb_ingest.steps.project import finish_interrupted_projection, project, project_ahead
from h2hdb_ingest.steps.recover import recover
from h2hdb_ingest.steps.scan import scan_downloads
from h2hdb_ingest.steps.stage import stage

# After this many outdated plans, one is published as it was read, so that galleries that never
# stop changing cannot keep the others unpublished.
_MAX_OUTDATED_PLANS = 3


async def synchronize(run: Pass, turn: Turn | None) -> None:
    """Take the steps of a pass in order. Each adds its figures to `run.summary`.

    A partial pass has no turn, so it updates Komga's folder and leaves the catalog for later.
    """
    if turn:
        await recover(run)
        await finish_interrupted_projection(run, turn)
    scan, outdated = await scan_downloads(run, folders=run.options.folders), 0
    while True:
        staged, force = None, outdated >= _MAX_OUTDATED_PLANS
        try:
            plan = await decide(run, scan)
            missing = await find_books(run, plan)
            await build_books(run, scan, plan, missing)
            await name_books(run, plan)
            if run.config.is_komga_first:
                async with run.lock_store():
                    await observe(run, scan, plan, force=force)
                    await project_ahead(run, scan, plan)
            if turn:
                staged = await stage(run, turn, scan, plan)
                # Held throughout, so that no newer revision commits between ours and our copies.
                async with run.lock_store():
                    await observe_staged(run, scan, plan, staged, force=force)
                    await commit(run, plan, staged)
                    await project(run, staged.build)
        except PlanAgainError:  # From `build_books` or `commit`.
            continue
        except PlanOutdatedError:  # From `decide` or `observe`: the disk has changed.
            outdated += 1
            if outdated == 1 or scan.has_more:  # Later tries only hold back what keeps changing.
                scan = await scan_downloads(run, scan.instalment)
            continue
        await clean_up(run, turn, scan, plan, staged)
        if not scan.has_more:
            return
        scan, outdated = await scan_downloads(run, scan.instalment + 1), 0
