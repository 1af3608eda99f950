"""Observe: check the download folder one last time, just before a plan takes effect."""

from collections.abc import AsyncIterator

from anyio import to_thread

from h2hdb_ingest.catalog.requests import deletion_requests
from h2hdb_ingest.errors import GalleryError, IngestError
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.index.rebuild import confirm_published, require_same_build
from h2hdb_ingest.policy.names import gid_of
from h2hdb_ingest.runtime.tasks import batches_from_thread
from h2hdb_ingest.scan.batches import FOLDERS_PER_BATCH
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.steps.absences import Reasons, not_removed
from h2hdb_ingest.steps.context import Pass, PlanOutdatedError
from h2hdb_ingest.steps.scan import Scan
from h2hdb_ingest.steps.stage import Staged


async def observe_staged(run: Pass, scan: Scan, plan: Plan, staged: Staged, *, force: bool) -> None:
    """Observe before a commit, if there is one to come."""
    if not staged.build.was_published:
        if scan.has_more:
            await _require_harmless_instalment(run, scan, plan, staged)
        await observe(run, scan, plan, force=force)


async def observe(run: Pass, scan: Scan, plan: Plan, *, force: bool) -> None:
    """Hold back whatever the plan adds, changes or removes that is no longer so on disk.

    Raises PlanOutdatedError if there was any. With `force`, only a false removal counts.
    """
    run.progress.begin("observing", unit="galleries")
    checks = [*([] if force else [_changed(run, plan.changed_stamps())]), _returned(run, plan)]
    if scan.is_partial:  # It found no gallery missing.
        await require_same_build(run.index.database, run.catalog)
    else:
        # The removals come from the index, so its list of galleries must be whole.
        await confirm_published(run.index.database, run.catalog)
        checks.append(_moved(run, plan))
    is_outdated = False
    for check in checks:
        async for reasons in check:
            await run.index.scan.hold_back(reasons)
            is_outdated |= bool(reasons)
    await to_thread.run_sync(_require_a_gallery, run.tree, run.options.allow_removals)
    if is_outdated:
        raise PlanOutdatedError


async def _require_harmless_instalment(run: Pass, scan: Scan, plan: Plan, staged: Staged) -> None:
    """Check that leaving galleries for later queues no download and loses no deletion request."""
    if staged.queued_downloads > len(await plan.hidden_or_removed_gids("published")):
        raise IngestError(
            "The catalog knows galleries that this instalment leaves out, and would queue them",
            "Set resident.instalments to false for one pass.",
        )
    # A request that comes after this check makes the commit fail, and so is seen too.
    requested_since = set(await deletion_requests(run.catalog)) - scan.required_gids
    if await plan.snapshot.missing_gids(requested_since):
        raise PlanOutdatedError


async def observe_new_winners(run: Pass, plan: Plan) -> None:
    """Raise PlanOutdatedError if one has changed, since a partial pass may not have scanned it."""
    async for reasons in _changed(run, plan.new_winners_stamps()):
        if reasons:
            raise PlanOutdatedError


async def _changed(
    run: Pass, batches: AsyncIterator[dict[str, str | None]]
) -> AsyncIterator[Reasons]:
    def changed_among(stamps: dict[str, str | None]) -> Reasons:
        return {
            locator: GalleryError.changed("The folder")
            for locator, stamp in stamps.items()
            if not ((folder := run.tree.inspect(locator)) and folder.has_stamp(stamp, inodes=False))
        }

    async for stamps in batches:
        yield await to_thread.run_sync(changed_among, stamps)
        run.progress.advance(len(stamps))


async def _returned(run: Pass, plan: Plan) -> AsyncIterator[Reasons]:
    async for locators in plan.removed_locators():
        yield await to_thread.run_sync(not_removed, run.tree, locators, run.options.allow_removals)
        run.progress.advance(len(locators))


async def _moved(run: Pass, plan: Plan) -> AsyncIterator[Reasons]:
    """Find the galleries that the scan missed, since they moved to a place already walked."""
    if not (removed := await plan.removed_gids("known")):
        return
    async for batch in batches_from_thread(run.tree.walk(), FOLDERS_PER_BATCH):
        gids = {gid_of(folder.locator) for folder in batch if folder.is_gallery}
        # Something new whose gid only reading would tell may be any of them.
        unknown = (f.locator for f in batch if f.is_other_format and not f.is_gallery)
        any_may_have_moved = not await run.index.scan.has_found_all(unknown)
        moved = [locator for locator, gid in removed.items() if any_may_have_moved or gid in gids]
        yield dict.fromkeys(moved, GalleryError.changed("Its place"))


def _require_a_gallery(tree: Tree, allow_empty: bool) -> None:
    tree.require_mounted(allow_empty=allow_empty)
    if not allow_empty and not any(folder.may_be_gallery for folder in tree.walk()):
        raise tree.no_galleries()
