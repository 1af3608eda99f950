"""What each override has displaced, so that undoing it restores the same winners and books.

The rules alone would not: a tie goes to the incumbent, a book keeps its file name, and a gallery
that is held back cannot be read again.
"""

import json

from h2hdb_ingest.index.database import get_meta, set_meta
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_COLUMNS = "key, name, locator, source, gid, selected, artifact, friendly_name, name_key"
_IS_DUE_TO = f"EXISTS (SELECT 1 FROM {LISTED} WHERE value BETWEEN first_override AND last_override)"
_LEFT_OUT = "SELECT locator FROM galleries WHERE state IN ('hidden', 'superseded') AND NOT is_gone"

RESTORED_TABLE = f"""DROP TABLE IF EXISTS temp.restored;
CREATE TEMP TABLE restored ({_COLUMNS}, PRIMARY KEY (locator)) WITHOUT ROWID"""
# The last accepted rows of the affected galleries that are left out, the latest first.
LEFT_OUT_ROWS = f"""SELECT key, name, locator, source, gid FROM displaced
WHERE locator IN affected AND locator IN ({_LEFT_OUT}) ORDER BY rowid DESC"""
# The former name of the book in `plan`, unless another winner has got it since.
RESTORED_NAME = """(
    SELECT friendly_name FROM restored WHERE locator = plan.locator AND NOT EXISTS (
        SELECT 1 FROM accepted AS other CROSS JOIN plan AS planned USING (key)
        WHERE other.name_key = restored.name_key AND planned.selected
    )
)"""


async def find_restored(database: Database, overrides: Overrides) -> None:
    """Fill `restored` with the rows that were displaced by the overrides undone since.

    The winners in a backup that was just restored count as such rows too.
    """
    await database.run(
        f"""INSERT OR IGNORE INTO restored SELECT {_COLUMNS} FROM displaced
        WHERE {_IS_DUE_TO} ORDER BY rowid""",
        listed(await _accepted_ids(database) - overrides.ids),
    )
    await database.run(
        """INSERT OR IGNORE INTO restored (locator, selected, friendly_name, name_key)
        SELECT key, 1, value, collision_key(coalesce(value, '')) FROM json_each(?)""",
        await get_meta(database, "restored books") or "{}",
    )


async def note_restored_books(database: Database, names: dict[str, str | None]) -> None:
    """Save a backup's winners and file names. The next pass prefers them in ties and naming."""
    await set_meta(database, "restored books", json.dumps(names))


async def record_displaced(database: Database, overrides: Overrides) -> None:
    """Save the accepted rows that a new override changes, or that are about to be left out."""
    new = overrides.ids - await _accepted_ids(database)
    await database.run(
        f"""INSERT INTO displaced SELECT ?1, ?2, {_COLUMNS} FROM accepted AS old
        WHERE locator IN (
            SELECT locator FROM decisions WHERE ?1 NOT NULL OR state IN ('hidden', 'superseded')
        ) AND (selected, artifact, friendly_name)
        IS NOT (SELECT selected, artifact, friendly_name FROM plan WHERE locator = old.locator)""",
        min(new, default=None),
        max(new, default=None),
    )
    await set_meta(database, "accepted overrides", overrides.model_dump_json())


async def forget_displaced(database: Database) -> None:
    """Delete the rows that no undo can ask for."""
    await set_meta(database, "restored books", None)
    await database.run(
        f"""DELETE FROM displaced WHERE locator NOT IN (SELECT locator FROM galleries)
        OR locator NOT IN ({_LEFT_OUT}) AND NOT {_IS_DUE_TO}""",
        listed(await _accepted_ids(database)),
    )


async def accepted_overrides(database: Database) -> Overrides:
    """Return the overrides that the accepted plan was made with."""
    saved = await get_meta(database, "accepted overrides")
    return Overrides.model_validate_json(saved) if saved else Overrides.none()


async def _accepted_ids(database: Database) -> set[int]:
    return (await accepted_overrides(database)).ids
