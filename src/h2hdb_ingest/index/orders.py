"""Which finished book serves which of a plan's winners, and an order for each that is missing."""

from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.books import Book, Books
from h2hdb_ingest.index.database import IS_PAGE
from h2hdb_ingest.index.members import IndexedMembers
from h2hdb_ingest.index.readings import load_header
from h2hdb_ingest.model import GALLERYINFO, Header, Profile, Workload
from h2hdb_ingest.policy.costs import book_bytes
from h2hdb_ingest.policy.manifests import accepted_manifests, has_pages_of
from h2hdb_ingest.policy.names import artifact_gid
from h2hdb_ingest.runtime.sqlite import LISTED, Database, Row, listed

_IS_HELD_BACK = """NOT EXISTS (
    SELECT 1 FROM folders WHERE folders.locator = plan.locator AND folders.reading = plan.reading
)"""


class Predecessor(NamedTuple):
    """The book that is published for a gid, and the reading that it stands for."""

    artifact: str
    members: IndexedMembers
    header: Header


class Order(NamedTuple):
    """All that the index knows about a book to be found or built."""

    locator: str
    members: IndexedMembers
    header: Header
    manifest: str
    content: str | None
    bytes: int
    held_back: bool
    predecessor: Predecessor | None = None


@dataclass(frozen=True)
class Orders:
    """The winners that had no book when they were listed, largest first."""

    _database: Database
    load: Workload
    # Of the sources of books that replace none.
    new_bytes: int

    async def pages(self) -> AsyncIterator[list[Order]]:
        async for rows in self._database.pages(
            """SELECT orders.rowid, plan.locator, plan.reading, header, manifest, plan.content,
                plan.reading IN spared_v1 AS is_spared,
                orders.bytes, folders.reading IS NOT plan.reading AS held_back, old.artifact,
                old.reading AS old_reading,
                (SELECT header FROM readings WHERE id = old.reading) AS old_header
            FROM orders CROSS JOIN plan USING (key) JOIN readings ON id = plan.reading
            LEFT JOIN folders ON folders.locator = plan.locator
            LEFT JOIN published AS old ON old.gid = plan.gid AND old.artifact NOT NULL
            WHERE orders.rowid > ? ORDER BY orders.rowid""",
            after=0,
        ):
            yield [_order(self._database, row, self._predecessor(row)) for row in rows]

    async def outlook(self, profile: Profile) -> tuple[int, int]:
        """How many of them replace a book, and about how many bytes they all will have."""
        await self._database.define("book_bytes", 3, partial(book_bytes, profile))
        [(replaced, size)] = await self._database.run(
            """SELECT count(old.artifact), total(book_bytes(orders.bytes, books.size, recipe))
            FROM orders CROSS JOIN plan USING (key)
            LEFT JOIN published AS old ON old.gid = plan.gid AND old.artifact NOT NULL
            LEFT JOIN books ON books.artifact = old.artifact"""
        )
        return replaced, int(size)

    async def have_more_new_pages_than(self, count: int, profile: Profile) -> bool:
        """New are those that no previous book has encoded as this profile does."""
        await self._database.define("reusable", 1, lambda made: has_pages_of(made or "", profile))
        return bool(
            await self._database.value(
                f"""SELECT 1 FROM orders CROSS JOIN plan USING (key)
                LEFT JOIN published AS old ON old.gid = plan.gid AND old.artifact NOT NULL
                LEFT JOIN books ON books.artifact = old.artifact
                CROSS JOIN files AS new ON new.reading = plan.reading AND new.name != ?
                WHERE NOT (reusable(recipe) AND EXISTS (
                    SELECT 1 FROM files
                    WHERE sha256 = new.sha256 AND reading = old.reading AND {IS_PAGE}
                )) LIMIT 1 OFFSET {count}""",
                GALLERYINFO,
            )
        )

    def _predecessor(self, row: Row) -> Predecessor | None:
        if row["artifact"] is None:
            return None
        members = IndexedMembers(self._database.path, row["old_reading"])
        return Predecessor(row["artifact"], members, load_header(row["old_header"]))


@dataclass(frozen=True)
class PlannedBooks:
    _database: Database

    async def match_recorded(self, config: Config) -> None:
        """Give each winner a recorded book made to its recipe, the published one by preference."""
        profile, legacy = config.profile, not config.paths.rebuild_legacy_cbz

        def serves(stored: str | None, source: str, content: str | None) -> bool:
            return stored in accepted_manifests(profile, source, content, legacy=legacy)

        await self._database.define("serves", 3, serves)
        await self._database.run(
            """UPDATE plan SET artifact = (
                SELECT books.artifact FROM books JOIN readings ON id = plan.reading
                LEFT JOIN published ON published.gid = books.gid
                    AND published.artifact = books.artifact
                WHERE books.gid = plan.gid AND serves(recipe, manifest, plan.content)
                ORDER BY published.key IS NULL, books.artifact
            ) WHERE selected AND artifact IS NULL"""
        )

    async def keep_for_held_back(self) -> None:
        """A gallery that is held back keeps its book even if the recipe has moved on."""
        await self._database.run(
            f"""UPDATE plan SET artifact = (SELECT artifact FROM published WHERE key = plan.key)
            WHERE selected AND artifact IS NULL AND {_IS_HELD_BACK}"""
        )

    async def unpublished(self) -> AsyncIterator[list[str]]:
        """Its books that the current revision does not have, by gid."""
        async for rows in self._database.pages(
            """SELECT gid, artifact FROM plan WHERE artifact NOT NULL AND NOT EXISTS (
                SELECT 1 FROM published WHERE gid = plan.gid AND artifact = plan.artifact
            ) AND gid > ? ORDER BY gid""",
            after=0,
            size=2048,
        ):
            yield [row["artifact"] for row in rows]

    async def withdraw(self, artifacts: Iterable[str]) -> None:
        query = f"UPDATE plan SET artifact = NULL WHERE artifact IN {LISTED}"
        await self._database.run(query, listed(artifacts))

    async def missing(self, *, but_for_held_back: bool = False) -> Orders:
        """They take the place of those listed before."""
        await self._database.run_script(
            f"""DROP TABLE IF EXISTS temp.orders;
            CREATE TEMP TABLE orders AS SELECT key, file_count, bytes,
                gid NOT IN (SELECT gid FROM published) AS is_new
            FROM plan JOIN readings ON id = reading
            WHERE selected AND artifact IS NULL AND NOT ({but_for_held_back} AND {_IS_HELD_BACK})
            ORDER BY bytes DESC, key"""
        )
        [totals] = await self._database.run(
            "SELECT count(*), total(file_count), total(bytes), total(bytes * is_new) FROM orders"
        )
        *load, new_bytes = map(int, totals)
        return Orders(self._database, Workload(*load), new_bytes)

    async def assign(self, books: Mapping[str, Book]) -> None:
        """Record the books, each for the winner with that locator."""
        async with self._database.transaction():
            await Books(self._database).record(books.values())
            await self._database.run_many(
                "UPDATE plan SET artifact = ? WHERE locator = ?",
                [(book.artifact.name, locator) for locator, book in books.items()],
            )


async def order_behind(database: Database, artifact: str) -> Order | None:
    rows = await database.run(
        """SELECT published.locator, reading, header, manifest, content,
            reading IN spared_v1 AS is_spared, bytes, 0 AS held_back
        FROM published JOIN readings ON id = reading WHERE gid = ? AND artifact = ?""",
        artifact_gid(artifact),
        artifact,
    )
    return _order(database, rows[0]) if rows else None


def _order(database: Database, row: Row, predecessor: Predecessor | None = None) -> Order:
    return Order(
        locator=row["locator"],
        members=IndexedMembers(database.path, row["reading"], not row["is_spared"]),
        header=load_header(row["header"]),
        manifest=row["manifest"],
        content=row["content"],
        bytes=row["bytes"],
        held_back=bool(row["held_back"]),
        predecessor=predecessor,
    )
