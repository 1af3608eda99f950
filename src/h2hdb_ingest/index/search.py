"""Searching the galleries by gid, path, titles, series and tags, as the user has edited them."""

from typing import Literal, NamedTuple

from h2hdb_ingest.index.galleries import GALLERIES, PROBLEM, SOURCE, State
from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.index.sources import IS_LOCAL, load_header
from h2hdb_ingest.model import Header
from h2hdb_ingest.policy.edits import Edits, tag_key
from h2hdb_ingest.policy.overrides import Edit
from h2hdb_ingest.policy.search import Query, fold_for_search, folded_lines, series_key
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

type Filter = State | Literal["local"]

_GID = "coalesce(accepted.gid, galleries.gid)"
_TEXTS = f"LEFT JOIN search_texts ON search_texts.source = {SOURCE}"
_HEADER = f"(SELECT header FROM sources WHERE id = {SOURCE})"
# Such a record remains only until the catalog has caught up with Komga's folder.
_HAS_LEFT = "is_gone AND state IS NULL AND problem IS NULL"
_FILTERED = f"""FROM found
WHERE ?1 IS NULL OR ?1 IN (state, problem) OR ?1 = 'local' AND {IS_LOCAL("found")}"""


class Matches(NamedTuple):
    locators: Listing[str]
    # How many more would match without the filter.
    filtered_out: int


async def search_galleries(
    database: Database, edits: Edits, text: str, only: Filter | None, window: Window
) -> Matches:
    """List the matches: those whose gid was asked for, and then the highest gid first."""
    query = Query(text)
    await database.define("matches", 5, _Matcher(query, edits).matches)
    edited = {gid for edit in edits.entries if isinstance(edit, Edit) for gid in edit.gids}
    header = f"iif({_GID} IN ({','.join(map(str, edited))}), {_HEADER}, NULL)"
    matching = f"AND matches({_GID}, locator, titles, tags, {header})" if text else ""
    await database.make_temporary(
        "DROP TABLE IF EXISTS temp.found",
        f"""CREATE TEMP TABLE found AS
        SELECT locator, {_GID} AS gid, {SOURCE} AS source, state, {PROBLEM} AS problem
        FROM {GALLERIES} {_TEXTS if text else ""} WHERE NOT ({_HAS_LEFT}) {matching}""",
    )
    locators = await database.column(
        f"""SELECT locator {_FILTERED}
        ORDER BY coalesce(gid IN {LISTED}, false) DESC, gid DESC, locator LIMIT ? OFFSET ?""",
        only,
        listed(query.gids),
        *window,
    )
    total = await database.value(f"SELECT count(*) {_FILTERED}", only)
    unfiltered = await database.value("SELECT count(*) FROM found")
    return Matches(Listing(total, locators), unfiltered - total)


async def series_candidates(database: Database, edits: Edits, folder: str) -> dict[str, Header]:
    """Return the headers, by locator, of all galleries that may be in this series."""
    key = series_key(folder)
    edited = [
        gid
        for edit in edits.entries
        if isinstance(edit, Edit)
        and (edit.title or (edit.series is not None and series_key(edit.series) in (key, "")))
        for gid in edit.gids
    ]
    rows = await database.run(
        f"""SELECT locator, {_HEADER} FROM {GALLERIES} WHERE {SOURCE} IN (
            SELECT source FROM search_texts WHERE series_key = ?
        ) OR {SOURCE} NOT NULL AND {_GID} IN {LISTED}""",
        key,
        listed(edited),
    )
    return {locator: load_header(header) for locator, header in rows}


class _Matcher:
    """Lays the edits over the stored texts. A gallery is still found by its former title."""

    def __init__(self, query: Query, edits: Edits) -> None:
        self._query, self._edits = query, edits
        self._renamed = {
            fold_for_search(old): fold_for_search(tag_key(new))
            for old, new in edits.renamed_tags().items()
        }

    def matches(
        self, gid: int | None, locator: str, titles: str | None, tags: str, edited: bytes | None
    ) -> bool:
        if titles is None:  # It has not been read.
            titles, tags = fold_for_search(locator), ""
        elif edited:
            header, elements = self._edits.apply(load_header(edited))
            titles += "\n" + folded_lines([header.title, elements.get("Series", "")])
            tags = folded_lines(map(":".join, header.tags))
        elif self._renamed:
            tags = "\n".join([self._renamed.get(tag, tag) for tag in tags.split("\n")])
        return self._query.matches(gid, titles, tags)
