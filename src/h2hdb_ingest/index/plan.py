"""The plan: the snapshot that a pass means to publish, and the decisions behind it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.index.absences import Absent
from h2hdb_ingest.index.books import PlannedBooks
from h2hdb_ingest.index.database import (
    DECISION_COLUMNS,
    SNAPSHOT_COLUMNS,
    SPAM_TABLES,
    SnapshotTable,
    get_meta,
    set_meta,
)
from h2hdb_ingest.index.dedup import deduplicate
from h2hdb_ingest.index.snapshot import IndexedSnapshot
from h2hdb_ingest.index.sources import IS_LOCAL, last_source_id
from h2hdb_ingest.index.spam import digest_contents, find_spam
from h2hdb_ingest.index.undo import RESTORED_TABLE, find_restored, record_displaced
from h2hdb_ingest.policy.digests import gallery_key
from h2hdb_ingest.policy.names import alias, leaf, storable_name
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.runtime.sqlite import Database

type Effect = Literal[
    "add", "rebuild", "update", "remove", "skip", "hold back", "move", "not import"
]
# What a plan is compared with: the catalog, Komga's folder, or both.
type Baseline = Literal["published", "accepted", "known"]

# Accepting copies `plan` to `accepted`, and `decisions` to `galleries`. Hidden galleries are in
# `decisions` alone. In a partial pass, both tables have only the affected galleries.
_TABLES = f"""
DROP TABLE IF EXISTS temp.plan;
CREATE TEMP TABLE plan ({SNAPSHOT_COLUMNS}) WITHOUT ROWID;
CREATE INDEX temp.plan_by_gid ON plan (gid);
DROP TABLE IF EXISTS temp.decisions;
CREATE TEMP TABLE decisions (locator TEXT PRIMARY KEY, gid, {DECISION_COLUMNS}) WITHOUT ROWID;
{RESTORED_TABLE}
"""
_ADD = "INSERT OR IGNORE INTO plan (key, name, locator, source, gid)"
# A superseded gallery is left out of the catalog just as a hidden one is.
_LEFT_OUT = "SELECT {} FROM decisions WHERE state IN ('hidden', 'superseded')".format
_IS_REMOVED = f"gid NOT IN (SELECT gid FROM plan) AND gid NOT IN ({_LEFT_OUT('gid')})"
_DECISION = "state, winner, shared, rule, overrides"
_RECORD_DECISIONS = (
    f"""UPDATE galleries SET ({_DECISION}) = (NULL, NULL, NULL, NULL, NULL)
    WHERE state NOT NULL AND locator IN affected
    AND locator NOT IN (SELECT locator FROM decisions)""",
    f"""INSERT INTO galleries (locator, {_DECISION}) SELECT * FROM (
        SELECT locator, {_DECISION} FROM decisions
        EXCEPT SELECT locator, {_DECISION} FROM galleries WHERE locator IN affected
    ) WHERE true ON CONFLICT DO UPDATE SET ({_DECISION})
    = (excluded.state, excluded.winner, excluded.shared, excluded.rule, excluded.overrides)""",
)

_OVERRIDES = """(
    SELECT group_concat('override ' || (value ->> 0) || ', ' || (value ->> 1), '; ')
    FROM json_each(own.overrides)
)"""
_PREFERENCE = """coalesce((
    SELECT ' by override ' || (value ->> 0) || ', prefer' FROM decisions, json_each(overrides)
    WHERE decisions.locator = own.winner AND value ->> 1 = 'prefer'
), '')"""
_CHANGES = f"""
SELECT CASE WHEN old.key IS NULL THEN 'add'
    WHEN ? AND plan.artifact IS NULL THEN 'rebuild' ELSE 'update' END, plan.locator, {_OVERRIDES}
FROM plan LEFT JOIN decisions AS own USING (locator)
LEFT JOIN published AS old ON (old.key, old.gid, old.selected) = (plan.key, plan.gid, 1)
WHERE plan.selected AND (plan.source, plan.artifact) IS NOT (old.source, old.artifact)
UNION ALL
SELECT 'remove', old.locator, CASE
    WHEN plan.key NOT NULL THEN 'now a duplicate' || {_PREFERENCE}
    WHEN own.state = 'hidden' THEN {_OVERRIDES}
    WHEN own.state = 'superseded' THEN 'superseded by ' || own.winner
    WHEN old.gid IN (SELECT gid FROM plan) THEN 'its gid stays, in another folder'
    WHEN {IS_LOCAL("old")} THEN 'gone or ignored'
    ELSE 'gone or ignored; queued for download unless its deletion was requested' END
FROM published AS old LEFT JOIN plan USING (key, gid)
LEFT JOIN decisions AS own ON own.locator = coalesce(plan.locator, old.locator)
WHERE old.selected AND plan.selected IS NOT 1
UNION ALL
SELECT 'skip', locator, 'a duplicate' || {_PREFERENCE}
FROM plan JOIN decisions AS own USING (locator)
WHERE NOT selected AND NOT EXISTS (SELECT 1 FROM published WHERE key = plan.key AND gid = plan.gid)
UNION ALL
SELECT 'skip', locator, 'superseded by ' || winner FROM decisions WHERE state = 'superseded'
AND locator NOT IN (SELECT locator FROM published WHERE selected)
AND locator NOT IN (SELECT locator FROM galleries WHERE state = 'superseded')
UNION ALL
SELECT 'hold back', locator, cause FROM galleries WHERE problem = 'held back' AND locator IN present
UNION ALL
SELECT 'not import', locator, cause FROM galleries
WHERE problem = 'not imported' AND locator NOT IN (SELECT locator FROM published)
"""


@dataclass(frozen=True, slots=True)
class Change:
    effect: Effect
    locator: str
    reason: str | None = None


class Plan:
    """The current plan, kept in SQLite so that memory does not grow with the library."""

    def __init__(self, database: Database, *, is_reused: bool = False) -> None:
        self.snapshot = IndexedSnapshot(database, "plan")
        self.books = PlannedBooks(database)
        self._database = database
        self._overrides: Overrides | None = None
        self.is_reused = self._is_accepted = is_reused

    @classmethod
    async def empty(cls, database: Database) -> Plan:
        await set_meta(database, "plan inputs", None)
        await database.run_script(
            f"""{_TABLES}; CREATE INDEX temp.plan_by_content ON plan (content);
            CREATE INDEX temp.plan_by_name ON plan (name_key) WHERE name_key NOT NULL"""
        )
        return cls(database)

    @classmethod
    async def from_scan(cls, database: Database) -> Plan:
        """Plan the galleries that the scan found or held back. A published one keeps its name."""
        plan = await cls.empty(database)
        await database.run(
            f"""{_ADD} SELECT key, name, locator, coalesce(galleries.source, known.source),
                iif(galleries.source IS NULL, known.gid, galleries.gid)
            FROM known LEFT JOIN galleries USING (locator) WHERE locator IN present"""
        )
        # A gallery that has moved and cannot be read at its new place must not look deleted.
        found = "SELECT gid FROM galleries WHERE locator IN present AND source"
        await database.run(
            f"""{_ADD} SELECT key, name, locator, source, gid FROM known
            WHERE gid IN ({found} IS NULL) AND gid NOT IN ({found} NOT NULL)
            AND gid NOT IN (SELECT gid FROM plan)"""
        )
        await _add_new_galleries(database)
        return plan

    @classmethod
    async def reuse(cls, database: Database, rules: str) -> Plan | None:
        """Return the published plan if nothing has changed that could alter it."""
        if await get_meta(database, "plan inputs") != await _inputs(database, rules):
            return None
        if await database.value(
            """SELECT EXISTS (SELECT 1 FROM books WHERE manifest IS NULL) OR EXISTS (
                SELECT 1 FROM galleries
                WHERE locator NOT IN present AND (state NOT NULL OR problem IS NOT 'not imported')
            )"""
        ):
            return None
        await database.run_script(f"{_TABLES}; INSERT INTO plan SELECT * FROM published")
        return cls(database, is_reused=True)

    async def allow_reuse(self, rules: str) -> None:
        """Note that the published plan follows from the last scan."""
        await set_meta(self._database, "plan inputs", await _inputs(self._database, rules))

    async def forbid_reuse(self) -> None:
        await set_meta(self._database, "plan inputs", None)

    async def leave_out_spam(
        self, settings: Deduplication, overrides: Overrides, *, partial: bool = False
    ) -> None:
        # This comes before hiding, so that hiding one gallery changes no other book.
        await find_spam(self._database, settings, overrides, partial=partial)
        await digest_contents(self._database)

    async def deduplicate(self, settings: Deduplication, overrides: Overrides) -> None:
        self._overrides = overrides
        await find_restored(self._database, overrides)
        await deduplicate(self._database, settings, overrides)

    async def accept(self) -> None:
        """Make the plan and its decisions the ones that commands show and Komga follows."""
        if not self._is_accepted:
            async with self._database.transaction():
                if self._overrides:
                    await record_displaced(self._database, self._overrides)
                await _copy_snapshot(self._database, "plan", "accepted", "locator IN affected")
                for statement in _RECORD_DECISIONS:
                    await self._database.run(statement)
            self._is_accepted = True

    async def mark_published(self, build_id: str | None) -> None:
        """Accept the plan and record it as the catalog's, in one transaction."""
        async with self._database.transaction():
            if not self.is_reused:
                await self.accept()
                await _copy_snapshot(self._database, "accepted", "published", "true")
            await set_meta(self._database, "build", build_id)

    async def changes(self, *, with_books: bool) -> AsyncIterator[list[Change]]:
        """Yield what publishing would do. A winner without a book counts as one to be built."""
        async for rows in self._database.stream(_CHANGES, with_books):
            yield [Change(*row) for row in rows]

    async def hidden_gids(self) -> set[int]:
        """Return the gids of hidden galleries that the plan lacks."""
        query = "SELECT gid FROM decisions WHERE state = 'hidden' EXCEPT SELECT gid FROM plan"
        return set(await self._database.column(query))

    async def hidden_or_removed_gids(self, table: Baseline) -> list[int]:
        """Return the gid of each published gallery whose gid the plan lacks, hidden or gone."""
        query = f"SELECT gid FROM {table} WHERE gid NOT IN (SELECT gid FROM plan)"
        return await self._database.column(query)

    async def removed_gids(self, table: Baseline) -> dict[str, int]:
        """Return the published galleries whose gids leave without being hidden, by locator."""
        query = f"SELECT locator, gid FROM {table} WHERE {_IS_REMOVED}"
        return await self._database.mapping(query)

    async def removed_locators(self) -> AsyncIterator[Absent]:
        """Yield the published locators that the plan lacks, apart from hidden ones."""
        async for rows in self._database.batches(
            f"""SELECT locator, {IS_LOCAL("known")} FROM known
            WHERE locator NOT IN (SELECT locator FROM plan)
            AND locator NOT IN ({_LEFT_OUT("locator")}) AND locator > ? ORDER BY locator"""
        ):
            yield {row[0]: bool(row[1]) for row in rows}

    async def changed_stamps(self) -> AsyncIterator[dict[str, str | None]]:
        """Yield the stamps of the galleries that the plan adds or changes, by locator."""
        async for rows in self._database.batches(
            """SELECT locator, stamp FROM plan CROSS JOIN galleries USING (locator, source)
            WHERE (source NOT IN (SELECT source FROM published)
                OR source NOT IN (SELECT source FROM accepted))
            AND locator > ? ORDER BY locator"""
        ):
            yield {row["locator"]: row["stamp"] for row in rows}

    async def new_winners_stamps(self) -> AsyncIterator[dict[str, str | None]]:
        """Yield the stamps of the winners that did not win before, or with other pages."""
        async for rows in self._database.batches(
            """SELECT locator, stamp FROM plan LEFT JOIN galleries USING (locator)
            WHERE selected AND NOT EXISTS (
                SELECT 1 FROM accepted WHERE key = plan.key AND selected AND content IS plan.content
            ) AND locator > ? ORDER BY locator"""
        ):
            yield {row["locator"]: row["stamp"] for row in rows}


async def _copy_snapshot(
    database: Database, source: SnapshotTable, target: SnapshotTable, among: str
) -> None:
    """Write only the rows that differ. The target's rows outside `among` are kept."""
    for new, old, key, where in (
        (source, target, "key", among),
        (SPAM_TABLES[source], SPAM_TABLES[target], "sha256", "true"),
    ):
        await database.run(
            f"""DELETE FROM {old} WHERE {key} IN (
                SELECT {key} FROM (SELECT * FROM {old} WHERE {where} EXCEPT SELECT * FROM {new})
            )"""
        )
        await database.run(
            f"INSERT INTO {old} SELECT * FROM {new} WHERE {key} NOT IN (SELECT {key} FROM {old})"
        )


async def _inputs(database: Database, rules: str) -> str:
    return f"{rules} {await get_meta(database, 'build')} {await last_source_id(database)}"


async def _add_new_galleries(database: Database) -> None:
    # In locator order, so that the walk's order does not decide who keeps a shared name.
    for name_for in (lambda locator: storable_name(leaf(locator)), alias):
        async for rows in database.batches(
            """SELECT locator, source, gid FROM galleries WHERE source NOT NULL
            AND +locator IN present AND locator NOT IN (SELECT locator FROM plan)
            AND locator > ? ORDER BY locator"""
        ):
            named = [(name_for(row["locator"]), row) for row in rows]
            await database.run_many(
                f"{_ADD} VALUES (?, ?, ?, ?, ?)",
                [(gallery_key(name), name, *row) for name, row in named],
            )
