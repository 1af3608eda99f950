"""Reading the gallery records, for commands and the web page. Nothing here decides anything."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple, get_args

from h2hdb_ingest.index.database import IS_PAGE
from h2hdb_ingest.index.listing import Listing, Window, select
from h2hdb_ingest.index.sources import load_header
from h2hdb_ingest.model import Header
from h2hdb_ingest.policy.overrides import GalleryOverride, Override, PageOverride
from h2hdb_ingest.policy.pages import NO_PAGES
from h2hdb_ingest.runtime.sqlite import LISTED, Database, Row, listed

type State = Literal["published", "duplicate", "superseded", "hidden", "held back", "not imported"]
STATES: tuple[State, ...] = get_args(State.__value__)

GALLERIES = "galleries LEFT JOIN accepted USING (locator)"
# A published gallery that can no longer be imported counts as published until it is removed.
PROBLEM = "iif(problem = 'not imported' AND state NOT NULL, NULL, problem)"
# The gid of what is at a locator now. A gid guessed from a name is never acted on.
_CURRENT_GID = """iif(galleries.source NOT NULL, galleries.gid, coalesce(
    accepted.gid, iif(problem = 'not imported', NULL, nullif(galleries.gid, guessed_gid(locator)))
))"""
SOURCE = "coalesce(accepted.source, galleries.source)"
_RETRY_AT = "iif(failed_stamp = stamp AND failures > 1, retry_at, NULL)"
_IN_CATALOG = "(SELECT {} FROM published WHERE published.locator = galleries.locator)".format
_IS_AHEAD = f"""(accepted.source, selected, artifact, friendly_name)
IS NOT {_IN_CATALOG("source, selected, artifact, friendly_name")}"""
_RECORDS = f"""
SELECT locator, coalesce(accepted.gid, {_CURRENT_GID}, {_IN_CATALOG("gid")}) AS gid, state, is_gone,
    {_IS_AHEAD} AS is_ahead, {PROBLEM} AS problem, cause,
    remedy, {_RETRY_AT} AS retry_at, winner, shared, rule, overrides, name, artifact,
    coalesce((SELECT name FROM accepted WHERE locator = winner), winner) AS winner_name,
    {SOURCE} AS source,
    (SELECT header FROM sources WHERE id = {SOURCE}) AS header,
    (SELECT bytes FROM sources WHERE id = {SOURCE}) AS bytes
FROM {GALLERIES} WHERE locator IN (SELECT value FROM json_each(?))
"""
_WITH_RIVALS = f"""WITH named AS MATERIALIZED (
    SELECT locator, winner FROM galleries WHERE gid IN {LISTED}
    OR EXISTS (SELECT 1 FROM json_each(overrides) WHERE value ->> 0 IN {LISTED})
), winners AS (SELECT coalesce(winner, locator) FROM named)
SELECT locator FROM named
UNION SELECT locator FROM galleries WHERE locator IN winners OR winner IN winners"""
_WITH_PAGES = f"""SELECT locator FROM {GALLERIES} WHERE {SOURCE} IN (
    SELECT source FROM files WHERE sha256 IN ({{}}) AND {IS_PAGE}
)"""
_LATER = """SELECT 1 FROM published AS other
CROSS JOIN sources AS theirs ON theirs.id = other.source
WHERE other.gid = published.gid AND other.key != published.key
AND CAST(theirs.header AS TEXT) ->> 'downloaded' > CAST(sources.header AS TEXT) ->> 'downloaded'"""
# The core's deletion view, derived from what we have told the core.
# With no locator, the range is from the least text to a blob, which sorts after any text.
_DELETION_VIEW = f"""
SELECT * FROM (
    SELECT published.locator, CASE
        WHEN gid IN {LISTED} THEN iif(selected, 'its deletion is requested', NULL)
        WHEN selected AND repeats_pages THEN 'it repeats its pages'
        WHEN NOT EXISTS ({_LATER}) THEN NULL
        WHEN resample_of(published.locator) IS NULL
            AND NOT EXISTS ({_LATER} AND resample_of(other.locator) IS NULL)
            THEN 'a resample with its gid was downloaded later, and would be kept instead'
        WHEN selected THEN 'another folder with its gid was downloaded later'
    END AS reason
    FROM published CROSS JOIN sources ON id = source
    WHERE published.locator BETWEEN coalesce(?2, '') AND coalesce(?2, X'')
) WHERE reason NOT NULL ORDER BY locator
"""


@dataclass(frozen=True, slots=True)
class Problem:
    """Why a gallery is held back or not imported."""

    locator: str
    cause: str
    remedy: str
    # Set if its book keeps failing. Otherwise it is tried again when it changes, or sooner.
    retry_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class GalleryWarning:
    locator: str
    warning: str


@dataclass(frozen=True, slots=True)
class DuplicateReason:
    """The gallery that a duplicate lost to, what the two share, and the rule that decided.

    They share their "pages" or their "gid", or the loser is a "part" of the winner.
    """

    winner: str
    winner_locator: str
    shared: str
    rule: str


@dataclass(frozen=True, slots=True)
class AppliedOverride:
    locator: str
    verb: str
    override: int


@dataclass(frozen=True, slots=True)
class GalleryRecord:
    """What the passes have recorded about one gallery."""

    locator: str
    gid: int | None
    # None until a plan with it has been published.
    state: State | None
    is_gone: bool
    # True if Komga's folder shows a change to it that the catalog lacks.
    is_ahead: bool
    held_back: Problem | None
    not_imported: Problem | None
    lost_to: DuplicateReason | None
    overrides: list[AppliedOverride]
    # Its name in the catalog, and its book's name in the store.
    name: str | None
    artifact: str | None
    # From the published source, or else from the latest one.
    source: int | None
    header: Header | None
    bytes: int | None

    @property
    def states(self) -> list[State]:
        """A held-back gallery has two states if it also stays published."""
        states: list[State] = [self.state] if self.state else []
        if self.held_back or self.not_imported:
            states.append("held back" if self.held_back else "not imported")
        return states


class Identity(NamedTuple):
    """What an override recognises a gallery by: its gid and its content digests."""

    gid: int
    contents: tuple[str, ...]


@dataclass(frozen=True)
class Galleries:
    _database: Database

    async def records(self, *locators: str) -> list[GalleryRecord]:
        """Return the records of the known galleries among these, in the same order."""
        rows = {row["locator"]: row for row in await self._database.run(_RECORDS, listed(locators))}
        return [_record(rows[locator]) for locator in locators if locator in rows]

    async def counts(self) -> dict[State, int]:
        counts = dict.fromkeys(STATES, 0)
        query = f"SELECT state, {PROBLEM}, count(*) FROM galleries GROUP BY 1, 2"
        for *states, count in await self._database.run(query):
            for state in filter(None, states):
                counts[state] += count
        return counts

    async def find(self, text: str, limit: int) -> list[str]:
        """Return the locators with this gid or, if there are none, with this text in their name."""
        query = f"""SELECT locator FROM {GALLERIES}
        WHERE CAST(coalesce(accepted.gid, iif(is_gone, {_IN_CATALOG("gid")}, NULL)) AS TEXT) = ?1
            OR CAST(galleries.gid AS TEXT) = ?1 AND (?2 OR problem IS NOT 'not imported')
            OR ?2 AND (instr(casefold(locator), casefold(?1)) OR name = ?1)
        ORDER BY selected DESC, problem IS 'not imported', locator LIMIT {limit}"""
        column = self._database.column
        return await column(query, text, False) or await column(query, text, True)

    async def of_gids(self, gids: Iterable[int]) -> list[GalleryRecord]:
        """Return one record for each known gid, in the same order. A winner's is preferred."""
        query = f"""SELECT locator FROM (
            SELECT locator, gid FROM galleries WHERE gid IN {LISTED}
        ) LEFT JOIN accepted USING (locator) ORDER BY selected, locator DESC"""
        records = await self.records(*await self._database.column(query, listed(gids := [*gids])))
        by_gid = {record.gid: record for record in records if record.header}
        return [by_gid[gid] for gid in dict.fromkeys(gids) if gid in by_gid]

    async def duplicates(self, window: Window) -> Listing[GalleryRecord]:
        """List the duplicates by winner. A group keeps its position when its winner changes."""
        query = """SELECT locator, min(min(locator, winner)) OVER (PARTITION BY winner) AS first
        FROM galleries WHERE state = 'duplicate'"""
        locators = await select(
            self._database, lambda loser, _: loser, query, window=window, order="first, locator"
        )
        return Listing(locators.total, await self.records(*locators.items))

    async def file_names(self) -> dict[str, str | None]:
        """Return the name of each winner's book, by locator."""
        query = "SELECT locator, friendly_name FROM accepted WHERE selected"
        return await self._database.mapping(query)

    async def duplicate_bytes(self) -> int:
        """Return the size of the sources that have the same pages as another gallery."""
        query = """SELECT total(bytes) FROM galleries CROSS JOIN sources ON id = source
        WHERE shared = 'pages'"""
        return int(await self._database.value(query))

    async def problems(
        self, kind: Literal["held back", "not imported"], window: Window, cause: str | None = None
    ) -> Listing[Problem]:
        query = f"""SELECT locator, cause, remedy, {_RETRY_AT} FROM galleries
        WHERE {PROBLEM} = ? AND coalesce(cause = ?, true)"""
        return await select(self._database, _problem, query, kind, cause, window=window)

    async def commonest_reason(self) -> str | None:
        """Return the cause and remedy that hold back the most galleries, as far as is known."""
        reason: str | None = await self._database.value(
            """SELECT cause || '. ' || remedy FROM galleries
            WHERE problem = 'held back' AND (+locator IN present OR locator NOT IN affected)
            GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1"""
        )
        return reason

    async def warnings(self, window: Window, locator: str | None = None) -> Listing[GalleryWarning]:
        """List the warnings about published sources and books. Books with no pages come first."""
        values = [] if locator is None else [locator]
        # For all galleries, it is quicker to start from the few rows that have warnings.
        join, wanted = ("JOIN", "accepted.locator = ?1") if values else ("CROSS JOIN", "true")
        query = f"""SELECT accepted.locator, value
        FROM sources {join} accepted ON source = sources.id, json_each(warnings)
        WHERE warnings != '[]' AND {wanted}
        UNION ALL SELECT locator, value
        FROM books {join} accepted USING (gid, artifact), json_each(warnings)
        WHERE warnings != '[]' AND {wanted}"""
        order = f"value != '{NO_PAGES}', locator"
        return await select(
            self._database, GalleryWarning, query, *values, window=window, order=order
        )

    async def applied_overrides(self) -> list[AppliedOverride]:
        rows = await self._database.run(
            """SELECT locator, value ->> 1, value ->> 0 FROM galleries, json_each(overrides)
            WHERE overrides NOT NULL ORDER BY 3, locator"""
        )
        return [AppliedOverride(*row) for row in rows]

    async def on_deletion_view(
        self, deletion_requests: Iterable[int], locator: str | None = None
    ) -> dict[str, str]:
        """Return the winners and last originals on the core's deletion view, with the reasons."""
        return await self._database.mapping(_DELETION_VIEW, listed(deletion_requests), locator)

    async def identity_of(self, locator: str) -> Identity | None:
        """Identify the gallery that is at this locator now, which may not be the published one."""
        for gid, *contents in await self._database.run(
            f"""SELECT {_CURRENT_GID}, iif(accepted.gid = {_CURRENT_GID}, content, NULL), (
                SELECT raw_content FROM sources
                WHERE id = coalesce(galleries.source, accepted.source)
            ) FROM {GALLERIES} WHERE locator = ?""",
            locator,
        ):
            return Identity(gid, tuple(sorted(set(filter(None, contents))))) if gid else None
        return None

    async def first_inside(self, folder: str) -> str | None:
        """Return the locator of any gallery, archive or folder of images below this one."""
        inner: str | None = await self._database.value(
            """SELECT locator FROM galleries
            WHERE locator > ?1 || '/' AND locator < ?1 || '0' AND NOT is_gone LIMIT 1""",
            folder,
        )
        return inner

    async def locators_of(self, gid: int) -> list[str]:
        """Return where the last scan found this gid or, if nowhere, where it is published from."""
        rows = await self._database.run(
            f"""SELECT locator, is_gone FROM {GALLERIES} WHERE {_CURRENT_GID} = ?1 AND locator IN (
                SELECT locator FROM galleries WHERE gid = ?1
                UNION SELECT locator FROM accepted WHERE gid = ?1
            ) ORDER BY locator""",
            gid,
        )
        return [locator for locator, is_gone in rows if not is_gone] or [row[0] for row in rows]


def _problem(locator: str, cause: str, remedy: str, retry_at: float | None) -> Problem:
    return Problem(
        locator, cause, remedy, datetime.fromtimestamp(retry_at, UTC) if retry_at else None
    )


def _record(row: Row) -> GalleryRecord:
    locator = row["locator"]
    problem = _problem(locator, row["cause"], row["remedy"], row["retry_at"])
    return GalleryRecord(
        locator=locator,
        gid=row["gid"],
        state=row["state"],
        is_gone=bool(row["is_gone"]),
        is_ahead=bool(row["is_ahead"]),
        held_back=problem if row["problem"] == "held back" else None,
        not_imported=problem if row["problem"] == "not imported" else None,
        lost_to=row["rule"]
        and DuplicateReason(row["winner_name"], row["winner"], row["shared"], row["rule"]),
        overrides=[
            AppliedOverride(locator, verb, number)
            for number, verb in sorted(json.loads(row["overrides"] or "[]"))
        ],
        name=row["name"],
        artifact=row["artifact"],
        source=row["source"],
        header=row["header"] and load_header(row["header"]),
        bytes=row["bytes"],
    )


async def overridden_locators(database: Database, entries: Collection[Override]) -> set[str]:
    """Return the galleries that have the pages, or are hidden or preferred, and their rivals."""
    found = set[str]()
    if galleries := [entry for entry in entries if isinstance(entry, GalleryOverride)]:
        gids, ids = [entry.gid for entry in galleries], [entry.id for entry in galleries]
        found.update(await database.column(_WITH_RIVALS, listed(gids), listed(ids)))
    if pages := [bytes.fromhex(e.sha256) for e in entries if isinstance(e, PageOverride)]:
        query = _WITH_PAGES.format(", ".join("?" * len(pages)))
        found.update(await database.column(query, *pages))
    return found


async def locators_with_page(database: Database, sha256: str, window: Window) -> Listing[str]:
    query = _WITH_PAGES.format("?")
    return await select(database, str, query, bytes.fromhex(sha256), window=window)
