"""The books that the index knows, and giving each of a plan's winners a book and a file name."""

import json
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from pydantic import TypeAdapter

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.database import IS_PAGE, SPAM_TABLES, get_meta, set_meta
from h2hdb_ingest.index.members import IndexedMembers, SpamTable
from h2hdb_ingest.index.snapshot import LAYOUT_COLUMNS, layout_input
from h2hdb_ingest.index.sources import load_header
from h2hdb_ingest.index.undo import RESTORED_NAME
from h2hdb_ingest.model import (
    GALLERYINFO,
    Artifact,
    BookMetadata,
    BookRecord,
    Header,
    LayoutInput,
    Profile,
    Workload,
)
from h2hdb_ingest.policy.costs import book_bytes
from h2hdb_ingest.policy.edits import NO_EDITS, Edits
from h2hdb_ingest.policy.manifests import has_pages_of, manifest_matches
from h2hdb_ingest.policy.metadata import book_metadata
from h2hdb_ingest.policy.names import artifact_gid, collision_key
from h2hdb_ingest.policy.overrides import Edit, RenameTag
from h2hdb_ingest.policy.scope import book_rules
from h2hdb_ingest.runtime.sqlite import LISTED, Database, Row, listed

_EDITS = TypeAdapter(list[Edit | RenameTag])
_IS_HELD_BACK = """NOT EXISTS (
    SELECT 1 FROM galleries WHERE locator = plan.locator AND source = plan.source
)"""
_SPEC_COLUMNS = (
    "{0}.locator, {0}.source, {0}.keeps_spam, {0}.content, header, digest, sources.bytes"
)
_WITH_PUBLISHED_BOOK = """missing CROSS JOIN plan USING (key)
LEFT JOIN accepted AS old ON old.gid = plan.gid AND old.artifact NOT NULL
LEFT JOIN books ON books.artifact = old.artifact"""


class Book(NamedTuple):
    """A book in the store, and the ID of the source that it matches."""

    artifact: Artifact
    manifest: str | None = None
    source: int | None = None


class PublishedBook(NamedTuple):
    """The book that is published for a gid, and what it was published for."""

    artifact: str
    size: int
    members: IndexedMembers
    header: Header
    warnings: tuple[str, ...]


class BookSpec(NamedTuple):
    """All that a book is made from."""

    locator: str
    members: IndexedMembers
    header: Header
    source_digest: str
    content_digest: str | None
    bytes: int
    held_back: bool = False
    published: PublishedBook | None = None
    # The book that it had before an override which is now undone.
    restored: str | None = None

    def metadata(self, profile: Profile, edits: Edits = NO_EDITS) -> BookMetadata:
        return book_metadata(self.header, self.locator, profile, edits)


class UnnamedBook(NamedTuple):
    """A winner with no file name yet. `layout.name` is its published one, or empty."""

    gid: int
    artifact: str | None
    layout: LayoutInput


@dataclass(frozen=True)
class Books:
    _database: Database

    async def add(self, books: Iterable[Book]) -> None:
        # The catalog's time is kept, since a different one alone would make a new revision.
        await self._database.run_many(
            """INSERT INTO books (artifact, gid, size, modified, manifest, source)
            VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET size = ?3,
                modified = iif(?5 IS NULL, ?4, modified),
                manifest = coalesce(?5, manifest), source = coalesce(?6, source)""",
            [
                (name, artifact_gid(name), size, modified.isoformat(), manifest, source)
                for (name, size, modified), manifest, source in books
            ],
        )

    async def sizes(self) -> AsyncIterator[dict[str, int]]:
        query = "SELECT artifact, size FROM books WHERE artifact > ? ORDER BY artifact"
        async for rows in self._database.batches(query, size=1024):
            yield {row["artifact"]: row["size"] for row in rows}

    async def mark_damaged(self, artifact: str) -> None:
        await self._database.run("UPDATE books SET manifest = NULL WHERE artifact = ?", artifact)

    async def applied_edits(self) -> Edits:
        """Return the edits that the last pass gave its books."""
        return Edits(_EDITS.validate_json(await get_meta(self._database, "book edits") or "[]"))

    async def spec_of(self, artifact: str) -> BookSpec | None:
        """Return what this book is published for, if it is current."""
        for table in ("accepted", "published"):
            for row in await self._database.run(
                f"""SELECT {_SPEC_COLUMNS.format(table)}
                FROM {table} JOIN sources ON id = source WHERE gid = ? AND artifact = ?""",
                artifact_gid(artifact),
                artifact,
            ):
                return _spec(self._database, row, SPAM_TABLES[table])
        return None


@dataclass(frozen=True)
class MissingBooks:
    """The winners that had no book when they were listed, largest first."""

    _database: Database
    workload: Workload
    # The size of the sources whose gids are not published yet.
    new_bytes: int

    async def batches(self) -> AsyncIterator[list[BookSpec]]:
        async for rows in self._database.batches(
            f"""SELECT missing.rowid, {_SPEC_COLUMNS.format("plan")}, {_IS_HELD_BACK} AS held_back,
                old.artifact, old.source AS old_source, old.keeps_spam AS old_keeps_spam,
                (SELECT header FROM sources WHERE id = old.source) AS old_header,
                books.warnings, books.size,
                (SELECT artifact FROM restored WHERE locator = plan.locator) AS restored
            FROM {_WITH_PUBLISHED_BOOK} JOIN sources ON id = plan.source
            WHERE missing.rowid > ? ORDER BY missing.rowid""",
            after=0,
        ):
            yield [
                _spec(self._database, row, "planned_spam")._replace(
                    held_back=bool(row["held_back"]),
                    published=self._published_book(row),
                    restored=row["restored"],
                )
                for row in rows
            ]

    async def estimate(self, profile: Profile) -> tuple[int, int]:
        """Return how many of them replace a published book, and their estimated total size."""
        await self._database.define("book_bytes", 3, partial(book_bytes, profile))
        [(replacements, size)] = await self._database.run(
            f"""SELECT count(old.artifact), total(book_bytes(missing.bytes, books.size, manifest))
            FROM {_WITH_PUBLISHED_BOOK}"""
        )
        return replacements, int(size)

    async def have_more_new_pages_than(self, count: int, profile: Profile) -> bool:
        """True if more than `count` of their pages cannot be reused from a published book."""
        await self._database.define("reusable", 1, lambda made: has_pages_of(made or "", profile))
        query = f"""SELECT 1 FROM {_WITH_PUBLISHED_BOOK}
        CROSS JOIN files AS new ON new.source = plan.source AND new.name != ?
        WHERE NOT (reusable(manifest) AND EXISTS (
            SELECT 1 FROM files WHERE sha256 = new.sha256 AND source = old.source AND {IS_PAGE}
        )) LIMIT 1 OFFSET {count}"""
        return bool(await self._database.value(query, GALLERYINFO))

    def _published_book(self, row: Row) -> PublishedBook | None:
        if row["artifact"] is None:
            return None
        return PublishedBook(
            row["artifact"],
            row["size"],
            IndexedMembers(self._database.path, row["old_source"], "spam", row["old_keeps_spam"]),
            load_header(row["old_header"]),
            tuple(json.loads(row["warnings"] or "[]")),
        )


@dataclass(frozen=True)
class PlannedBooks:
    _database: Database

    async def match_known(self, config: Config, edits: Edits) -> None:
        """Give each winner the book that is known to match its source, settings and edits."""
        if await get_meta(self._database, "book rules") != (rules := book_rules(config)):
            await self._database.run("UPDATE books SET source = NULL WHERE source NOT NULL")
            await set_meta(self._database, "book rules", rules)
        await self._forget_matches_of_edited(edits)
        legacy = not config.paths.rebuild_legacy_cbz
        matches = partial(manifest_matches, config.profile, legacy=legacy)
        await self._database.define("manifest_matches", 2, matches)
        await self._database.run(
            """UPDATE plan SET artifact = (
                SELECT books.artifact FROM books LEFT JOIN accepted USING (gid, artifact)
                WHERE books.gid = plan.gid AND books.source = plan.source
                AND manifest NOT NULL AND manifest_matches(manifest, plan.content)
                ORDER BY accepted.key IS NULL, books.artifact
            ) WHERE selected AND artifact IS NULL"""
        )

    async def _forget_matches_of_edited(self, edits: Edits) -> None:
        """Have the books examined again whose metadata differs from that under the last edits."""
        earlier = await Books(self._database).applied_edits()
        if earlier.entries == edits.entries:
            return
        gids = edits.gids_differing(earlier)
        async for rows in self._database.batches(
            f"""SELECT artifact, header FROM books CROSS JOIN sources ON id = source
            WHERE (? OR gid IN {LISTED}) AND artifact > ? ORDER BY artifact""",
            gids is None,
            listed(gids or ()),
        ):
            headers = {name: load_header(header) for name, header in rows}
            changed = (n for n, h in headers.items() if edits.apply(h) != earlier.apply(h))
            query = f"UPDATE books SET source = NULL WHERE artifact IN {LISTED}"
            await self._database.run(query, listed(changed))
        await set_meta(self._database, "book edits", _EDITS.dump_json(edits.entries).decode())

    async def keep_for_held_back(self) -> None:
        """Let a held-back gallery keep its published book, even if that no longer matches."""
        await self._database.run(
            f"""UPDATE plan SET artifact = (SELECT artifact FROM known WHERE key = plan.key)
            WHERE selected AND artifact IS NULL AND {_IS_HELD_BACK}"""
        )

    async def assign(self, books: Mapping[str, Book], records: Mapping[str, BookRecord]) -> None:
        """Give each book to the winner with that locator, and cache the records' warnings."""
        async with self._database.transaction():
            await Books(self._database).add(books.values())
            await self._database.run_many(
                "UPDATE books SET warnings = ? WHERE artifact = ?",
                [(listed(own.warnings), name) for name, own in records.items() if own.warnings],
            )
            await self._database.run_many(
                "UPDATE plan SET artifact = ? WHERE locator = ?",
                [(book.artifact.name, locator) for locator, book in books.items()],
            )

    async def unassign(self, artifacts: Iterable[str]) -> None:
        query = f"UPDATE plan SET artifact = NULL WHERE artifact IN {LISTED}"
        await self._database.run(query, listed(artifacts))

    async def unpublished(self) -> AsyncIterator[list[str]]:
        """Yield the planned books that the current revision does not have."""
        async for rows in self._database.batches(
            """SELECT gid, artifact FROM plan WHERE artifact NOT NULL AND NOT EXISTS (
                SELECT 1 FROM published WHERE gid = plan.gid AND artifact = plan.artifact
            ) AND gid > ? ORDER BY gid""",
            after=0,
            size=2048,
        ):
            yield [row["artifact"] for row in rows]

    async def missing(self, *, skip_held_back: bool = False) -> MissingBooks:
        """List the winners that have no book. This replaces any earlier list."""
        await self._database.run_script(
            f"""DROP TABLE IF EXISTS temp.missing;
            CREATE TEMP TABLE missing AS SELECT key, file_count, bytes,
                gid NOT IN (SELECT gid FROM accepted) AS is_new
            FROM plan JOIN sources ON id = source
            WHERE selected AND artifact IS NULL AND NOT ({skip_held_back} AND {_IS_HELD_BACK})
            ORDER BY bytes DESC, key"""
        )
        [totals] = await self._database.run(
            "SELECT count(*), total(file_count), total(bytes), total(bytes * is_new) FROM missing"
        )
        *load, new_bytes = map(int, totals)
        return MissingBooks(self._database, Workload(*load), new_bytes)

    async def forget_unused(self) -> None:
        await self._database.run(
            """DELETE FROM books WHERE artifact NOT IN (
                SELECT artifact FROM published WHERE artifact NOT NULL
                UNION ALL SELECT artifact FROM accepted WHERE artifact NOT NULL
                UNION ALL SELECT artifact FROM plan WHERE artifact NOT NULL
            )"""
        )

    async def unnamed(self) -> AsyncIterator[list[UnnamedBook]]:
        async for rows in self._database.batches(
            f"""SELECT key, plan.gid, plan.artifact, plan.locator,
                coalesce({RESTORED_NAME}, accepted.friendly_name, ''), {LAYOUT_COLUMNS}
            FROM plan CROSS JOIN sources ON id = plan.source LEFT JOIN accepted USING (key)
            WHERE plan.selected AND plan.friendly_name IS NULL AND key > ? ORDER BY key"""
        ):
            yield [UnnamedBook(gid, book, layout_input(*rest)) for _, gid, book, *rest in rows]

    async def replacements(self) -> AsyncIterator[dict[str, LayoutInput]]:
        """Yield the winners that stay and get another book, by the name of the old one."""
        async for rows in self._database.batches(
            f"""SELECT plan.key, old.artifact, plan.locator, plan.friendly_name, {LAYOUT_COLUMNS}
            FROM plan CROSS JOIN accepted AS old USING (key, gid)
            CROSS JOIN sources ON id = plan.source
            WHERE plan.selected AND old.artifact NOT NULL AND old.artifact IS NOT plan.artifact
            AND plan.key > ? ORDER BY plan.key"""
        ):
            yield {row[1]: layout_input(*row[2:]) for row in rows}

    async def try_names(self, names: Mapping[str, str]) -> set[str]:
        """Give each locator's book its name unless that is taken. Return the locators named."""
        keys = {locator: collision_key(name) for locator, name in names.items()}
        query = f"""SELECT name_key FROM plan WHERE name_key IN {LISTED} UNION ALL
        SELECT name_key FROM accepted WHERE name_key IN {LISTED} AND locator NOT IN affected"""
        taken, named = set(await self._database.column(query, *[listed(keys.values())] * 2)), []
        for locator, key in keys.items():
            if key not in taken:
                taken.add(key)
                named.append((locator, names[locator], key))
        query = "UPDATE plan SET friendly_name = ?2, name_key = ?3 WHERE locator = ?1"
        await self._database.run_many(query, named)
        return {locator for locator, *_ in named}


def _spec(database: Database, row: Row, spam_table: SpamTable) -> BookSpec:
    return BookSpec(
        locator=row["locator"],
        members=IndexedMembers(database.path, row["source"], spam_table, row["keeps_spam"]),
        header=load_header(row["header"]),
        source_digest=row["digest"],
        content_digest=row["content"],
        bytes=row["bytes"],
    )
