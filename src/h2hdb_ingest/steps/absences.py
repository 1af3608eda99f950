"""Step 2, last part: a gallery that was not seen counts as removed only if nothing explains it."""

import json
import os
from collections import Counter
from contextlib import closing, nullcontext, suppress
from pathlib import Path, PurePosixPath

from anyio import to_thread

from h2hdb_ingest.catalog.published import deletion_requests
from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index.absences import Absences
from h2hdb_ingest.index.findings import Findings, Sighting
from h2hdb_ingest.machine import mount_points
from h2hdb_ingest.model import GALLERYINFO, Signature, SourceFile
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.scan.hashing import ListedFile
from h2hdb_ingest.scan.reasons import SETTING_IS_OFF
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.sources.source import Source
from h2hdb_ingest.steps.context import Pass

# Fewer than this can be a small library being tidied by hand.
SUSPICIOUS_REMOVALS = 10


async def account_for_absences(run: Pass, findings: Findings) -> None:
    mounts = await _known_mounts(run, findings.absences)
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
        await _hold_back_emptied_folders(run, findings, mounts)
        await _hold_back_renamed(run.tree, findings)
        await _hold_back_repacked(findings)


def what_remains(tree: Tree, locators: list[str], allow_removals: bool) -> dict[str, GalleryError]:
    """Why each of these unseen galleries cannot be taken as deleted. The rest are gone."""
    remains = {}
    for locator in locators:
        if not (folder := tree.look(locator)):
            continue
        if problem := folder.problem or folder.bad_entry:
            remains[locator] = problem
        elif folder.needs_account:
            remains[locator] = GalleryError.changed("The folder")
        elif folder.not_imported is SETTING_IS_OFF:
            if not allow_removals:
                remedy = "Set it to true again, or let it go with --once --allow-removals."
                remains[locator] = GalleryError(SETTING_IS_OFF.cause, remedy)
        elif folder.file_count:
            remedy = "Restore it, or remove the whole folder."
            remains[locator] = GalleryError(f"{GALLERYINFO} is missing", remedy)
    return remains


async def _known_mounts(run: Pass, absences: Absences) -> set[str]:
    """The mount points in the download folder, and former ones that had published galleries."""
    noted = set(json.loads(await run.index.notes.recall("mounts v1") or "[]"))
    inside = f"{run.tree.root}/"
    mounts = {as_text(m.removeprefix(inside)) for m in mount_points() if m.startswith(inside)}
    mounts |= {m for m in noted - mounts if await absences.has_any_below(m, published=True)}
    if mounts != noted:
        await run.index.notes.remember("mounts v1", json.dumps(sorted(mounts)))
    return mounts


async def _hold_back_emptied_folders(run: Pass, findings: Findings, mounts: set[str]) -> None:
    requested, absences = await deletion_requests(run.catalog), findings.absences
    lost: Counter[str] = Counter()
    async for locators in absences.vanished(requested):
        lost.update(folder for locator in locators for folder in _folders_down_to(locator))
    emptied = {
        folder: count
        for folder, count in lost.items()
        if (count >= SUSPICIOUS_REMOVALS or folder in mounts)
        and not await absences.has_any_below(folder)
        and await to_thread.run_sync(run.tree.look, folder) is not None
    }
    async for locators in absences.vanished(requested):
        await findings.hold_back(
            {
                locator: GalleryError(
                    f"{run.tree.path(folder)} is still there, but has lost all its galleries",
                    "Check its mount. If you did remove them, run with --once --allow-removals.",
                    transient=True,
                )
                for locator in locators
                if (folder := next(filter(emptied.get, _folders_down_to(locator)), None))
            }
        )


def _folders_down_to(locator: str) -> list[str]:
    return [*map(str, PurePosixPath(locator).parents[-2::-1]), locator]


async def _hold_back_renamed(tree: Tree, findings: Findings) -> None:
    async for locators in findings.absences.without_gid():
        hashes = await to_thread.run_sync(_metadata_hashes, tree, locators)
        for metadata, old, page in await findings.absences.with_metadata(hashes.values()):
            for new in (locator for locator in hashes if hashes[locator] == metadata):
                if await to_thread.run_sync(_has_page, tree.root / new, page):
                    cause = f"It was renamed to {new}, which has no gid"
                    remedy = "Put the gid back into that name, or remove the folder."
                    await findings.hold_back({old: GalleryError(cause, remedy, transient=True)})


async def _hold_back_repacked(findings: Findings) -> None:
    remedy = "See to that one, or let this one go with --once --allow-removals."
    await findings.hold_back(
        {
            old: GalleryError(
                f"It seems to have become {new}, which is not imported. {why}", remedy
            )
            for old, (new, why) in (await findings.absences.repacked()).items()
        }
    )
    if await findings.absences.has_unread_strangers():  # One of them may be it, under a new name.
        async for locators in findings.absences.vanished(()):
            await findings.record([Sighting(locator) for locator in locators])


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
