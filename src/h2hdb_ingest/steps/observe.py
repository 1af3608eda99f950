"""Step 7: one last look at the download folder, just before the commit."""

from collections.abc import AsyncIterator

from anyio import to_thread

from h2hdb_ingest.catalog.published import deletion_requests
from h2hdb_ingest.errors import GalleryError, IngestError
from h2hdb_ingest.index.findings import Findings
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.policy.names import gid_of
from h2hdb_ingest.runtime.tasks import pages_from_thread
from h2hdb_ingest.scan.batches import FOLDERS_PER_HOP
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.steps.absences import what_remains
from h2hdb_ingest.steps.context import Pass

type _Problems = dict[str, GalleryError]


async def plan_still_holds(
    run: Pass, findings: Findings, plan: Plan, *, removals_only: bool
) -> bool:
    """Is all that the plan adds, changes or removes still so? What is not is held back."""
    run.progress.begin("observing", unit="galleries")
    holds = True
    async for looked_at, outdated in _look_again(run, findings, plan, removals_only):
        await findings.hold_back(outdated)
        holds &= not outdated
        run.progress.advance(looked_at)
    await to_thread.run_sync(_require_a_gallery, run.tree, run.options.allow_removals)
    return holds


async def harms_no_latecomer(run: Pass, findings: Findings, plan: Plan, queued: int) -> bool:
    """Can an instalment go out, which would have the core queue so many downloads?

    A deletion request that comes after this look makes the commit fail, and so is seen too.
    """
    if queued > (await plan.count_vanished())[0]:
        raise IngestError(
            "The catalog knows galleries that this instalment leaves out, and would queue them",
            "Set resident.instalments to false for one pass.",
        )
    unsought = set(await deletion_requests(run.catalog)) - findings.sought
    return not await plan.snapshot.lacking(unsought)


async def _look_again(
    run: Pass, findings: Findings, plan: Plan, removals_only: bool
) -> AsyncIterator[tuple[int, _Problems]]:
    tree, allow_removals = run.tree, run.options.allow_removals
    if not removals_only:
        async for stamps in plan.fresh_folders():
            yield len(stamps), await to_thread.run_sync(_changed, tree, stamps)
    async for locators in plan.removed_folders():
        yield len(locators), await to_thread.run_sync(what_remains, tree, locators, allow_removals)
    vanished, _ = await plan.count_vanished()
    if vanished:  # A folder moved during the scan, to a place already walked, was seen at neither.
        async for page in pages_from_thread(tree.walk(), FOLDERS_PER_HOP):
            gids = [gid for f in page if f.is_gallery and (gid := gid_of(f.locator))]
            # One that only reading would identify may be any of them.
            strangers = (f.locator for f in page if f.is_other_format and not f.is_gallery)
            moved = await plan.departures(gids if await findings.has_met_all(strangers) else None)
            yield 0, dict.fromkeys(moved, GalleryError.changed("Its place"))


def _changed(tree: Tree, stamps: dict[str, str]) -> _Problems:
    return {
        locator: GalleryError.changed("The folder")
        for locator, stamp in stamps.items()
        if not ((folder := tree.look(locator)) and folder.has_stamp(stamp, inodes=False))
    }


def _require_a_gallery(tree: Tree, allow_empty: bool) -> None:
    tree.require_mounted(allow_empty=allow_empty)
    if not allow_empty and not any(folder.may_be_gallery for folder in tree.walk()):
        raise tree.no_galleries()
