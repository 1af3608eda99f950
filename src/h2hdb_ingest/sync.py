"""One pass: from the download folder to a catalog revision, the store and Komga's folder."""

from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.steps.build_books import build_books
from h2hdb_ingest.steps.clean_up import clean_up
from h2hdb_ingest.steps.commit import commit
from h2hdb_ingest.steps.context import Pass, PlanAgainError, PlanOutdatedError
from h2hdb_ingest.steps.decide import decide
from h2hdb_ingest.steps.find_books import find_books
from h2hdb_ingest.steps.name_books import name_books
from h2hdb_ingest.steps.observe import observe
from h2hdb_ingest.steps.project import finish_interrupted_projection, project
from h2hdb_ingest.steps.recover import recover
from h2hdb_ingest.steps.scan import scan_downloads
from h2hdb_ingest.steps.stage import stage

# After this many outdated plans, one is published as it was read, so that galleries that never
# stop changing cannot keep the others unpublished.
_MAX_OUTDATED_PLANS = 3


async def synchronize(run: Pass, turn: Turn) -> None:
    """Take the steps of a pass in order. Each adds its figures to `run.summary`."""
    await recover(run)
    await finish_interrupted_projection(run, turn)
    scan, outdated = await scan_downloads(run), 0
    while True:
        try:
            plan = await decide(run)
            missing = await find_books(run, plan)
            await build_books(run, scan, plan, missing)
            await name_books(run, plan)
            staged = await stage(run, turn, scan, plan)
            # Held throughout, so that no newer revision commits between ours and our copies.
            async with run.lock_store():
                await observe(run, scan, plan, staged, force=outdated >= _MAX_OUTDATED_PLANS)
                await commit(run, plan, staged)
                copy_errors = await project(run, staged.build)
        except PlanAgainError:
            continue
        except PlanOutdatedError:
            # What changed is now held back. The first time, it is read again.
            if (outdated := outdated + 1) == 1 or scan.is_partial:
                scan = await scan_downloads(run, scan.instalment)
            continue
        await clean_up(run, turn, scan, plan, staged, copy_errors)
        if not scan.is_partial:
            return
        scan, outdated = await scan_downloads(run, scan.instalment + 1), 0
