"""Giving IDs to the local books that a scan has read."""

from anyio import to_thread

from h2hdb_ingest.catalog.requests import deletion_requests
from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index.local_ids import LocalIds
from h2hdb_ingest.index.scan import ScanResult
from h2hdb_ingest.policy.names import gid_hint
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.store.local_ids import local_ids_path

_MAKE_LOCAL = "or make this a local book with `h2hdb-ingest --once --allow-removals`."


async def identify_local_books(run: Pass, *, is_partial: bool) -> None:
    to_delete = await deletion_requests(run.catalog)
    async with run.index.local_ids(check=not is_partial) as ids:
        if adopted := await ids.adopt():
            log.warning("Recovered local IDs", path=local_ids_path(run.config), count=adopted)
        taken = GalleryError("Its gid is the ID of a local book", "Give it another gid.")
        await run.index.scan.hold_back(dict.fromkeys(await ids.stated_by_galleries(), taken))
        await ids.find_matches()
        if not run.options.allow_removals:
            await _hold_back_former_galleries(run, ids, to_delete)
        async for locators in ids.earlier_locators():
            await ids.reserve(await to_thread.run_sync(_still_there, run.tree, locators))
        await ids.assign(to_delete, in_use=run.overrides.gids)


async def release_copies(run: Pass) -> bool:
    """Let copies take the IDs of books that have vanished. Return True if a scan must follow."""
    if not await run.index.absences.any_vanished():
        return False
    async with run.index.local_ids(check=False) as ids:
        return bool(await ids.release_copies(await deletion_requests(run.catalog)))


async def _hold_back_former_galleries(run: Pass, ids: LocalIds, to_delete: list[int]) -> None:
    galleries = await ids.earlier_galleries()
    elsewhere = [gallery.locator for gallery in galleries if gallery.locator != gallery.book]
    intact = await to_thread.run_sync(_still_there, run.tree, elsewhere)
    intact -= {gallery.book for gallery in galleries}
    results = []
    for book, locator, gid in galleries:
        if locator == book or not (locator in intact or gid in to_delete):
            results.append(ScanResult(book, error=_lost_gid(gid, locator, book), gid=gid))
    await run.index.scan.record(results)


def _lost_gid(gid: int, old: str, new: str) -> GalleryError:
    cause = f"It was published with the gid {gid}, but"
    if gid_hint(old) == gid != gid_hint(new):
        return GalleryError(
            f"{cause} its name has lost that", f"Put [{gid}] back, with any metadata, {_MAKE_LOCAL}"
        )
    return GalleryError(f"{cause} that metadata is missing now", f"Restore it, {_MAKE_LOCAL}")


def _still_there(tree: Tree, locators: list[str]) -> set[str]:
    folders = filter(None, map(tree.inspect, locators))
    return {folder.locator for folder in folders if folder.is_candidate}
