"""What publishing a plan would do, as readers would notice it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from h2hdb_ingest.index.database import HIDDEN
from h2hdb_ingest.index.not_imported import NOT_IMPORTED
from h2hdb_ingest.runtime.sqlite import Database

type Kind = Literal["add", "rebuild", "update", "remove", "skip", "hold back", "move", "not import"]

_BY_OVERRIDE = """(SELECT group_concat('override ' || override || ', ' || verb, '; ')
FROM overridden_v1 WHERE locator = {})"""
_LOST = """coalesce((
    SELECT ' by override ' || override || ', prefer'
    FROM overridden_v1 CROSS JOIN plan AS winner USING (locator) WHERE verb = 'prefer'
    AND winner.selected AND (winner.gid = plan.gid OR winner.name = plan.duplicate_of)
), '')"""
_CHANGES = f"""
SELECT CASE WHEN old.key IS NULL THEN 'add'
    WHEN ? AND plan.artifact IS NULL THEN 'rebuild' ELSE 'update' END,
    plan.locator, {_BY_OVERRIDE.format("plan.locator")}
FROM plan LEFT JOIN published AS old ON (old.key, old.gid, old.selected) = (plan.key, plan.gid, 1)
WHERE plan.selected AND (plan.reading, plan.artifact) IS NOT (old.reading, old.artifact)
UNION ALL
SELECT 'remove', old.locator, CASE
    WHEN plan.key NOT NULL THEN 'now a duplicate' || {_LOST}
    WHEN old.locator IN {HIDDEN} THEN {_BY_OVERRIDE.format("old.locator")}
    WHEN old.gid IN (SELECT gid FROM plan) THEN 'its gid stays, in another folder'
    ELSE 'gone or ignored; queued for download unless its deletion was requested' END
FROM published AS old LEFT JOIN plan USING (key, gid)
WHERE old.selected AND plan.selected IS NOT 1
UNION ALL
SELECT 'skip', locator, 'a duplicate' || {_LOST} FROM plan
WHERE NOT selected AND NOT EXISTS (SELECT 1 FROM published WHERE key = plan.key AND gid = plan.gid)
UNION ALL
SELECT 'hold back', locator, cause FROM folders WHERE cause NOT NULL AND locator IN present
UNION ALL
SELECT 'not import', locator, cause FROM {NOT_IMPORTED}
WHERE locator NOT IN (SELECT locator FROM published)
"""


@dataclass(frozen=True, slots=True)
class Change:
    effect: Kind
    locator: str
    reason: str | None = None


@dataclass(frozen=True)
class Effects:
    _database: Database

    async def on_galleries(self, *, with_books: bool) -> AsyncIterator[list[Change]]:
        """A winner that still has no book is one that a real pass would build."""
        async for rows in self._database.stream(_CHANGES, with_books):
            yield [Change(*row) for row in rows]
