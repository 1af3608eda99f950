"""Comparing the plans of two sets of overrides, without writing to the index."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from h2hdb_ingest.index.database import (
    SPAM_COLUMNS,
    open_database,
    require_current_schema,
)
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.runtime.sqlite import Database

# Planning writes to these tables, and a temporary one hides the index's own of the same name.
_TEMPORARY = f"""
CREATE TEMP TABLE meta (key TEXT PRIMARY KEY, value TEXT);
INSERT INTO meta SELECT * FROM main.meta;
CREATE TEMP TABLE planned_spam {SPAM_COLUMNS};
INSERT INTO planned_spam SELECT * FROM spam;
CREATE TEMP TABLE overruled_spam (sha256 BLOB PRIMARY KEY);
INSERT INTO overruled_spam SELECT * FROM main.overruled_spam
"""
_WINNERS = """CREATE TEMP TABLE {} AS SELECT locator, source, content, NOT EXISTS (
    SELECT 1 FROM files WHERE source = plan.source AND may_be_page(name) AND NOT EXISTS (
        SELECT 1 FROM planned_spam WHERE sha256 = files.sha256 AND (artists = 0 OR NOT keeps_spam)
    )
) AS is_empty FROM plan WHERE selected
UNION ALL SELECT locator, source, content, false FROM accepted
WHERE selected AND locator NOT IN affected""".format


class BookChange(NamedTuple):
    effect: Literal["add", "remove", "rebuild"]
    locator: str
    # True if the book will have no pages.
    is_empty: bool
    # Set if an edit also moves it, so that Komga loses the reader's place.
    new_folder: str | None = None


@asynccontextmanager
async def open_for_preview(path: Path) -> AsyncIterator[Index]:
    """Open the index so that it can be planned on, though its file cannot be written."""
    async with open_database(path, read_only=True, mode="ro") as database:
        await require_current_schema(database)
        await database.run_script(f"PRAGMA query_only = 0; {_TEMPORARY}")
        index = Index(database, path)
        await index.scan.begin(await index.get("scan scope") or "")
        await index.affected.begin(folders=())
        yield index


async def save_winners(database: Database, table: str) -> None:
    await database.run(_WINNERS(table))


async def compare_winners(database: Database) -> list[BookChange]:
    """List how the winners saved as `after` differ from those saved as `before`."""
    await database.run("CREATE INDEX temp.before_by_locator ON before (locator)")
    rows = await database.run(
        """SELECT CASE WHEN before.source IS NULL THEN 'add' WHEN after.source IS NULL THEN 'remove'
            ELSE 'rebuild' END, locator, coalesce(after.is_empty, false)
        FROM after FULL JOIN before USING (locator)
        WHERE (after.source, after.content) IS NOT (before.source, before.content)"""
    )
    return [BookChange(*row) for row in rows]
