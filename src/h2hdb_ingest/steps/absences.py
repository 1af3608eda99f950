"""Step 2, last part: a gallery that was not seen counts as removed only if nothing explains it."""

import os
from contextlib import closing, nullcontext, suppress
from functools import cache
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.catalog.published import deletion_requests
from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index.findings import Findings, Sighting
from h2hdb_ingest.model import GALLERYINFO, Signature, SourceFile
from h2hdb_ingest.scan.folder import SETTING_IS_OFF, SEVERAL_ARCHIVES
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.sources.source import Source
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.mounts import hold_back_emptied_folders, known_mounts

_LET_GO = "or let it go with --once --allow-removals."


async def account_for_absences(run: Pass, findings: Findings) -> None:
    mounts = await known_mounts(run, findings.absences)
    some_are_gone, allow_removals = False, run.options.allow_removals
    async for locators in findings.absences.unseen():
        remains = await to_thread.run_sync(what_remains, run.tree, locators, allow_removals)
        # What a reader found out is more telling than a look from outside.
        found = await findings.not_imported.reasons(
            p for p, why in remains.items() if why.transient
        )
        remains |= found
        await findings.hold_back(remains)
        some_are_gone |= len(remains) < len(locators)
    if some_are_gone and not allow_removals:
        requested = await deletion_requests(run.catalog)
        await hold_back_emptied_folders(run, findings, mounts, requested)
        await _hold_back_renamed(run.tree, findings)
        await _hold_back_repacked(findings, requested)
        async for locators in findings.absences.vanished(requested):
            await findings.hold_back(await to_thread.run_sync(_leftovers, run.tree, locators))
        if findings.has_unread_strangers:  # One of them may be it, under a new name.
            async for locators in findings.absences.vanished(()):
                await findings.record([Sighting(locator) for locator in locators])


async def hold_back_packed_away(findings: Findings) -> None:
    """Its book would otherwise give way to one with no pages."""
    cause = "Its pages seem to be in an archive now, which is not read"
    remedy = f"Unpack it, or have one ZIP there and paths.other_formats on, {_LET_GO}"
    locators = await findings.absences.packed_away()
    await findings.hold_back(dict.fromkeys(locators, GalleryError(cause, remedy)))


def what_remains(tree: Tree, locators: list[str], allow_removals: bool) -> dict[str, GalleryError]:
    """Why each of these unseen galleries cannot be taken as deleted. The rest are gone."""
    remains, look_once = {}, cache(tree.look)
    for locator in locators:
        if not (folder := tree.look(locator)):
            continue
        if folder.is_archive and (home := look_once(os.path.dirname(locator))) and home.has_parts:
            continue  # It is one of that gallery's files now.
        if problem := folder.problem or folder.bad_entry:
            remains[locator] = problem
        elif folder.is_candidate:
            remains[locator] = GalleryError.changed("The folder")
        elif folder.not_imported is SETTING_IS_OFF:
            if not allow_removals:
                remedy = f"Set it to true again, {_LET_GO}"
                remains[locator] = GalleryError(SETTING_IS_OFF.cause, remedy)
        elif folder.not_imported is SEVERAL_ARCHIVES:
            remains[locator] = SEVERAL_ARCHIVES
        elif folder.file_count:
            remedy = "Restore it, or remove the whole folder."
            remains[locator] = GalleryError(f"{GALLERYINFO} is missing", remedy)
    return remains


async def _hold_back_renamed(tree: Tree, findings: Findings) -> None:
    async for locators in findings.absences.without_gid():
        hashes = await to_thread.run_sync(_metadata_hashes, tree, locators)
        for metadata, old, page in await findings.absences.with_metadata(hashes.values()):
            for new in (locator for locator in hashes if hashes[locator] == metadata):
                if await to_thread.run_sync(_has_page, tree.root / new, page):
                    cause = f"It was renamed to {new}, which has no gid"
                    remedy = "Put the gid back into that name, or remove the folder."
                    await findings.hold_back({old: GalleryError(cause, remedy, transient=True)})


async def _hold_back_repacked(findings: Findings, requested: list[int]) -> None:
    remedy = "See to that one, or let this one go with --once --allow-removals."
    await findings.hold_back(
        {
            old: GalleryError(
                f"It seems to have become {new}, which is not imported. {why}", remedy
            )
            for old, (new, why) in (await findings.absences.repacked(requested)).items()
        }
    )


def _leftovers(tree: Tree, locators: list[str]) -> dict[str, GalleryError]:
    """Of these galleries, whose gids are nowhere now, those whose pages are still in place."""
    left = {}
    for locator in locators:
        if not (folder := tree.look(locator)):
            continue
        if folder.is_archive:
            cause = "Its folder has become a gallery, and has it among its own files"
            left[locator] = GalleryError(cause, f"Move it out of there, {_LET_GO}")
        elif _has_files(tree, locator):
            left[locator] = GalleryError("Its metadata is missing", f"Restore it, {_LET_GO}")
    return left


def _has_files(tree: Tree, locator: str) -> bool:
    with suppress(GalleryError):
        return any(tree.files(locator, parts=True))
    return True


def _metadata_hashes(tree: Tree, locators: list[str]) -> dict[str, str]:
    hashes = {}
    for locator in locators:
        with suppress(OSError):
            path = os.path.join(tree.path(locator), GALLERYINFO)
            (info := ListedFile(path, Signature.of(os.stat(path)))).read()
            hashes[locator] = info.sha256
    return hashes


def _has_page(folder: Path, page: SourceFile | None) -> bool:
    with (
        suppress(GalleryError),
        closing(Source(folder)) as source,
        source.open(page) if page else nullcontext(),
    ):
        return True
    return False
