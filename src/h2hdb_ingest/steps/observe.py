"""Step 7: one last look at the download folder, just before the commit."""

from anyio import to_thread

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index.folders import hold_back
from h2hdb_ingest.index.plan import news_in_plan
from h2hdb_ingest.runtime.sqlite import Row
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
    await to_thread.run_sync(_require_a_gallery, run.tree, run.allow_removals)
    return holds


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
