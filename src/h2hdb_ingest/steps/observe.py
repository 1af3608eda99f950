"""Observe: check the download folder one last time, just before the commit."""

from collections.abc import AsyncIterator

from anyio import to_thread

from h2hdb_ingest.catalog.published import deletion_requests
from h2hdb_ingest.errors import GalleryError, IngestError
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.index.rebuild import confirm_published
from h2hdb_ingest.policy.names import gid_of
from h2hdb_ingest.runtime.tasks import pages_from_thread
from h2hdb_ingest.scan.batches import FOLDERS_PER_BATCH
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.steps.absences import Reasons, not_removed
from h2hdb_ingest.steps.context import Pass, PlanOutdatedError
from h2hdb_ingest.steps.scan import Scan
from h2hdb_ingest.steps.stage import Staged


async def observe(run: Pass, scan: Scan, plan: Plan, staged: Staged, *, force: bool) -> None:
    """Hold back whatever the plan adds, changes or removes that is no longer so on disk.

    Raises PlanOutdatedError if there was any. With `force`, only a false removal counts.
    """
    if staged.build.was_published:
        return
    # The removals checked below come from the index, so its list of galleries must be whole.
    await confirm_published(run.index.database, staged.replaces)
    if scan.is_partial:
        await _require_harmless_instalment(run, scan, plan, staged)
    run.progress.begin("observing", unit="galleries")
    is_outdated = False
    for check in [
        *([] if force else [_changed(run, plan)]),
        _returned(run, plan),
        _moved(run, plan),
    ]:
        async for reasons in check:
            await run.index.scan.hold_back(reasons)
            is_outdated |= bool(reasons)
    await to_thread.run_sync(_require_a_gallery, run.tree, run.options.allow_removals)
    if is_outdated:
        raise PlanOutdatedError


async def _require_harmless_instalment(run: Pass, scan: Scan, plan: Plan, staged: Staged) -> None:
    """Check that leaving galleries for later queues no download and loses no deletion request."""
    if staged.queued_downloads > len(await plan.dropped_gids()):
        raise IngestError(
            "The catalog knows galleries that this instalment leaves out, and would queue them",
            "Set resident.instalments to false for one pass.",
        )
    # A request that comes after this check makes the commit fail, and so is seen too.
    if await plan.snapshot.lacking(set(await deletion_requests(run.catalog)) - scan.required_gids):
        raise PlanOutdatedError


async def _changed(run: Pass, plan: Plan) -> AsyncIterator[Reasons]:
    def changed_among(stamps: dict[str, str]) -> Reasons:
        return {
            locator: GalleryError.changed("The folder")
            for locator, stamp in stamps.items()
            if not ((folder := run.tree.inspect(locator)) and folder.has_stamp(stamp, inodes=False))
        }

    async for stamps in plan.changed_stamps():
        yield await to_thread.run_sync(changed_among, stamps)
        run.progress.advance(len(stamps))


async def _returned(run: Pass, plan: Plan) -> AsyncIterator[Reasons]:
    async for locators in plan.removed_locators():
        yield await to_thread.run_sync(not_removed, run.tree, locators, run.options.allow_removals)
        run.progress.advance(len(locators))


async def _moved(run: Pass, plan: Plan) -> AsyncIterator[Reasons]:
    """A folder that moved during the scan, to a place already walked, was seen at neither."""
    if not (removed := await plan.removed_gids()):
        return
    async for page in pages_from_thread(run.tree.walk(), FOLDERS_PER_BATCH):
        gids = {gid_of(folder.locator) for folder in page if folder.is_gallery}
        # Something new whose gid only reading would tell may be any of them.
        unknown = (f.locator for f in page if f.is_other_format and not f.is_gallery)
        any_may_have_moved = not await run.index.scan.has_found_all(unknown)
        moved = [locator for locator, gid in removed.items() if any_may_have_moved or gid in gids]
        yield dict.fromkeys(moved, GalleryError.changed("Its place"))


def _require_a_gallery(tree: Tree, allow_empty: bool) -> None:
    tree.require_mounted(allow_empty=allow_empty)
    if not allow_empty and not any(folder.may_be_gallery for folder in tree.walk()):
        raise tree.no_galleries()
