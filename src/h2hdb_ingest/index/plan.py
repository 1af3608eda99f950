"""The plan: the snapshot that this pass means to publish, drawn up afresh each time."""

import hashlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from h2hdb_ingest.index.database import SNAPSHOT_COLUMNS, remember
from h2hdb_ingest.policy.digests import compact_json, gallery_key
from h2hdb_ingest.policy.names import alias, as_text, leaf, storable_name
from h2hdb_ingest.runtime.sqlite import LISTED, Database, Row, listed

_ADD = "INSERT OR IGNORE INTO plan (key, name, locator, reading, gid)"


async def draft_plan(index: Database) -> None:
    """Fill the plan with every gallery that stays or joins, each under its lasting name."""
    await index.run_script(
        f"""DROP TABLE IF EXISTS temp.plan;
        CREATE TEMP TABLE plan {SNAPSHOT_COLUMNS};
        CREATE INDEX temp.plan_by_gid ON plan (gid);
        {_ADD}
        SELECT key, name, locator, coalesce(folders.reading, published.reading), published.gid
        FROM published LEFT JOIN folders USING (locator) WHERE locator IN present"""
    )
    await _add_newcomers(index)
    # A gallery that moved and cannot be read at its new place must not look deleted.
    await index.run(
        f"""{_ADD} SELECT key, name, locator, reading, gid FROM published
        WHERE gid IN (SELECT gid FROM folders WHERE reading IS NULL AND locator IN present)
        AND gid NOT IN (SELECT gid FROM plan)"""
    )


async def _add_newcomers(index: Database) -> None:
    # In locator order, so that the walk's order does not decide who keeps a shared name.
    for name_for in (lambda locator: storable_name(leaf(locator)), alias):
        async for rows in index.pages(
            """SELECT locator, reading, gid FROM folders WHERE reading IS NOT NULL
            AND +locator IN present AND locator NOT IN (SELECT locator FROM plan)
            AND locator > ? ORDER BY locator"""
        ):
            named = [(name_for(row["locator"]), row) for row in rows]
            await index.run_many(
                f"{_ADD} VALUES (?, ?, ?, ?, ?)",
                [(gallery_key(name), name, *row) for name, row in named],
            )


async def count_vanished(index: Database, deletion_requests: Sequence[int]) -> tuple[int, int]:
    """How many published galleries are gone unasked, and how many there were."""
    [(vanished, published)] = await index.run(
        f"""SELECT count(*) FILTER (
            WHERE gid NOT IN (SELECT gid FROM plan) AND gid NOT IN {LISTED}
        ), count(*) FROM published""",
        listed(deletion_requests),
    )
    return vanished, published


async def count_unplanned(index: Database, gids: Sequence[int]) -> int:
    query = f"SELECT count(*) FROM {LISTED} WHERE value NOT IN (SELECT gid FROM plan)"
    return int(await index.value(query, listed(gids)))


async def plan_digest(index: Database) -> str:
    """Covers all that a build would be told, except file signatures."""
    digest = hashlib.sha256()
    async for rows in index.stream(
        """SELECT name, plan.locator, fingerprint, content, duplicate_of, selected, artifact,
            friendly_name, size, modified
        FROM plan JOIN readings ON id = reading LEFT JOIN books USING (artifact) ORDER BY key"""
    ):
        for row in rows:
            digest.update(compact_json(tuple(row)).encode())
    return digest.hexdigest()


async def count_changes(index: Database) -> dict[str, int]:
    [counts] = await index.run(
        """SELECT count(*) AS galleries, coalesce(sum(plan.selected), 0) AS publications,
            count(*) - count(published.key) AS added,
            count(*) FILTER (WHERE plan.reading != published.reading) AS changed,
            (SELECT count(*) FROM published) - count(published.key) AS removed
        FROM plan LEFT JOIN published USING (key)"""
    )
    return dict(counts)


def library_changes(index: Database, *, with_books: bool) -> AsyncIterator[list[Row]]:
    """What publishing the plan would do for readers: effect, locator and reason."""
    return index.stream(
        """SELECT CASE WHEN old.key IS NULL THEN 'add'
            WHEN ? AND plan.artifact IS NULL THEN 'rebuild' ELSE 'update' END, plan.locator, NULL
        FROM plan LEFT JOIN published AS old ON old.key = plan.key AND old.selected
        WHERE plan.selected AND (plan.reading, plan.artifact) IS NOT (old.reading, old.artifact)
        UNION ALL
        SELECT 'remove', old.locator, CASE WHEN plan.key NOT NULL THEN 'now a duplicate'
            WHEN old.gid IN (SELECT gid FROM plan) THEN 'its gid stays, in another folder'
            ELSE 'gone or ignored; queued for download unless its deletion was requested' END
        FROM published AS old LEFT JOIN plan USING (key)
        WHERE old.selected AND plan.selected IS NOT 1
        UNION ALL
        SELECT 'skip', locator, 'a duplicate' FROM plan
        WHERE NOT selected AND key NOT IN (SELECT key FROM published)
        UNION ALL
        SELECT 'hold back', locator, cause FROM folders WHERE cause NOT NULL AND locator IN present
        ORDER BY 1, 2""",
        with_books,
    )


async def news_in_plan(index: Database) -> AsyncIterator[list[Row]]:
    """The folders that the plan adds or changes, with their stamps, and those it removes."""
    async for rows in index.pages(
        """SELECT locator, stamp FROM folders JOIN plan USING (locator, reading)
        WHERE reading NOT IN (SELECT reading FROM published) AND locator > ? ORDER BY locator"""
    ):
        yield rows
    async for rows in index.pages(
        """SELECT locator, NULL AS stamp FROM published
        WHERE locator NOT IN (SELECT locator FROM plan) AND locator > ? ORDER BY locator"""
    ):
        yield rows


async def departures(index: Database, gids: Sequence[int]) -> list[str]:
    """The published folders with one of `gids`, where the plan has no such gid any more."""
    return await index.column(
        f"""SELECT locator FROM published
        WHERE gid IN {LISTED} AND gid NOT IN (SELECT gid FROM plan)""",
        listed(gids),
    )


async def promote_plan(index: Database, build_id: str) -> None:
    async with index.transaction():
        await index.run("DELETE FROM published")
        await index.run("INSERT INTO published SELECT * FROM plan")
        await remember(index, "build", build_id)


async def forget_unused(index: Database, root: Path) -> None:
    """Drop all that neither a folder nor the published snapshot needs any longer."""
    paths = "SELECT ?1 || '/' || locator || '/' || name FROM readings JOIN files ON reading = id"
    async with index.transaction():
        await index.run("DELETE FROM folders WHERE locator NOT IN present")
        await index.run("UPDATE folders SET announced = NULL WHERE reading AND announced NOT NULL")
        await index.run(
            """DELETE FROM books
            WHERE artifact NOT IN (SELECT artifact FROM published WHERE artifact NOT NULL)"""
        )
    async for rows in index.pages(
        """SELECT id FROM readings WHERE id NOT IN (SELECT reading FROM published)
        AND NOT EXISTS (SELECT 1 FROM folders WHERE locator = readings.locator AND reading = id)
        AND id > ? ORDER BY id""",
        after=0,
    ):
        unused = listed(row["id"] for row in rows)
        async with index.transaction():
            # A folder that is held back keeps its hashes for the next try.
            await index.run(
                f"""WITH unused AS (SELECT value FROM json_each(?2)), folder AS (
                    SELECT * FROM folders
                    WHERE locator IN (SELECT locator FROM readings WHERE id IN unused)
                )
                DELETE FROM hashes WHERE path IN (
                    {paths} WHERE id IN unused
                    AND locator NOT IN (SELECT locator FROM folder WHERE reading IS NULL)
                    EXCEPT {paths} WHERE id IN (SELECT reading FROM folder)
                )""",
                as_text(str(root)),
                unused,
            )
            await index.run(f"DELETE FROM files WHERE reading IN {LISTED}", unused)
            await index.run(f"DELETE FROM readings WHERE id IN {LISTED}", unused)
