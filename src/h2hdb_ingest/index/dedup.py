"""Deduplicating a plan: overrides, one owner for each content, one winner for each gid."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.index.database import IS_PAGE, PAGES_BY_HASH, SnapshotTable
from h2hdb_ingest.index.sources import load_header
from h2hdb_ingest.index.spam import PAGE_COUNT, find_spam
from h2hdb_ingest.index.superseded import leave_out_superseded
from h2hdb_ingest.policy.dedup import Candidate, best_of, completeness, deciding_rule, is_resample
from h2hdb_ingest.policy.overrides import SAME_NAME_SCORE, GalleryOverride, Overrides
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_ADD_OVERRIDE = """UPDATE decisions
SET overrides = json_insert(coalesce(overrides, '[]'), '$[#]', json_array(?, ?))"""
# The column in which rivals are equal, and the rows that compete. The second contest is between
# the winners of the first.
_BY_CONTENT, _BY_GID = ("content", "content NOT NULL"), ("gid", "duplicate_of IS NULL")
# `Candidate.incumbent` for a row of `plan`, in the contest over this column.
_INCUMBENT = """coalesce(
    (SELECT 2 * selected FROM restored WHERE locator = plan.locator),
    EXISTS (SELECT 1 FROM accepted WHERE key = plan.key AND selected AND accepted.{0} = plan.{0})
)""".format
_RECORD_STATES = """UPDATE decisions SET state = iif(selected, 'published', 'duplicate')
FROM plan WHERE plan.locator = decisions.locator"""

type _Rivals = list[Candidate]


async def deduplicate(database: Database, settings: Deduplication, overrides: Overrides) -> None:
    """Choose the plan's winners, and record in `decisions` what became of each gallery."""
    await database.run("INSERT INTO decisions (locator, gid) SELECT locator, gid FROM plan")
    await _hide(database, overrides)
    await _note_page_overrides(database, overrides)
    await _prefer(database, overrides)
    contests = Contests(database, settings)
    await contests.record(*_BY_CONTENT, _INCUMBENT("content"), best_of)
    await database.run(
        """UPDATE plan SET duplicate_of = owner.name
        FROM decisions CROSS JOIN plan AS owner ON owner.locator = winner
        WHERE decisions.locator = plan.locator"""
    )
    await contests.record(*_BY_GID, _INCUMBENT("gid"), best_of)
    await database.run(
        """UPDATE plan SET selected = winner IS NULL
        FROM decisions WHERE decisions.locator = plan.locator"""
    )
    await database.run(_RECORD_STATES)
    # Last, so that a gallery gives way only to one that is published.
    if settings.prefer_complete:
        await leave_out_superseded(database)


async def adopt_winners(database: Database, settings: Deduplication, overrides: Overrides) -> None:
    """Record the decisions of a plan that was read from the catalog, which keeps no reasons."""
    await find_spam(database, settings, overrides)
    await database.run_script(
        """UPDATE plan SET keeps_spam = content IS raw_content FROM sources WHERE id = source;
        INSERT INTO decisions (locator, gid) SELECT locator, gid FROM plan"""
    )
    await _prefer(database, overrides)
    await Contests(database, settings).record_existing_winners()
    await database.run(_RECORD_STATES)


@dataclass(frozen=True)
class Contests:
    """The contests between a snapshot's galleries that share their content or their gid."""

    _database: Database
    _settings: Deduplication
    _snapshot: SnapshotTable = "plan"
    _decisions: Literal["decisions", "galleries"] = "decisions"

    async def record(
        self, column: str, among: str, incumbent: str, choose: Callable[[_Rivals], Candidate]
    ) -> None:
        """Choose each winner, and record for each loser the winner, what they share and why."""
        shared = "pages" if column == "content" else "gid"
        query = f"UPDATE {self._decisions} SET (winner, shared, rule) = (?, ?, ?) WHERE locator = ?"
        async for contests in self._rivals(column, among, incumbent):
            defeats = [
                (winner.locator, shared, deciding_rule(winner, loser), loser.locator)
                for winner, rivals in zip(map(choose, contests), contests, strict=True)
                for loser in rivals
                if loser is not winner
            ]
            await self._database.run_many(query, defeats)

    async def record_existing_winners(self) -> None:
        """Supply the reasons for a snapshot whose winners were chosen without recording any."""

        def incumbent(rivals: _Rivals) -> Candidate:
            return max(rivals, key=attrgetter("incumbent"))

        await self.record(*_BY_CONTENT, "duplicate_of IS NULL", incumbent)
        await self.record(*_BY_GID, "selected", incumbent)

    async def _rivals(
        self, column: str, among: str, incumbent: str
    ) -> AsyncIterator[list[_Rivals]]:
        snapshot, settings = self._snapshot, self._settings
        async for contested in self._database.batches(
            f"""SELECT {column} FROM {snapshot} WHERE {among} AND {column} > ?
            GROUP BY {column} HAVING count(*) > 1 ORDER BY {column}""",
            after=0,
        ):
            contests = defaultdict(list)
            rows = await self._database.run(
                f"""SELECT {column}, name, {snapshot}.locator, header, {incumbent}, (
                    SELECT max(value ->> 0) FROM {self._decisions} AS own, json_each(overrides)
                    WHERE own.locator = {snapshot}.locator AND value ->> 1 = 'prefer'
                ), iif({settings.prefer_complete}, {PAGE_COUNT(f"{snapshot}.source")}, NULL)
                FROM {snapshot} JOIN sources ON id = source
                WHERE {among} AND {column} IN {LISTED}""",
                listed(row[0] for row in contested),
            )
            for value, name, locator, stored, was_winner, preferred, pages in rows:
                candidate = Candidate(
                    name,
                    locator,
                    header := load_header(stored),
                    incumbent=was_winner,
                    resample=is_resample(locator, settings),
                    preferred=preferred or 0,
                    complete=completeness(pages, locator, header),
                )
                contests[value].append(candidate)
            yield list(contests.values())


async def _hide(database: Database, overrides: Overrides) -> None:
    """Take out of the plan each hidden gid, and the exact duplicates of the folder named."""
    if not (entries := overrides.galleries("hide")):
        return
    hiding: dict[str, set[int]] = defaultdict(set)
    contents: dict[str, int] = {}
    for entry in entries:
        # A gallery that is held back and unpublished is hidden too, though no plan has it.
        await database.run(
            """INSERT OR IGNORE INTO decisions (locator, gid) SELECT locator, gid FROM galleries
            WHERE gid = ? AND problem IS NOT 'not imported'""",
            entry.gid,
        )
        for locator in await database.column(
            """SELECT locator FROM plan WHERE gid = ?1 UNION ALL
            SELECT locator FROM galleries WHERE gid = ?1 AND problem IS NOT 'not imported'""",
            entry.gid,
        ):
            hiding[locator].add(entry.id)
        named = await _best_matches(database, entry)
        current = (content for _, score, content in named if score >= SAME_NAME_SCORE)
        for content in filter(None, [*entry.contents, *current]):
            contents.setdefault(content, entry.id)
    for locator, *digests in await database.run(
        f"""SELECT plan.locator, content, raw_content FROM plan CROSS JOIN sources ON id = source
        WHERE content IN {LISTED} OR raw_content IN {LISTED}""",
        *[listed(contents)] * 2,
    ):
        hiding[locator].update(contents[digest] for digest in digests if digest in contents)
    await database.run_many(
        f"{_ADD_OVERRIDE}, state = 'hidden' WHERE locator = ?",
        [(number, "hide", locator) for locator in hiding for number in sorted(hiding[locator])],
    )
    await database.run(f"DELETE FROM plan WHERE locator IN {LISTED}", listed(hiding))


async def _note_page_overrides(database: Database, overrides: Overrides) -> None:
    await database.run_many(
        f"""{_ADD_OVERRIDE} WHERE locator IN (
            SELECT locator FROM {PAGES_BY_HASH} JOIN plan USING (source)
            WHERE sha256 = ? AND {IS_PAGE}
        )""",
        [
            (number, verb, bytes.fromhex(sha256))
            for verb in ("keep-page", "drop-page")
            for sha256, number in overrides.pages(verb).items()
        ],
    )


async def _prefer(database: Database, overrides: Overrides) -> None:
    for entry in overrides.galleries("prefer"):
        for locator, *_ in await _best_matches(database, entry):
            await database.run(f"{_ADD_OVERRIDE} WHERE locator = ?", entry.id, "prefer", locator)


async def _best_matches(
    database: Database, entry: GalleryOverride
) -> list[tuple[str, int, str | None]]:
    """Return the locator, score and content of the planned folders that match an override best."""
    query = """SELECT plan.locator, raw_content, content FROM plan JOIN sources ON id = source
    WHERE gid = ?"""
    scored = [
        (locator, entry.match_score(locator, entry.gid, raw_content), content)
        for locator, raw_content, content in await database.run(query, entry.gid)
    ]
    best = max((score for _, score, _ in scored), default=0)
    return [row for row in scored if row[1] == best > 0]
