"""Step 7: one last look at the download folder, just before the commit."""

from anyio import to_thread

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index.folders import hold_back
from h2hdb_ingest.index.plan import count_vanished, departures, news_in_plan
from h2hdb_ingest.policy.names import gid_of
from h2hdb_ingest.runtime.sqlite import Row
from h2hdb_ingest.runtime.tasks import pages_from_thread
from h2hdb_ingest.scan.batches import FOLDERS_PER_HOP
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.scan import what_remains


async def plan_still_holds(run: Pass, *, removals_only: bool) -> bool:
    """Is all that the plan adds, changes or removes still so? What is not is held back."""
    run.progress.begin("observing", unit="galleries")
    holds = True
    async for rows in news_in_plan(run.index):
        if outdated := await to_thread.run_sync(_outdated, run.tree, rows, removals_only):
            await hold_back(run.index, outdated)
            holds = False
        run.progress.advance(len(rows))
    vanished, _ = await count_vanished(run.index, deletion_requests=[])
    if vanished and await _some_have_only_moved(run):
        holds = False
    await to_thread.run_sync(_require_a_gallery, run.tree, run.allow_removals)
    return holds


async def _some_have_only_moved(run: Pass) -> bool:
    # A folder moved during the scan, to a place already walked, was seen at neither.
    found = False
    gids = (gid for f in run.tree.walk() if f.has_info and (gid := gid_of(f.locator)))
    async for page in pages_from_thread(gids, FOLDERS_PER_HOP):
        if moved := await departures(run.index, page):
            await hold_back(run.index, dict.fromkeys(moved, GalleryError.changed("Its place")))
            found = True
        run.progress.advance(0)
    return found


def _outdated(tree: Tree, rows: list[Row], removals_only: bool) -> dict[str, GalleryError]:
    outdated = what_remains(tree, [locator for locator, stamp in rows if stamp is None])
    for locator, stamp in () if removals_only else rows:
        if stamp and not ((folder := tree.look(locator)) and folder.has_stamp(stamp, inodes=False)):
            outdated[locator] = GalleryError.changed("The folder")
    return outdated


def _require_a_gallery(tree: Tree, allow_empty: bool) -> None:
    tree.require_mounted(allow_empty=allow_empty)
    if not allow_empty and not any(folder.is_gallery for folder in tree.walk()):
        raise tree.no_galleries()
