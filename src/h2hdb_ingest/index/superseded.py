"""Finding the galleries whose pages are all in a longer one, and leaving them out of a plan."""

from h2hdb_ingest.index.database import IS_PAGE, PAGES_BY_HASH
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

# Counting stops here, since a page that many galleries have is as useless as one that all have.
_COMMON = 64

_PAGES = f"""SELECT sha256 FROM files
WHERE source {{}} AND {IS_PAGE} AND may_be_page(name) AND sha256 NOT IN (
    SELECT sha256 FROM planned_spam
)""".format
_PAGE_COUNT = f"(SELECT count(DISTINCT sha256) FROM ({_PAGES('= {}')}))".format
_HOLDERS = f"SELECT source FROM {PAGES_BY_HASH} WHERE sha256 = {{}} AND {IS_PAGE}".format
# Each of the given sources, with every other source that has all its pages. A page of its own
# rules most out at once, and the rest are compared only with those that have their rarest page.
_CONTAINED = f"""
WITH shorter AS MATERIALIZED (
    SELECT id, (
        SELECT sha256 FROM ({_PAGES("= sources.id")}) AS page
        ORDER BY (SELECT count(*) FROM ({_HOLDERS("page.sha256")} LIMIT {_COMMON})) LIMIT 1
    ) AS rarest
    FROM sources WHERE id IN ({{}}) AND NOT EXISTS (
        SELECT 1 FROM ({_PAGES("= sources.id")}) AS page
        WHERE NOT EXISTS ({_HOLDERS("page.sha256")} AND source != sources.id)
    )
), pairs AS MATERIALIZED (
    SELECT DISTINCT id AS shorter, source AS longer FROM shorter CROSS JOIN {PAGES_BY_HASH}
    WHERE sha256 = rarest AND {IS_PAGE} AND source != id
)
SELECT * FROM pairs WHERE NOT EXISTS (
    SELECT 1 FROM ({_PAGES("= shorter")}) AS page
    WHERE NOT EXISTS ({_HOLDERS("page.sha256")} AND source = longer)
)""".format

_PLANNED = "SELECT source FROM plan"
_SHARING_A_PAGE = f"""SELECT source FROM {PAGES_BY_HASH}
WHERE sha256 IN ({_PAGES(f"IN ({_PLANNED})")}) AND {IS_PAGE}"""
# The locators that a partial plan needs beside its own, to find what a full one would.
RELATED_VERSIONS = f"""
SELECT locator FROM ({_CONTAINED(_SHARING_A_PAGE)}) CROSS JOIN sources ON id IN (shorter, longer)
WHERE shorter IN ({_PLANNED}) OR longer IN ({_PLANNED})
UNION SELECT locator FROM galleries WHERE state = 'superseded' AND winner IN affected
UNION SELECT winner FROM galleries WHERE state = 'superseded' AND locator IN affected
"""

# One that is mostly spam keeps those pages, which the longer one would leave out.
_MAY_LEAVE = """SELECT source FROM plan JOIN decisions USING (locator)
WHERE selected AND NOT keeps_spam AND NOT instr(coalesce(overrides, ''), '"prefer"')"""
# A gallery that is held back can get no new book, so it must have had a real one.
_GETS_A_BOOK = """long.source IN (SELECT source FROM galleries WHERE locator = long.locator)
OR EXISTS (
    SELECT 1 FROM accepted LEFT JOIN books USING (artifact) WHERE key = long.key AND selected
    AND NOT instr(coalesce(manifest, ''), '"sourceDigest":null')
)"""
_LONGEST = f"""
WITH versions AS MATERIALIZED (
    SELECT shorter, long.locator, {_PAGE_COUNT("shorter")} AS few, {_PAGE_COUNT("longer")} AS many
    FROM ({_CONTAINED(_MAY_LEAVE)}) CROSS JOIN plan AS long ON long.source = longer
    WHERE long.selected AND ({_GETS_A_BOOK})
), longest AS (
    SELECT *, row_number() OVER (PARTITION BY shorter ORDER BY many DESC, locator) AS rank
    FROM versions WHERE many > few
)
SELECT plan.locator, longest.locator, many, few
FROM longest CROSS JOIN plan ON source = shorter WHERE rank = 1
"""


async def leave_out_superseded(database: Database) -> None:
    """Take out of the plan each winner that a longer winner contains, and those that lost to it."""
    await database.run_script(
        f"""DROP TABLE IF EXISTS temp.longer_versions;
        CREATE TEMP TABLE longer_versions (locator TEXT PRIMARY KEY, longer, many, few);
        INSERT INTO longer_versions {_LONGEST};
        UPDATE decisions SET (state, winner, shared, rule) = (
            SELECT 'superseded', longer, 'part', printf('it has %d pages, not %d', many, few)
            FROM longer_versions WHERE locator = decisions.locator
        ) WHERE locator IN (SELECT locator FROM longer_versions)"""
    )
    superseded = "SELECT locator FROM decisions WHERE state = 'superseded'"
    while losers := await database.column(
        f"SELECT locator FROM decisions WHERE state = 'duplicate' AND winner IN ({superseded})"
    ):
        query = f"UPDATE decisions SET state = 'superseded' WHERE locator IN {LISTED}"
        await database.run(query, listed(losers))
    await database.run(f"DELETE FROM plan WHERE locator IN ({superseded})")
