"""Comparing the space that the rest of a pass will take with the space that is free."""

import os
import shutil
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.model import Workload
from h2hdb_ingest.policy.costs import Totals, build_bytes
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime.durable import nearest_folder
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Space
from h2hdb_ingest.runtime.words import byte_size
from h2hdb_ingest.steps.context import Pass


async def forecast_space(
    run: Pass, *, to_store: float, to_komga: float, to_stage: Workload
) -> None:
    """Show these sizes in the progress, and warn once about each disk that is too small."""
    needs: dict[Path, float] = {}
    if store := run.store:
        needs[store.root] = to_store
        needs[store.library] = 0 if await to_thread.run_sync(store.shares_blocks) else to_komga
    if catalog := run.config.sqlite_path:
        staged = build_bytes(Totals(galleries=to_stage.galleries, files=to_stage.files))
        needs[catalog.parent] = needs.get(catalog.parent, 0) + staged
    warned = {space.path for space in run.progress.space if space.needed > space.free}
    run.progress.space = await to_thread.run_sync(_by_filesystem, needs)
    for space in run.progress.space:
        if space.needed > space.free and space.path not in warned:
            log.warning(
                "This pass may not fit on the disk",
                path=space.path,
                needs_about=byte_size(space.needed),
                free=byte_size(space.free),
                remedy="Make room, or run `h2hdb-ingest prune --older-than 0`. Finished books are "
                "kept.",
            )


def _by_filesystem(needs: dict[Path, float]) -> list[Space]:
    spaces: dict[int, Space] = {}
    for path, needed in needs.items():
        device = os.stat(folder := nearest_folder(path)).st_dev
        space = spaces.get(device) or Space(as_text(str(path)), 0, shutil.disk_usage(folder).free)
        spaces[device] = Space(space.path, space.needed + round(needed), space.free)
    return list(spaces.values())
