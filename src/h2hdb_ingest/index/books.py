"""Which finished book serves which winner."""

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, NamedTuple

from h2hdb_ingest.config import Paths
from h2hdb_ingest.index.readings import load_header
from h2hdb_ingest.model import Artifact, Header
from h2hdb_ingest.policy.names import artifact_gid
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed


class Book(NamedTuple):
    artifact: Artifact
    recipe: str | None
    warnings: Sequence[str] = ()


class Need(NamedTuple):
    """A winner that has no book."""

    locator: str
    reading: int
    header: Header
    manifest: str
    content: str | None
    bytes: int
    held_back: bool
    published_artifact: str | None


async def record_books(index: Database, books: Iterable[Book]) -> None:
    """Call it inside a transaction."""
    await index.run_many(
        """INSERT INTO books VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
        size = excluded.size, recipe = coalesce(excluded.recipe, recipe),
        modified = iif(excluded.recipe IS NULL, excluded.modified, modified),
        warnings = iif(excluded.warnings = '[]', warnings, excluded.warnings)""",
        [
            (name, artifact_gid(name), size, modified.isoformat(), recipe, listed(warnings))
            for (name, size, modified), recipe, warnings in books
        ],
    )


async def recorded_sizes(index: Database) -> AsyncIterator[dict[str, int]]:
    query = "SELECT artifact, size FROM books WHERE artifact > ? ORDER BY artifact"
    async for rows in index.pages(query, size=1024):
        yield {row["artifact"]: row["size"] for row in rows}


async def distrust_books(index: Database, artifacts: Iterable[str]) -> None:
    await index.run(f"UPDATE books SET recipe = NULL WHERE artifact IN {LISTED}", listed(artifacts))


async def match_books(index: Database, paths: Paths) -> None:
    """Give each winner a recorded book made to its recipe, the published one by preference."""
    fits = """SELECT artifact FROM books, readings WHERE books.gid = plan.gid AND id = plan.reading
        AND (recipe = recipe(manifest, plan.content, ?1, 0)
            OR recipe = recipe(manifest, plan.content, ?1, ?2))"""
    await index.run(
        f"""UPDATE plan SET artifact = coalesce(
            ({fits} AND artifact IN (SELECT artifact FROM published WHERE gid = plan.gid)),
            ({fits} ORDER BY artifact)
        ) WHERE selected AND artifact IS NULL""",
        paths.max_image_short_side,
        not paths.rebuild_legacy_cbz,
    )


async def keep_books_of_held_back(index: Database) -> None:
    """A gallery that is held back keeps its book even if the recipe has moved on."""
    await index.run(
        """UPDATE plan SET artifact = (SELECT artifact FROM published WHERE key = plan.key)
        WHERE selected AND artifact IS NULL AND NOT EXISTS (
            SELECT 1 FROM folders WHERE locator = plan.locator AND reading = plan.reading
        )"""
    )


async def assign_books(index: Database, artifacts: dict[int, str]) -> None:
    await index.run_many("UPDATE plan SET artifact = ?2 WHERE reading = ?1", artifacts.items())


async def list_needs(index: Database) -> tuple[int, int]:
    """Queue the winners that lack a book, largest first. Returns their count and bytes."""
    await index.run_script(
        """DROP TABLE IF EXISTS temp.needs;
        CREATE TEMP TABLE needs AS SELECT key, bytes FROM plan JOIN readings ON id = reading
        WHERE selected AND artifact IS NULL ORDER BY bytes DESC, key"""
    )
    [(count, size)] = await index.run("SELECT count(*), coalesce(sum(bytes), 0) FROM needs")
    return count, size


async def need_behind(index: Database, artifact: str) -> Need | None:
    """What the published book `artifact` was built from."""
    rows = await index.run(
        """SELECT published.locator, reading, header, manifest, content, bytes, 0, artifact
        FROM published JOIN readings ON id = reading WHERE gid = ? AND artifact = ?""",
        artifact_gid(artifact),
        artifact,
    )
    return _need(*rows[0]) if rows else None


def _need(locator: str, reading: int, header: bytes, *rest: Any) -> Need:
    return Need(locator, reading, load_header(header), *rest)


async def needs(index: Database) -> AsyncIterator[list[Need]]:
    async for rows in index.pages(
        """SELECT needs.rowid, plan.locator, plan.reading, header, manifest, plan.content,
            needs.bytes, folders.reading IS NOT plan.reading, published.artifact
        FROM needs CROSS JOIN plan USING (key) JOIN readings ON id = plan.reading
        LEFT JOIN folders ON folders.locator = plan.locator LEFT JOIN published USING (key)
        WHERE needs.rowid > ? ORDER BY needs.rowid""",
        after=0,
    ):
        yield [_need(*row[1:]) for row in rows]
