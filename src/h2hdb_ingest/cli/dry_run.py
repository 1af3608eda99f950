"""`--once --dry-run`: plan a pass on a throwaway copy of the index, and list its effects."""

import tempfile
from argparse import Namespace
from collections import Counter
from contextlib import suppress
from pathlib import Path

from h2hdb_ingest.cli.looking import existing_index, quiet_catalog
from h2hdb_ingest.cli.screen import bar, say
from h2hdb_ingest.errors import SOME_HELD_BACK, IndexDamagedError
from h2hdb_ingest.index.database import open_index
from h2hdb_ingest.index.plan import library_changes
from h2hdb_ingest.index.reseed import follow_catalog
from h2hdb_ingest.resident.process import check_startup
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.decide import decide_winners
from h2hdb_ingest.steps.prepare import find_books
from h2hdb_ingest.steps.recover import require_same_scope, require_store
from h2hdb_ingest.steps.scan import scan_library

_EFFECTS = ("add", "rebuild", "update", "remove", "skip", "hold back")


async def main(arguments: Namespace) -> int:
    catalog = quiet_catalog(arguments)
    config = catalog.config
    await check_startup(catalog, allow_empty=arguments.allow_removals)
    await require_same_scope(catalog)
    if (store := config.paths.artifact_store_path) and not arguments.allow_removals:
        await require_store(catalog, store)
    with tempfile.TemporaryDirectory(prefix="h2hdb-ingest-") as scratch:
        copy = Path(scratch, "index.sqlite3")
        if config.index_path.exists():
            with suppress(IndexDamagedError):  # A real pass would start afresh too.
                async with existing_index(config) as original:
                    await original.copy_to(copy)
        async with open_index(copy) as index:
            run = Pass(catalog, index, None, Progress(), arguments.allow_removals)
            async with bar(run.progress):
                await follow_catalog(index, catalog, run.progress)
                await scan_library(run)
                await decide_winners(run)
                if store:
                    await find_books(run, store)
            counts: Counter[str] = Counter()
            async for rows in library_changes(index, with_books=store is not None):
                for effect, locator, reason in rows:
                    counts[effect] += 1
                    say(f"{effect:<10} {locator or '.'}{f' ({reason})' if reason else ''}")
    totals = ", ".join(f"{effect} {counts[effect]:,}" for effect in _EFFECTS)
    say(f"A pass would {totals}. Nothing was changed.")
    return SOME_HELD_BACK if counts["hold back"] else 0
