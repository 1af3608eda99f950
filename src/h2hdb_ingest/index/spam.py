"""Finding the adverts in a plan, and what remains of each gallery without them."""

import json
from dataclasses import dataclass, field

from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.index.database import INDEX_HASHES, IS_PAGE, PAGES_BY_HASH
from h2hdb_ingest.policy.dedup import SPAM_OCCURRENCES, is_most, is_spam
from h2hdb_ingest.policy.digests import ContentDigest
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.policy.pages import may_be_page
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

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
# Of the uploads of one work, the first in this order counts, whenever each was read.
_WITNESSES = f"""
SELECT reading, artists FROM {PAGES_BY_HASH} CROSS JOIN readings ON id = reading
WHERE sha256 = ? AND {IS_PAGE} AND +reading IN (SELECT reading FROM plan)
ORDER BY json_array_length(artists) DESC, artists
"""
_HASHES = f"SELECT DISTINCT sha256 FROM files WHERE {IS_PAGE} AND reading ="
_OVERLAP = f"""SELECT (SELECT count(*) FROM ({_HASHES} ?1 INTERSECT {_HASHES} ?2)),
max((SELECT count(*) FROM ({_HASHES} ?1)), (SELECT count(*) FROM ({_HASHES} ?2)))"""
_REMEMBERED_PAIRS = 10_000


async def find_spam(index: Database, settings: Deduplication, overrides: Overrides) -> None:
    await index.run(INDEX_HASHES)
    await index.define("is_spam", 2, is_spam)
    await index.run_script(
        f"""DROP TABLE IF EXISTS temp.suspects;
        CREATE TEMP TABLE suspects AS SELECT * FROM ({_FREQUENT_FILES})
        WHERE {settings.spam} AND is_spam(artists, most_artists)"""
    )
    jury, query = _Jury(index), "SELECT rowid, sha256 FROM suspects WHERE rowid > ? ORDER BY rowid"
    async for rows in index.pages(query, after=0):
        cleared = [rowid for rowid, sha256 in rows if not await jury.convicts(sha256)]
        await index.run(f"DELETE FROM suspects WHERE rowid IN {LISTED}", listed(cleared))
    async with index.transaction():
        await index.run("DELETE FROM spam")
        await index.run("INSERT INTO spam SELECT sha256, galleries, artists FROM suspects")
        kept, dropped = (
            [(bytes.fromhex(page),) for page in overrides.pages(verb)]
            for verb in ("keep-page", "drop-page")
        )
        await index.run_many("DELETE FROM spam WHERE sha256 = ?", kept)
        await index.run_many(
            f"""INSERT OR REPLACE INTO spam SELECT ?1, count(DISTINCT reading), 0
            FROM {PAGES_BY_HASH}
            WHERE sha256 = ?1 AND {IS_PAGE} AND +reading IN (SELECT reading FROM plan)""",
            dropped,
        )


@dataclass(frozen=True)
class _Jury:
    index: Database
    _same_work: dict[tuple[int, int], bool] = field(default_factory=dict)

    async def convicts(self, sha256: bytes) -> bool:
        """Does the rule still hold, if all uploads of one work count as a single gallery?"""
        earlier: list[int] = []
        artists: set[str] = set()
        most = 0
        for reading, listing in await self.index.run(_WITNESSES, sha256):
            own = json.loads(listing)
            if not artists.issuperset(own) and not await self._echoes(reading, earlier):
                artists.update(own)
                if is_spam(len(artists), most := max(most, len(own))):
                    return True
            earlier.append(reading)
        return False

    async def _echoes(self, reading: int, others: list[int]) -> bool:
        if len(self._same_work) > _REMEMBERED_PAIRS:
            self._same_work.clear()
        for pair in ((reading, other) for other in others):
            if pair not in self._same_work:
                [(shared, larger)] = await self.index.run(_OVERLAP, *pair)
                self._same_work[pair] = is_most(shared, larger)
            if self._same_work[pair]:
                return True
        return False


async def digest_contents(index: Database) -> None:
    await index.run_script(
        f"""UPDATE plan SET content = (SELECT raw_content FROM readings WHERE id = reading);
        DELETE FROM spared_v1;
        DROP TABLE IF EXISTS temp.spammed;
        CREATE TEMP TABLE spammed (reading INTEGER PRIMARY KEY);
        INSERT OR IGNORE INTO spammed
        SELECT reading FROM spam CROSS JOIN {PAGES_BY_HASH} USING (sha256) WHERE {IS_PAGE}"""
    )
    query = "SELECT reading FROM spammed WHERE reading > ? ORDER BY reading"
    async for rows in index.pages(query, after=0):
        remains = await _without_spam(index, [row[0] for row in rows])
        spared = {
            id_ for id_, gallery in remains.items() if is_most(gallery.adverts, gallery.pages)
        }
        await index.run(f"INSERT INTO spared_v1 SELECT * FROM {LISTED}", listed(spared))
        await index.run_many(
            "UPDATE plan SET content = ? WHERE reading = ?",
            [
                ((r.spared if id_ in spared else r.cleaned).finish(), id_)
                for id_, r in remains.items()
            ],
        )


@dataclass(slots=True)
class _Remains:
    """Without the pages that the user has dropped."""

    spared: ContentDigest = field(default_factory=ContentDigest)
    cleaned: ContentDigest = field(default_factory=ContentDigest)
    pages: int = 0
    adverts: int = 0


async def _without_spam(index: Database, readings: list[int]) -> dict[int, _Remains]:
    remains = {reading: _Remains() for reading in readings}
    async for rows in index.stream(
        f"""SELECT reading, name, sha256, artists NOT NULL FROM files LEFT JOIN spam USING (sha256)
        WHERE reading IN {LISTED} AND {IS_PAGE} AND artists IS NOT 0 ORDER BY reading, sha256""",
        listed(readings),
    ):
        for reading, name, sha256, is_advert in rows:
            gallery = remains[reading]
            gallery.spared.add(sha256)
            if not is_advert:
                gallery.cleaned.add(sha256)
            if may_be_page(name):
                gallery.pages += 1
                gallery.adverts += is_advert
    return remains
