"""What the index can tell a person: trouble, warnings, dropped pages and duplicates."""

import os
from dataclasses import dataclass, replace

from h2hdb_ingest.index.database import IS_PAGE, PAGES_BY_HASH
from h2hdb_ingest.index.snapshot import IndexedSnapshot
from h2hdb_ingest.model import Gallery
from h2hdb_ingest.policy.dedup import Candidate, deciding_rule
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
    name: str
    galleries: int
    artists: int


@dataclass(frozen=True, slots=True)
class Defeat:
    winner: Gallery
    shared: str
    rule: str


async def held_back(index: Database, limit: int) -> Listing[HeldBack]:
    total, rows = await _first(
        index, "SELECT locator, cause, remedy FROM folders WHERE cause NOT NULL", limit
    )
    return Listing(total, [HeldBack(*row) for row in rows])


async def warnings(index: Database, limit: int, locator: str | None = None) -> Listing[Notice]:
    total, rows = await _first(
        index,
        """SELECT * FROM (
            SELECT published.locator, value FROM published
            JOIN readings ON readings.id = reading, json_each(warnings)
            UNION ALL
            SELECT locator, value FROM published JOIN books USING (artifact), json_each(warnings)
        ) WHERE ?1 IS NULL OR locator = ?1""",
        limit,
        locator,
    )
    return Listing(total, [Notice(*row) for row in rows])


async def spam(index: Database, limit: int) -> Listing[DroppedPage]:
    """One copy of each spam file, the most widespread first."""
    return await _dropped(
        index,
        f"""FROM spam CROSS JOIN {PAGES_BY_HASH} USING (sha256)
        JOIN published USING (reading) WHERE {IS_PAGE} GROUP BY sha256""",
        "galleries DESC, locator, position",
        limit,
    )


async def spam_in(index: Database, locator: str, limit: int) -> Listing[DroppedPage]:
    return await _dropped(
        index,
        f"""FROM published CROSS JOIN files USING (reading) JOIN spam USING (sha256)
        WHERE locator = ? AND {IS_PAGE}""",
        "position",
        limit,
        locator,
    )


async def first_page(index: Database, locator: str) -> str | None:
    name = await index.value(
        f"""SELECT disk_name FROM published CROSS JOIN files USING (reading) WHERE locator = ?
        AND {IS_PAGE} AND sha256 NOT IN (SELECT sha256 FROM spam)
        ORDER BY position LIMIT 1""",
        locator,
    )
    return os.fsdecode(name) if name else None


async def defeat_of(index: Database, loser: Gallery) -> Defeat:
    """To whom a gallery that is not selected has lost, and by which rule."""
    published = IndexedSnapshot(index, "published")
    if loser.duplicate_of:
        shared, [winner] = "pages", await published.find("name = ?", loser.duplicate_of, limit=1)
    else:
        gid = loser.header.gid
        shared, [winner] = "gid", await published.find("snapshot.gid = ?", gid, limit=1)
    won, lost = (Candidate(g.name, g.header, incumbent=False) for g in (winner, loser))
    # Who came first is not recorded, but nothing else lets the lesser candidate win.
    rule = deciding_rule(replace(won, incumbent=won.precedence < lost.precedence), lost)
    return Defeat(winner, shared, rule)


async def _dropped(
    index: Database, source: str, order: str, limit: int, *values: object
) -> Listing[DroppedPage]:
    query = f"SELECT locator, disk_name, galleries, artists, position {source}"
    total, rows = await _first(index, query, limit, *values, order=order)
    return Listing(total, [DroppedPage(r[0], os.fsdecode(r[1]), r[2], r[3]) for r in rows])


async def _first(
    index: Database, query: str, limit: int, *values: object, order: str = "locator"
) -> tuple[int, list[Row]]:
    total = await index.value(f"SELECT count(*) FROM ({query})", *values)
    return total, await index.run(
        f"SELECT * FROM ({query}) ORDER BY {order} LIMIT {limit}", *values
    )
