"""Deduplication over the plan: spam, then content owners, then one winner for each gid."""

from h2hdb_ingest.index.database import INDEX_HASHES, IS_PAGE, PAGES_BY_HASH
from h2hdb_ingest.index.readings import content_digests, load_header
from h2hdb_ingest.policy.dedup import SPAM_OCCURRENCES, Candidate, is_spam
from h2hdb_ingest.runtime.sqlite import Database

_FREQUENT_FILES = f"""
WITH holders AS (
    SELECT sha256, reading, count(*) AS copies FROM {PAGES_BY_HASH}
    WHERE {IS_PAGE} AND +reading IN (SELECT reading FROM plan) AND sha256 IN (
        SELECT sha256 FROM {PAGES_BY_HASH} WHERE {IS_PAGE}
        GROUP BY sha256 HAVING count(*) >= {SPAM_OCCURRENCES}
    ) GROUP BY sha256, reading
)
SELECT sha256, count(DISTINCT reading) AS galleries, count(DISTINCT artist.value) AS artists,
    max(json_array_length(artists)) AS most_artists
FROM holders JOIN readings ON readings.id = reading LEFT JOIN json_each(artists) AS artist
WHERE sha256 IN (
    SELECT sha256 FROM holders GROUP BY sha256 HAVING sum(copies) >= {SPAM_OCCURRENCES}
)
GROUP BY sha256
"""


async def deduplicate(index: Database) -> None:
    await find_spam(index)
    await _digest_contents(index)

    await _pick_best(index, "content", among="content IS NOT NULL")
    await index.run(
        """UPDATE plan SET duplicate_of = best.name FROM best
        WHERE best.value = plan.content AND best.name != plan.name"""
    )
    await _pick_best(index, "gid", among="duplicate_of IS NULL")
    await index.run(
        """UPDATE plan SET selected = duplicate_of IS NULL AND NOT EXISTS (
            SELECT 1 FROM best WHERE best.value = +plan.gid AND best.name != plan.name
        )"""
    )


async def find_spam(index: Database) -> None:
    await index.run(INDEX_HASHES)
    await index.define("is_spam", 2, is_spam)
    async with index.transaction():
        await index.run("DELETE FROM spam")
        await index.run(
            f"""INSERT INTO spam SELECT sha256, galleries, artists FROM ({_FREQUENT_FILES})
            WHERE is_spam(artists, most_artists)"""
        )


async def _digest_contents(index: Database) -> None:
    await index.run_script(
        f"""UPDATE plan SET content = (SELECT raw_content FROM readings WHERE id = reading);
        DROP TABLE IF EXISTS temp.spammed;
        CREATE TEMP TABLE spammed (reading INTEGER PRIMARY KEY);
        INSERT OR IGNORE INTO spammed
        SELECT reading FROM spam CROSS JOIN {PAGES_BY_HASH} USING (sha256) WHERE {IS_PAGE}"""
    )
    query = "SELECT reading FROM spammed WHERE reading > ? ORDER BY reading"
    async for rows in index.pages(query, after=0):
        digests = await content_digests(index, [row[0] for row in rows], without_spam=True)
        await index.run_many(
            "UPDATE plan SET content = ?2 WHERE reading = ?1", list(digests.items())
        )


async def _pick_best(index: Database, column: str, *, among: str) -> None:
    """Fill `best` with the winner's name for each value of `column` that is contested."""
    await index.run_script(
        "DROP TABLE IF EXISTS temp.best; CREATE TEMP TABLE best (value PRIMARY KEY, name TEXT)"
    )
    contested, best = None, None
    async for rows in index.stream(
        f"""SELECT {column}, name, header, EXISTS (
            SELECT 1 FROM published
            WHERE key = plan.key AND selected AND published.{column} = plan.{column}
        )
        FROM plan JOIN readings ON id = reading WHERE {among} AND {column} IN (
            SELECT {column} FROM plan WHERE {among} GROUP BY {column} HAVING count(*) > 1
        ) ORDER BY {column}""",
        size=256,
    ):
        leaders = {}
        for value, name, header, incumbent in rows:
            candidate = Candidate(name, load_header(header), bool(incumbent))
            if best is None or value != contested or candidate.precedence > best.precedence:
                contested, best = value, candidate
                leaders[value] = name
        await index.run_many("INSERT OR REPLACE INTO best VALUES (?, ?)", list(leaders.items()))
