"""What the index can tell a person: trouble, warnings, dropped pages and duplicates."""

import os
from dataclasses import dataclass, replace

from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.index.database import IS_LEFT_OUT, IS_PAGE
from h2hdb_ingest.index.listing import Listing, Window, select
from h2hdb_ingest.index.not_imported import NOT_IMPORTED
from h2hdb_ingest.index.snapshot import IndexedSnapshot
from h2hdb_ingest.model import Gallery
from h2hdb_ingest.policy.dedup import Candidate, deciding_rule, is_resample
from h2hdb_ingest.policy.digests import gallery_key
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.policy.pages import NO_PAGES
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed


@dataclass(frozen=True, slots=True)
class HeldBack:
    locator: str
    cause: str
    remedy: str


@dataclass(frozen=True, slots=True)
class Notice:
    locator: str
    warning: str


@dataclass(frozen=True, slots=True)
class SpamPage:
    """With no artists, it is an override that has dropped it."""

    name: str
    sha256: str
    galleries: int
    artists: int


@dataclass(frozen=True, slots=True)
class Defeat:
    winner: str
    winner_locator: str
    shared: str
    rule: str


@dataclass(frozen=True, slots=True)
class Match:
    """What is known at one locator."""

    trouble: HeldBack | None
    gallery: Gallery | None
    not_imported: HeldBack | None = None


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._published = IndexedSnapshot(database, "published")

    async def search(self, text: str, limit: int) -> list[str]:
        """A number is a gid if any gallery has it, and only otherwise part of a name."""
        query = f"""SELECT locator FROM published FULL JOIN folders USING (locator)
        WHERE ?1 IN (CAST(published.gid AS TEXT), CAST(folders.gid AS TEXT))
            OR ?2 AND (instr(casefold(locator), casefold(?1)) OR name = ?1)
        ORDER BY selected DESC, locator LIMIT {limit}"""
        if by_gid := await self._database.column(query, text, False):
            return by_gid
        others = (await self.not_imported(Window(limit), text)).items
        by_name = await self._database.column(query, text, True)
        return list(dict.fromkeys([*by_name, *(other.locator for other in others)]))

    async def match(self, locator: str) -> Match:
        async def trouble_in(table: str) -> HeldBack | None:
            query = (
                f"SELECT locator, cause, remedy FROM {table} WHERE locator = ? AND cause NOT NULL"
            )
            return next((HeldBack(*row) for row in await self._database.run(query, locator)), None)

        gallery = next(iter(await self._published.find("snapshot.locator = ?", locator)), None)
        other = None if gallery else await trouble_in(NOT_IMPORTED)
        return Match(await trouble_in("folders"), gallery, other)

    async def held_back(self, window: Window) -> Listing[HeldBack]:
        query = "SELECT locator, cause, remedy FROM folders WHERE cause NOT NULL"
        return await select(self._database, HeldBack, query, window=window)

    async def not_imported(self, window: Window, text: str = "") -> Listing[HeldBack]:
        """With `text`, only those that have it in their paths."""
        query = f"""SELECT locator, cause, remedy FROM {NOT_IMPORTED}
        WHERE (instr(casefold(locator), casefold(?1)) OR CAST(gid AS TEXT) = ?1)
        AND locator NOT IN (SELECT locator FROM published)"""
        return await select(self._database, HeldBack, query, text, window=window)

    async def warnings(self, window: Window, locator: str | None = None) -> Listing[Notice]:
        """Books with no pages come first."""
        values = [] if locator is None else [locator]
        # For all galleries, it is quicker to begin at the few rows that have any.
        join, wanted = ("JOIN", "published.locator = ?1") if values else ("CROSS JOIN", "true")
        query = f"""SELECT published.locator, value
        FROM readings {join} published ON reading = readings.id, json_each(warnings)
        WHERE warnings != '[]' AND {wanted}
        UNION ALL SELECT locator, value
        FROM books {join} published USING (gid, artifact), json_each(warnings)
        WHERE warnings != '[]' AND {wanted}"""
        order = f"value != '{NO_PAGES}', locator"
        return await select(self._database, Notice, query, *values, window=window, order=order)

    async def spam_in(self, locator: str, window: Window) -> Listing[SpamPage]:
        def page(name: bytes, sha256: bytes, galleries: int, artists: int, _: bytes) -> SpamPage:
            return SpamPage(as_text(os.fsdecode(name)), sha256.hex(), galleries, artists)

        query = f"""SELECT disk_name, sha256, galleries, artists, position
        FROM published CROSS JOIN files USING (reading) JOIN spam USING (sha256)
        WHERE locator = ? AND {IS_PAGE} AND {IS_LEFT_OUT}"""
        return await select(self._database, page, query, locator, window=window, order="position")

    async def duplicates(self, window: Window) -> Listing[Gallery]:
        query = "SELECT key, locator FROM published WHERE NOT selected"
        keys = await select(self._database, lambda key, _: key, query, window=window)
        losers = await self._published.find(f"key IN {LISTED}", listed(keys.items))
        return Listing(keys.total, sorted(losers, key=lambda loser: loser.entry.locator))

    async def defeat_of(self, loser: Gallery, settings: Deduplication) -> Defeat:
        """To whom a gallery that is not selected has lost, and by which rule."""
        find = self._published.find
        if owner := loser.entry.duplicate_of:
            shared, [winner] = "pages", await find("key = ?", gallery_key(owner))
        else:
            shared, [winner, *_] = "gid", await find("snapshot.gid = ?", loser.header.gid)
        query = "SELECT override FROM overridden_v1 WHERE locator = ? AND verb = 'prefer'"
        if override := await self._database.value(query, winner.entry.locator):
            rule = f"override {override} prefers it"
            return Defeat(winner.entry.name, winner.entry.locator, shared, rule)
        won, lost = (
            Candidate(g.entry.name, g.header, False, is_resample(g.entry.locator, settings))
            for g in (winner, loser)
        )
        # Who came first is not recorded, but nothing else lets the lesser candidate win.
        rule = deciding_rule(replace(won, incumbent=won.precedence < lost.precedence), lost)
        return Defeat(winner.entry.name, winner.entry.locator, shared, rule)
