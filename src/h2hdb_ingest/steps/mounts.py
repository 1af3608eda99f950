"""Telling a mount that is lost inside the download folder from galleries that were removed."""

import json
from collections import Counter
from pathlib import PurePosixPath

from anyio import to_thread

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.index.absences import Absences
from h2hdb_ingest.index.findings import Findings
from h2hdb_ingest.machine import mount_points
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.steps.context import Pass

# Fewer than this can be a small library being tidied by hand.
SUSPICIOUS_REMOVALS = 10


async def known_mounts(run: Pass, absences: Absences) -> set[str]:
    """The mount points in the download folder, and former ones that had published galleries."""
    noted = set(json.loads(await run.index.notes.recall("mounts v1") or "[]"))
    inside = f"{run.tree.root}/"
    mounts = {as_text(m.removeprefix(inside)) for m in mount_points() if m.startswith(inside)}
    mounts |= {m for m in noted - mounts if await absences.has_any_below(m, published=True)}
    if mounts != noted:
        await run.index.notes.remember("mounts v1", json.dumps(sorted(mounts)))
    return mounts


async def hold_back_emptied_folders(
    run: Pass, findings: Findings, mounts: set[str], requested: list[int]
) -> None:
    absences = findings.absences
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
