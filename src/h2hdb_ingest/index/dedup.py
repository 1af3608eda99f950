"""Deduplication over the plan: spam, then content owners, then one winner for each gid."""

from collections.abc import Callable

from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.index.overriding import apply_overrides
from h2hdb_ingest.index.readings import load_header
from h2hdb_ingest.index.spam import digest_contents, find_spam
from h2hdb_ingest.policy.dedup import Candidate, is_resample
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.runtime.sqlite import Database


async def deduplicate(index: Database, settings: Deduplication, overrides: Overrides) -> None:
    # Hidden galleries still count as evidence, so that hiding one changes no other book.
    await find_spam(index, settings, overrides)
    await digest_contents(index)
    preferred = await apply_overrides(index, overrides)

    def candidate(name: str, locator: str, header: bytes, incumbent: int) -> Candidate:
        wish = preferred.get(locator, (0, 0))
        return Candidate(
            name, load_header(header), bool(incumbent), is_resample(locator, settings), wish
        )

    await _pick_best(index, candidate, "content", among="content IS NOT NULL")
    await index.run(
        """UPDATE plan SET duplicate_of = best.name FROM best
        WHERE best.value = plan.content AND best.name != plan.name"""
    )
    await _pick_best(index, candidate, "gid", among="duplicate_of IS NULL")
    await index.run(
        """UPDATE plan SET selected = duplicate_of IS NULL AND NOT EXISTS (
            SELECT 1 FROM best WHERE best.value = +plan.gid AND best.name != plan.name
        )"""
    )


async def _pick_best(
    index: Database, describe: Callable[..., Candidate], column: str, *, among: str
) -> None:
    """Fill `best` with the winner's name for each value of `column` that is contested."""
    await index.run_script(
        "DROP TABLE IF EXISTS temp.best; CREATE TEMP TABLE best (value PRIMARY KEY, name TEXT)"
    )
    contested, best = None, None
    async for rows in index.stream(
        f"""SELECT {column}, name, plan.locator, header, EXISTS (
            SELECT 1 FROM published
            WHERE key = plan.key AND selected AND published.{column} = plan.{column}
        )
        FROM plan JOIN readings ON id = reading WHERE {among} AND {column} IN (
            SELECT {column} FROM plan WHERE {among} GROUP BY {column} HAVING count(*) > 1
        ) ORDER BY {column}""",
        size=256,
    ):
        leaders = {}
        for value, *row in rows:
            candidate = describe(*row)
            if best is None or value != contested or candidate.precedence > best.precedence:
                contested, best = value, candidate
                leaders[value] = candidate.name
        await index.run_many("INSERT OR REPLACE INTO best VALUES (?, ?)", list(leaders.items()))
