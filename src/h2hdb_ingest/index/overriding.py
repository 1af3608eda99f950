"""Finding the galleries in a plan that the user's overrides mean."""

from h2hdb_ingest.index.database import HIDDEN, IS_PAGE, PAGES_BY_HASH
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

_NOTE = "INSERT OR IGNORE INTO overridden_v1"


async def apply_overrides(index: Database, overrides: Overrides) -> dict[str, tuple[int, int]]:
    """Take the hidden galleries out of the plan, whose contents are known by now.

    Returns the preferred ones by locator, as `Candidate.preferred` has them.
    """
    async with index.transaction():
        await index.run("DELETE FROM overridden_v1")
        await _hide(index, overrides)
        for verb in ("keep-page", "drop-page"):
            await index.run_many(
                f"""{_NOTE} SELECT locator, gid, ?, ? FROM {PAGES_BY_HASH} JOIN plan USING (reading)
                WHERE sha256 = ? AND {IS_PAGE}""",
                [(verb, id_, bytes.fromhex(page)) for page, id_ in overrides.pages(verb).items()],
            )
        return await _prefer(index, overrides)


async def _hide(index: Database, overrides: Overrides) -> None:
    if not (hiding := overrides.galleries("hide")):
        return
    await index.run(
        "CREATE TEMP TABLE hidden_contents (content TEXT PRIMARY KEY, override INTEGER)"
    )
    for entry in hiding:
        await index.run(
            f"""INSERT OR IGNORE INTO hidden_contents SELECT value, ? FROM {LISTED}
            UNION ALL SELECT content, ? FROM plan WHERE gid = ? AND content NOT NULL""",
            *(entry.id, listed(entry.contents), entry.id, entry.gid),
        )
        for table in ("plan", "folders"):  # One that is held back is only in the second.
            query = f"{_NOTE} SELECT locator, gid, 'hide', ? FROM {table} WHERE gid = ?"
            await index.run(query, entry.id, entry.gid)
    await index.run(
        f"""{_NOTE} SELECT plan.locator, gid, 'hide', override
        FROM plan CROSS JOIN readings ON id = reading
        JOIN hidden_contents AS hidden ON hidden.content IN (plan.content, raw_content)"""
    )
    await index.run("DROP TABLE hidden_contents")
    await index.run(f"DELETE FROM plan WHERE locator IN {HIDDEN}")


async def _prefer(index: Database, overrides: Overrides) -> dict[str, tuple[int, int]]:
    preferred = {}
    for entry in overrides.galleries("prefer"):
        rows = await index.run(
            """SELECT plan.locator, gid, raw_content FROM plan JOIN readings ON id = reading
            WHERE gid = ?""",
            entry.gid,
        )
        likeness = {row[0]: entry.likeness(*row) for row in rows}
        for locator, degree in likeness.items():
            if degree == max(likeness.values()) > 0:
                preferred[locator] = entry.id, degree
                await index.run(f"{_NOTE} VALUES (?, ?, 'prefer', ?)", locator, entry.gid, entry.id)
    return preferred
