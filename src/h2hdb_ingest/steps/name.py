"""Step 4, continued: choose each book's file name, which the catalog and Komga then share."""

import itertools
import os
from collections.abc import Iterator
from datetime import datetime

from anyio import to_thread

from h2hdb_ingest.index.snapshot import UPLOADED
from h2hdb_ingest.komga.projection import free_paths
from h2hdb_ingest.policy.names import MAX_NAME, collision_key, friendly_names, group_folder
from h2hdb_ingest.runtime.sqlite import LISTED, Row, listed
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.store.artifacts import Store

# How far down its list of names a published book's present one is looked for.
_PLAUSIBLE_NAMES = 32

_UNNAMED = f"""
SELECT key, plan.locator, plan.gid, {UPLOADED} AS uploaded, published.friendly_name AS present
FROM plan CROSS JOIN readings ON id = plan.reading LEFT JOIN published USING (key)
WHERE plan.selected AND plan.friendly_name IS NULL AND key > ? ORDER BY key
"""


async def name_books(run: Pass) -> None:
    if run.store is None:
        return
    limit = min(MAX_NAME, await to_thread.run_sync(os.pathconf, run.store.library, "PC_NAME_MAX"))

    def all_names(row: Row) -> Iterator[str]:
        return friendly_names(row["locator"], row["gid"], limit)

    def present_name(row: Row) -> Iterator[str]:
        if row["present"] and row["present"] in itertools.islice(all_names(row), _PLAUSIBLE_NAMES):
            yield row["present"]

    await run.index.run_script(
        "DROP TABLE IF EXISTS temp.taken; CREATE TEMP TABLE taken (name TEXT PRIMARY KEY)"
    )
    # Published books choose first, because Komga's read progress follows the name.
    for choices in (present_name, all_names):
        async for rows in run.index.pages(_UNNAMED):
            wishes = [(row, choices(row)) for row in rows]
            while wishes:
                wishes = await _grant_first_wishes(run, run.store, wishes)


async def _grant_first_wishes(
    run: Pass, store: Store, wishes: list[tuple[Row, Iterator[str]]]
) -> list[tuple[Row, Iterator[str]]]:
    """Give each book its next name if that is free. Returns those that must try again."""
    asked = [(row, name, rest) for row, rest in wishes if (name := next(rest, None))]
    paths = [
        group_folder(run.paths.cbz_grouping, datetime.fromisoformat(row["uploaded"])) + name
        for row, name, _ in asked
    ]
    free = await free_paths(store, paths)
    keys = [collision_key(name) for _, name, _ in asked]
    taken = set(await run.index.column(f"SELECT * FROM taken WHERE name IN {LISTED}", listed(keys)))
    granted, refused = [], []
    for (row, name, rest), path, key in zip(asked, paths, keys, strict=True):
        if path in free and key not in taken:
            taken.add(key)
            granted.append((name, row["key"]))
        else:
            refused.append((row, rest))
    await run.index.run(f"INSERT OR IGNORE INTO taken SELECT * FROM {LISTED}", listed(taken))
    await run.index.run_many("UPDATE plan SET friendly_name = ? WHERE key = ?", granted)
    return refused
