"""What the index can tell a person: trouble, warnings, dropped pages and duplicates."""

from dataclasses import dataclass, replace

from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.index.database import IS_LEFT_OUT, IS_PAGE
from h2hdb_ingest.index.members import FILE_COLUMNS, source_file
from h2hdb_ingest.index.not_imported import NOT_IMPORTED
from h2hdb_ingest.index.snapshot import IndexedSnapshot
from h2hdb_ingest.model import Gallery, SourceFile
from h2hdb_ingest.policy.dedup import Candidate, deciding_rule, is_resample
from h2hdb_ingest.runtime.sqlite import Database, Row


@dataclass(frozen=True, slots=True)
class Listing[T]:
    """The first few of `total` things."""

    total: int
    items: list[T]

    @property
    def omitted(self) -> int:
        return self.total - len(self.items)


@dataclass(frozen=True, slots=True)
class HeldBack:
    locator: str
    cause: str
    remedy: str


@dataclass(frozen=True, slots=True)
class Notice:
    locator: str
    warning: str


@dataclass(frozen=True, slots=True)
class DroppedPage:
    """One copy of a spam file, and how widely the file has spread."""

    locator: str
    file: SourceFile
    galleries: int
    artists: int


@dataclass(frozen=True, slots=True)
class Defeat:
    winner: str
    winner_locator: str
    shared: str
    rule: str


@dataclass(frozen=True, slots=True)
class Match:
    """A folder or a published gallery that answers a search."""

    locator: str
    trouble: HeldBack | None
    gallery: Gallery | None
    not_imported: HeldBack | None = None


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._published = IndexedSnapshot(database, "published")

    async def search(self, text: str, limit: int) -> list[Match]:
        """A number is a gid if any gallery has it, and only otherwise part of a name."""
        query = f"""SELECT locator, cause, remedy FROM published FULL JOIN folders USING (locator)
        WHERE CAST(coalesce(published.gid, folders.gid) AS TEXT) = ?1
            OR ?2 AND (instr(casefold(locator), casefold(?1)) OR name = ?1)
        ORDER BY selected DESC, locator LIMIT {limit}"""
        by_gid, matches = await self._database.run(query, text, False), []
        for locator, cause, remedy in by_gid or await self._database.run(query, text, True):
            published = await self._published.find("snapshot.locator = ?", locator, limit=1)
            trouble = HeldBack(locator, cause, remedy) if cause else None
            matches.append(Match(locator, trouble, published[0] if published else None))
        others = [] if by_gid else (await self.not_imported(limit, text)).items
        return matches + [Match(other.locator, None, None, other) for other in others]

    async def held_back(self, limit: int) -> Listing[HeldBack]:
        query = "SELECT locator, cause, remedy FROM folders WHERE cause NOT NULL"
        total, rows = await self._first(query, limit)
        return Listing(total, [HeldBack(*row) for row in rows])

    async def not_imported(self, limit: int, text: str = "") -> Listing[HeldBack]:
        """With `text`, only those that have it in their paths."""
        total, rows = await self._first(
            f"""SELECT locator, cause, remedy FROM {NOT_IMPORTED}
            WHERE (instr(casefold(locator), casefold(?1)) OR CAST(gid AS TEXT) = ?1)
            AND locator NOT IN (SELECT locator FROM published)""",
            limit,
            text,
        )
        return Listing(total, [HeldBack(*row) for row in rows])

    async def warnings(self, limit: int, locator: str | None = None) -> Listing[Notice]:
        total, rows = await self._first(
            """SELECT * FROM (
                SELECT published.locator, value FROM published
                JOIN readings ON readings.id = reading, json_each(warnings)
                UNION ALL
                SELECT locator, value FROM published
                JOIN books USING (artifact), json_each(warnings)
            ) WHERE ?1 IS NULL OR locator = ?1""",
            limit,
            locator,
        )
        return Listing(total, [Notice(*row) for row in rows])

    async def spam(self, limit: int) -> Listing[DroppedPage]:
        """One copy of each spam file, the most widespread first."""
        return await self._dropped(
            f"""FROM spam CROSS JOIN files USING (sha256)
            CROSS JOIN published USING (reading) WHERE {IS_PAGE} AND {IS_LEFT_OUT}
            GROUP BY spam.sha256""",
            "galleries DESC, locator, position",
            limit,
        )

    async def spam_in(self, locator: str, limit: int) -> Listing[DroppedPage]:
        return await self._dropped(
            f"""FROM published CROSS JOIN files USING (reading) JOIN spam USING (sha256)
            WHERE locator = ? AND {IS_PAGE} AND {IS_LEFT_OUT}""",
            "position",
            limit,
            locator,
        )

    async def first_page(self, locator: str) -> SourceFile | None:
        rows = await self._database.run(
            f"""SELECT {FILE_COLUMNS} FROM published CROSS JOIN files USING (reading)
            WHERE locator = ? AND {IS_PAGE}
            AND sha256 NOT IN (SELECT sha256 FROM spam WHERE {IS_LEFT_OUT})
            ORDER BY position LIMIT 1""",
            locator,
        )
        return source_file(*rows[0]) if rows else None

    async def duplicates(self, limit: int) -> Listing[Gallery]:
        galleries, winners = await self._published.size()
        return Listing(galleries - winners, await self._published.find("NOT selected", limit=limit))

    async def defeat_of(self, loser: Gallery, settings: Deduplication) -> Defeat:
        """To whom a gallery that is not selected has lost, and by which rule."""
        find = self._published.find
        if owner := loser.entry.duplicate_of:
            shared, [winner] = "pages", await find("name = ?", owner, limit=1)
        else:
            shared, [winner] = "gid", await find("snapshot.gid = ?", loser.header.gid, limit=1)
        query = "SELECT override FROM overridden_v1 WHERE locator = ? AND verb = 'prefer'"
        if override := await self._database.value(query, winner.entry.locator):
            rule = f"override {override} prefers it"
            return Defeat(winner.entry.name, winner.entry.locator, shared, rule)
        won, lost = (
            Candidate(g.entry.name, g.header, False, is_resample(g.entry.locator, settings))
            for g in (winner, loser)
        )
        # Who came first is not recorded, but nothing else lets the lesser candidate win.
        rule = deciding_rule(replace(won, incumbent=won.precedence < lost.precedence), lost)
        return Defeat(winner.entry.name, winner.entry.locator, shared, rule)

    async def _dropped(
        self, source: str, order: str, limit: int, *values: object
    ) -> Listing[DroppedPage]:
        query = f"SELECT locator, galleries, artists, position, {FILE_COLUMNS} {source}"
        total, rows = await self._first(query, limit, *values, order=order)
        return Listing(total, [DroppedPage(r[0], source_file(*r[4:]), r[1], r[2]) for r in rows])

    async def _first(
        self, query: str, limit: int, *values: object, order: str = "locator"
    ) -> tuple[int, list[Row]]:
        total = await self._database.value(f"SELECT count(*) FROM ({query})", *values)
        return total, await self._database.run(
            f"SELECT * FROM ({query}) ORDER BY {order} LIMIT {limit}", *values
        )
