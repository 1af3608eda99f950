"""Finding the spam in a plan, and each gallery's content digest without it."""

import itertools
import json
from dataclasses import dataclass, field

from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.index.database import INDEX_HASHES, IS_PAGE, PAGES_BY_HASH
from h2hdb_ingest.policy.dedup import SPAM_OCCURRENCES, is_majority, is_spam
from h2hdb_ingest.policy.digests import ContentDigest
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.policy.pages import may_be_page
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed
from h2hdb_ingest.runtime.sqlite_files import BATCH_ROWS

_IS_PLANNED_PAGE = f"""{IS_PAGE} AND (+source IN (SELECT source FROM plan) OR EXISTS (
    SELECT 1 FROM accepted WHERE source = files.source AND locator NOT IN affected
) OR EXISTS (
    SELECT 1 FROM sources CROSS JOIN galleries USING (locator) WHERE id = files.source
    AND state = 'superseded' AND locator NOT IN affected AND id = coalesce(galleries.source, (
        SELECT source FROM displaced WHERE locator = galleries.locator ORDER BY rowid DESC
    ))
))"""
_FREQUENT_FILES = f"""
WITH holders AS (
    SELECT sha256, source, count(*) AS copies FROM {PAGES_BY_HASH}
    WHERE {_IS_PLANNED_PAGE} AND sha256 IN (
        SELECT sha256 FROM {PAGES_BY_HASH} WHERE {IS_PAGE} AND {{}}
        GROUP BY sha256 HAVING count(*) >= {SPAM_OCCURRENCES}
    ) GROUP BY sha256, source
)
SELECT sha256, count(DISTINCT source) AS galleries, count(DISTINCT artist.value) AS artists,
    max(json_array_length(artists)) AS most_artists
FROM holders JOIN sources ON sources.id = source LEFT JOIN json_each(artists) AS artist
WHERE sha256 IN (
    SELECT sha256 FROM holders GROUP BY sha256 HAVING sum(copies) >= {SPAM_OCCURRENCES}
)
GROUP BY sha256
""".format
# Of several uploads of one work, the first in this order counts, whenever each was read.
_SOURCES_WITH_FILE = f"""
SELECT source, artists FROM {PAGES_BY_HASH} CROSS JOIN sources ON id = source
WHERE sha256 = ? AND {_IS_PLANNED_PAGE} ORDER BY json_array_length(artists) DESC, artists
"""
_HASHES = f"SELECT DISTINCT sha256 FROM files WHERE {IS_PAGE} AND source ="
_OVERLAP = f"""SELECT (SELECT count(*) FROM ({_HASHES} ?1 INTERSECT {_HASHES} ?2)),
max((SELECT count(*) FROM ({_HASHES} ?1)), (SELECT count(*) FROM ({_HASHES} ?2)))"""
_CACHED_PAIRS = 10_000
# Whether the rule takes a row of `files` for spam, whatever the overrides say of it.
_IS_SPAM_BY_RULE = """(files.sha256 IN overruled_spam OR EXISTS (
    SELECT 1 FROM planned_spam WHERE sha256 = files.sha256 AND artists > 0
))"""
# The number of a source's pages, apart from spam. No override changes it.
PAGE_COUNT = f"""(
    SELECT count(*) FROM files
    WHERE files.source = {{}} AND may_be_page(files.name) AND NOT {_IS_SPAM_BY_RULE}
)""".format


async def find_spam(
    database: Database, settings: Deduplication, overrides: Overrides, *, partial: bool = False
) -> None:
    """Fill `planned_spam` with the files that the rule or an override leaves out.

    A partial pass judges only the affected hashes, and keeps what the last plan found of the rest.
    """
    is_judged = "sha256 IN affected_hashes" if partial else "true"
    await database.run(INDEX_HASHES)
    await database.define("is_spam", 2, is_spam)
    await database.run_script(
        f"""DROP TABLE IF EXISTS temp.found_spam;
        CREATE TEMP TABLE found_spam AS
        SELECT sha256, galleries, artists FROM ({_FREQUENT_FILES(is_judged)})
        WHERE {settings.spam} AND is_spam(artists, most_artists)"""
    )
    check = _SameWorkCheck(database)
    query = "SELECT rowid, sha256 FROM found_spam WHERE rowid > ? ORDER BY rowid"
    async for rows in database.batches(query, after=0):
        cleared = [rowid for rowid, sha256 in rows if not await check.is_still_spam(sha256)]
        await database.run(f"DELETE FROM found_spam WHERE rowid IN {LISTED}", listed(cleared))
    kept, dropped = (
        [(bytes.fromhex(page),) for page in overrides.pages(verb)]
        for verb in ("keep-page", "drop-page")
    )
    async with database.transaction():
        await database.run(f"DELETE FROM planned_spam WHERE {is_judged}")
        await database.run("INSERT INTO planned_spam SELECT * FROM found_spam")
        await database.run(f"DELETE FROM overruled_spam WHERE {is_judged}")
        await database.run_many(
            "INSERT INTO overruled_spam SELECT sha256 FROM found_spam WHERE sha256 = ?",
            {*kept, *dropped},
        )
        await database.run_many("DELETE FROM planned_spam WHERE sha256 = ?", kept)
        await database.run_many(
            f"""INSERT OR REPLACE INTO planned_spam SELECT ?1, count(DISTINCT source), 0
            FROM {PAGES_BY_HASH} WHERE sha256 = ?1 AND {_IS_PLANNED_PAGE}""",
            dropped,
        )


@dataclass(frozen=True)
class _SameWorkCheck:
    """Keeps uploads of one work, whose artists are spelled differently, from counting twice."""

    _database: Database
    _is_same_work: dict[tuple[int, int], bool] = field(default_factory=dict)

    async def is_still_spam(self, sha256: bytes) -> bool:
        """True if the spam rule holds when all uploads of one work count as one gallery."""
        earlier: list[int] = []
        artists: set[str] = set()
        most = 0
        for source, listing in await self._database.run(_SOURCES_WITH_FILE, sha256):
            own = json.loads(listing)
            if not artists.issuperset(own) and not await self._repeats_any(source, earlier):
                artists.update(own)
                if is_spam(len(artists), most := max(most, len(own))):
                    return True
            earlier.append(source)
        return False

    async def _repeats_any(self, source: int, others: list[int]) -> bool:
        if len(self._is_same_work) > _CACHED_PAIRS:
            self._is_same_work.clear()
        for pair in ((source, other) for other in others):
            if pair not in self._is_same_work:
                [(shared, larger)] = await self._database.run(_OVERLAP, *pair)
                self._is_same_work[pair] = is_majority(shared, larger)
            if self._is_same_work[pair]:
                return True
        return False


async def digest_contents(database: Database) -> None:
    """Give each planned gallery its content digest. One that is mostly spam keeps all of it."""
    await database.run("UPDATE plan SET content = raw_content FROM sources WHERE id = source")
    with_spam = await database.column(
        f"""SELECT DISTINCT source FROM planned_spam CROSS JOIN {PAGES_BY_HASH} USING (sha256)
        WHERE {IS_PAGE} AND +source IN (SELECT source FROM plan)"""
    )
    for sources in itertools.batched(with_spam, BATCH_ROWS, strict=False):
        contents = await _contents(database, sources)
        await database.run_many(
            "UPDATE plan SET (keeps_spam, content) = (?, ?) WHERE source = ?",
            [(content.keeps_spam, content.digest, source) for source, content in contents.items()],
        )


@dataclass(slots=True)
class _Content:
    """A gallery's files. The counts ignore overrides, so that each affects only its own page."""

    with_spam: ContentDigest = field(default_factory=ContentDigest)
    without_spam: ContentDigest = field(default_factory=ContentDigest)
    pages: int = 0
    spam_pages: int = 0

    @property
    def keeps_spam(self) -> bool:
        return is_majority(self.spam_pages, self.pages)

    @property
    def digest(self) -> str | None:
        return (self.with_spam if self.keeps_spam else self.without_spam).finish()


async def _contents(database: Database, sources: tuple[int, ...]) -> dict[int, _Content]:
    contents = {source: _Content() for source in sources}
    async for rows in database.stream(
        f"""SELECT source, name, sha256, artists, {_IS_SPAM_BY_RULE}
        FROM files LEFT JOIN planned_spam USING (sha256)
        WHERE source IN {LISTED} AND {IS_PAGE} ORDER BY source, sha256""",
        listed(sources),
    ):
        for source, name, sha256, artists, is_spam_file in rows:
            content = contents[source]
            if artists != 0:
                content.with_spam.add(sha256)
            if artists is None:
                content.without_spam.add(sha256)
            if may_be_page(name):
                content.pages += 1
                content.spam_pages += is_spam_file
    return contents
