"""Deduplicating a plan: overrides, one owner for each content, one winner for each gid."""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from typing import Any, Literal

from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.index.database import IS_PAGE, PAGES_BY_HASH, SnapshotTable
from h2hdb_ingest.index.sources import load_header
from h2hdb_ingest.index.spam import PAGE_COUNT, find_spam
from h2hdb_ingest.index.superseded import leave_out_superseded
from h2hdb_ingest.policy.dedup import Candidate, completeness, deciding_rule, is_resample
from h2hdb_ingest.policy.digests import gallery_key
from h2hdb_ingest.policy.overrides import SAME_NAME_SCORE, GalleryOverride, Overrides
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_ADD_OVERRIDE = """UPDATE decisions
SET overrides = json_insert(coalesce(overrides, '[]'), '$[#]', json_array(?, ?))"""

# `Candidate.preferred`, by locator.
type _Preferences = Mapping[str, tuple[int, int]]


async def deduplicate(database: Database, settings: Deduplication, overrides: Overrides) -> None:
    """Choose the plan's winners, and record in `decisions` what became of each gallery."""
    await database.run("INSERT INTO decisions (locator, gid) SELECT locator, gid FROM plan")
    await _hide(database, overrides)
    await _note_page_overrides(database, overrides)
    preferences = await _prefer(database, overrides)
    async for owners in _winners(database, settings, preferences, "content", "content NOT NULL"):
        query = "UPDATE plan SET duplicate_of = ?2 WHERE content = ?1 AND name != ?2"
        await database.run_many(query, owners.items())
    await database.run("UPDATE plan SET selected = duplicate_of IS NULL")
    async for winners in _winners(database, settings, preferences, "gid", "selected"):
        query = "UPDATE plan SET selected = 0 WHERE gid = ? AND name != ?"
        await database.run_many(query, winners.items())
    await _record_states(database, settings)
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
    await _record_states(database, settings)


async def record_duplicate_reasons(
    database: Database,
    settings: Deduplication,
    snapshot: SnapshotTable,
    decisions: Literal["decisions", "galleries"],
) -> None:
    """Record for each duplicate the gallery that beat it, what they share, and the rule."""

    columns = f"""{{0}}.name, {{0}}.locator, (SELECT header FROM sources WHERE id = {{0}}.source),
    iif({settings.prefer_complete} AND winner.gid = loser.gid, {PAGE_COUNT("{0}.source")}, NULL)"""
    await database.define("gallery_key", 1, gallery_key)
    async for rows in database.batches(
        f"""SELECT loser.key, loser.duplicate_of, overrides,
            {columns.format("winner")}, {columns.format("loser")}
        FROM {snapshot} AS loser CROSS JOIN {snapshot} AS winner ON winner.key = iif(
            loser.duplicate_of NOT NULL,
            gallery_key(loser.duplicate_of),
            (SELECT key FROM {snapshot} WHERE gid = loser.gid AND selected)
        ) CROSS JOIN {decisions} ON {decisions}.locator = winner.locator
        WHERE NOT loser.selected AND loser.key > ? ORDER BY loser.key"""
    ):
        defeats = []
        for _, owner, applied, *pair in rows:
            winner, loser = _candidate(settings, *pair[:4]), _candidate(settings, *pair[4:])
            rule = _rule(winner, loser, json.loads(applied or "[]"))
            defeats.append((pair[1], "pages" if owner else "gid", rule, pair[5]))
        query = f"UPDATE {decisions} SET (winner, shared, rule) = (?, ?, ?) WHERE locator = ?"
        await database.run_many(query, defeats)


def _candidate(
    settings: Deduplication, name: str, locator: str, stored: bytes, pages: int | None
) -> Candidate:
    header = load_header(stored)
    candidate = Candidate(name, header, 0, is_resample(locator, settings))
    if pages is None:
        return candidate
    return replace(candidate, complete=completeness(pages, locator, header))


def _rule(winner: Candidate, loser: Candidate, overrides: list[tuple[int, str]]) -> str:
    if preferring := [number for number, verb in overrides if verb == "prefer"]:
        return f"override {preferring[0]} prefers it"
    # Every winner is the incumbent from its second pass on, so that is given as the reason only
    # where it would lose otherwise.
    return deciding_rule(replace(winner, incumbent=winner.precedence < loser.precedence), loser)


async def _record_states(database: Database, settings: Deduplication) -> None:
    await database.run(
        """UPDATE decisions SET state = iif(selected, 'published', 'duplicate')
        FROM plan WHERE plan.locator = decisions.locator"""
    )
    await record_duplicate_reasons(database, settings, "plan", "decisions")


async def _winners(
    database: Database, settings: Deduplication, preferences: _Preferences, column: str, among: str
) -> AsyncIterator[dict[Any, str]]:
    """Yield the winner's name for each value of `column` that several galleries share."""
    async for contested in database.batches(
        f"""SELECT {column} FROM plan WHERE {among} AND {column} > ?
        GROUP BY {column} HAVING count(*) > 1 ORDER BY {column}""",
        after=0,
    ):
        by_gid: dict[Any, Candidate] = {}
        async for rows in database.stream(
            f"""SELECT {column}, gid, coalesce(
                (SELECT 2 * selected FROM restored WHERE locator = plan.locator),
                EXISTS (
                    SELECT 1 FROM accepted
                    WHERE key = plan.key AND selected AND accepted.{column} = plan.{column}
                )
            ), name, plan.locator, header,
            iif({settings.prefer_complete}, {PAGE_COUNT("plan.source")}, NULL)
            FROM plan JOIN sources ON id = source WHERE {among} AND {column} IN {LISTED}""",
            listed(row[0] for row in contested),
            size=256,
        ):
            for value, gid, incumbent, name, locator, header, pages in rows:
                candidate = replace(
                    _candidate(settings, name, locator, header, pages),
                    incumbent=incumbent,
                    preferred=preferences.get(locator, (0, 0)),
                )
                _keep_best(by_gid, (value, gid), candidate)
        best: dict[Any, Candidate] = {}
        for (value, _), candidate in by_gid.items():
            _keep_best(best, value, replace(candidate, complete=()))
        yield {value: candidate.name for value, candidate in best.items()}


def _keep_best(best: dict[Any, Candidate], key: object, candidate: Candidate) -> None:
    if key not in best or candidate.precedence > best[key].precedence:
        best[key] = candidate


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


async def _prefer(database: Database, overrides: Overrides) -> _Preferences:
    preferences = {}
    for entry in overrides.galleries("prefer"):
        for locator, score, _ in await _best_matches(database, entry):
            preferences[locator] = entry.id, score
            await database.run(f"{_ADD_OVERRIDE} WHERE locator = ?", entry.id, "prefer", locator)
    return preferences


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
