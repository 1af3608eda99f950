"""Classifying the published galleries that a scan did not find.

Removing a gallery queues its download, so one counts as removed only if no rule here explains
its absence. Otherwise it is held back, and stays in the catalog.
"""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path, PurePosixPath

from anyio import to_thread

from h2hdb_ingest.catalog.requests import deletion_requests
from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index.absences import Absent
from h2hdb_ingest.index.scan import ScanResult
from h2hdb_ingest.machine import mount_points
from h2hdb_ingest.model import GALLERYINFO, SourceFile
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.scan.folder import OTHER_FORMATS_OFF, SEVERAL_ARCHIVES, Folder
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.sources.source import GalleryFiles
from h2hdb_ingest.steps.context import Pass

# Fewer removals than this can be a small library being tidied by hand.
SUSPICIOUS_REMOVALS = 10
CHECK_MOUNTS = (
    "Check its mounts. If you did remove them, run `h2hdb-ingest --once --allow-removals`."
)
_LET_GO = "or let it go with `h2hdb-ingest --once --allow-removals`."
_LOCAL_BOOKS_OFF = GalleryError(
    "It is a local book, and paths.local_books is off", f"Set it to true again, {_LET_GO}"
)

# Why galleries are held back, by locator.
type Reasons = dict[str, GalleryError]


async def classify_absences(run: Pass, *, has_unknown_gids: bool) -> None:
    """Hold back each absent gallery for the first reason that applies to it."""
    await _note_mounts(run)
    if not await run.index.absences.exist():
        return
    rules = [_still_in_place(run)]
    if not run.options.allow_removals:
        requested = await deletion_requests(run.catalog)
        rules += [
            _in_emptied_folder(run, requested),
            _renamed_without_gid(run),
            _repacked(run, requested),
            _files_left_behind(run, requested),
        ]
    for rule in rules:
        async for reasons in rule:
            await run.index.scan.hold_back(reasons)
    if has_unknown_gids and not run.options.allow_removals:
        # Something that is still settling may be one of them under a new name, so they wait too.
        async for locators in run.index.absences.vanished(()):
            await run.index.scan.record([ScanResult(locator) for locator in locators])
            run.summary.should_retry = True


async def hold_back_archived(run: Pass) -> None:
    """Hold back the galleries whose pages were packed up, which would get books with no pages."""
    cause = "Its pages seem to be in an archive now, which is not read"
    remedy = f"Unpack it, or have only one there and paths.other_formats on, {_LET_GO}"
    locators = await run.index.absences.with_pages_archived()
    await run.index.scan.hold_back(dict.fromkeys(locators, GalleryError(cause, remedy)))


def not_removed(tree: Tree, absent: Absent, allow_removals: bool) -> Reasons:
    """Look at these places on disk, and return why any of them is not gone. Does blocking I/O."""
    reasons, inspect_once = {}, cache(tree.inspect)
    for locator, is_local in absent.items():
        if not (folder := tree.inspect(locator)):
            continue
        above = _folders_down_to(locator)[:-1]
        homes = above[-1:] if folder.is_archive else above if is_local else []
        if any(home and home.has_parts for home in map(inspect_once, homes)):
            continue  # It is part of that gallery now.
        if is_local and not tree.local_books:
            reason = None if allow_removals else _LOCAL_BOOKS_OFF
        else:
            reason = _why_unread(tree, folder, is_local, allow_removals)
        if reason:
            reasons[locator] = reason
    return reasons


def _why_unread(
    tree: Tree, folder: Folder, is_local: bool, allow_removals: bool
) -> GalleryError | None:
    if error := folder.problem or folder.bad_entry:
        return error
    if folder.is_candidate:
        return GalleryError.changed("The folder")
    if folder.not_imported is OTHER_FORMATS_OFF:
        remedy = f"Set it to true again, {_LET_GO}"
        return None if allow_removals else GalleryError(OTHER_FORMATS_OFF.cause, remedy)
    if folder.not_imported is SEVERAL_ARCHIVES:
        return SEVERAL_ARCHIVES
    if folder.file_count and not is_local:
        metadata = "Its metadata" if tree.other_formats else GALLERYINFO
        return GalleryError(f"{metadata} is missing", "Restore it, or remove the whole folder.")
    return None


async def _still_in_place(run: Pass) -> AsyncIterator[Reasons]:
    absences, allow_removals = run.index.absences, run.options.allow_removals
    async for locators in absences.locators():
        reasons = await to_thread.run_sync(not_removed, run.tree, locators, allow_removals)
        # What reading it showed is more precise than a look from outside.
        vague = (locator for locator, reason in reasons.items() if reason.transient)
        yield reasons | await absences.skip_reasons(vague)


async def _in_emptied_folder(run: Pass, requested: list[int]) -> AsyncIterator[Reasons]:
    """Hold back the galleries of a folder that has lost them all, since it may be unmounted."""
    absences = run.index.absences
    losses: Counter[str] = Counter()
    async for locators in absences.vanished(requested):
        losses.update(folder for locator in locators for folder in _folders_down_to(locator))
    emptied = {
        folder
        for folder, count in losses.items()
        if (count >= SUSPICIOUS_REMOVALS or folder in run.state.download_mounts)
        and not await absences.any_found_in(folder)
        and await to_thread.run_sync(run.tree.inspect, folder) is not None
    }
    async for locators in absences.vanished(requested):
        reasons = {}
        for locator in locators:
            if folder := next((f for f in _folders_down_to(locator) if f in emptied), None):
                cause = f"{run.tree.path(folder)} is still there, but has lost all its galleries"
                reasons[locator] = GalleryError(cause, CHECK_MOUNTS)
        yield reasons


async def _renamed_without_gid(run: Pass) -> AsyncIterator[Reasons]:
    absences = run.index.absences
    remedy = "Put the gid back into that name, or remove the folder."
    async for locators in absences.held_back_without_gid():
        hashes = await to_thread.run_sync(_metadata_hashes, run.tree, locators)
        for metadata, old, page in await absences.with_metadata(hashes.values()):
            for new in (locator for locator in hashes if hashes[locator] == metadata):
                if await to_thread.run_sync(_has_page, run.tree.root / new, page):
                    yield {old: GalleryError(f"It was renamed to {new}, which has no gid", remedy)}


async def _repacked(run: Pass, requested: list[int]) -> AsyncIterator[Reasons]:
    remedy = "See to that one, or let this one go with `h2hdb-ingest --once --allow-removals`."
    yield {
        old: GalleryError(f"It seems to have become {new}, which is not imported. {cause}", remedy)
        for old, (new, cause) in (await run.index.absences.repacked(requested)).items()
    }


async def _files_left_behind(run: Pass, requested: list[int]) -> AsyncIterator[Reasons]:
    def reason_for(locator: str) -> GalleryError | None:
        if not (folder := run.tree.inspect(locator)):
            return None
        if folder.is_archive:
            cause = "Its folder has become a gallery, and has it among its own files"
            return GalleryError(cause, f"Move it out of there, {_LET_GO}")
        with suppress(GalleryError):
            if not any(run.tree.files(locator, parts=True)):
                return None
        return GalleryError("Its metadata is missing", f"Restore it, {_LET_GO}")

    async for absent in run.index.absences.vanished(requested):
        locators = [locator for locator, is_local in absent.items() if not is_local]
        reasons = await to_thread.run_sync(list, map(reason_for, locators))
        yield {locator: why for locator, why in zip(locators, reasons, strict=True) if why}


async def _note_mounts(run: Pass) -> None:
    """Remember the mount points in the download folder for as long as they have galleries."""
    inside = f"{run.tree.root}/"
    mounts = {as_text(m.removeprefix(inside)) for m in mount_points() if m.startswith(inside)}
    for former in set(run.state.download_mounts) - mounts:
        if await run.index.absences.any_published_in(former):
            mounts.add(former)
    run.state.download_mounts = sorted(mounts)


def _folders_down_to(locator: str) -> list[str]:
    return [*map(str, PurePosixPath(locator).parents[-2::-1]), locator]


def _metadata_hashes(tree: Tree, locators: list[str]) -> dict[str, str]:
    hashes = {}
    for locator in locators:
        with suppress(GalleryError):
            info = ListedFile.stat(tree.path(locator), GALLERYINFO)
            info.read()
            hashes[locator] = info.sha256
    return hashes


def _has_page(folder: Path, page: SourceFile | None) -> bool:
    with suppress(GalleryError), closing(GalleryFiles(folder)) as source:
        # Only a worker could look into such a container, so having it is enough.
        if not page or source.packed_members([page]):
            return True
        with source.open(page):
            return True
    return False
