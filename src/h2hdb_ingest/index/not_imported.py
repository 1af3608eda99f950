"""Folders of images and archives that are no galleries, or not yet, each with its reason."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.policy.formats import is_archive
from h2hdb_ingest.policy.names import as_text, gid_hint
from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

NOT_IMPORTED = "not_imported_v1"


class Verdict(NamedTuple):
    """With a stamp, it stands until that changes."""

    locator: str
    reason: GalleryError
    stamp: str | None = None
    gid: int | None = None


@dataclass(frozen=True)
class NotImported:
    """Within one scan, whose `passed_over` table lists those that it met."""

    _database: Database

    async def note(self, verdicts: Iterable[Verdict]) -> None:
        rows = [
            # A folder's name is no hint: it is mostly a download that is still running.
            (
                as_text(place),
                gid or (gid_hint(place) if is_archive(place) else None),
                stamp,
                why.cause,
                why.remedy,
            )
            for place, why, stamp, gid in verdicts
        ]
        if rows:
            await self._database.run_many(
                f"""INSERT INTO {NOT_IMPORTED} VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
                SET (gid, stamp, cause, remedy) = (?2, ?3, ?4, ?5)
                WHERE (gid, stamp, cause, remedy) IS NOT (?2, ?3, ?4, ?5)""",
                rows,
            )
            await self.keep(row[0] for row in rows)

    async def stamps(self, locators: Iterable[str]) -> dict[str, str]:
        query = f"SELECT locator, stamp FROM {NOT_IMPORTED} WHERE locator IN {LISTED}"
        return await self._database.mapping(query, listed(map(as_text, locators)))

    async def keep(self, locators: Iterable[Any]) -> None:
        query = f"INSERT OR IGNORE INTO passed_over SELECT * FROM {LISTED}"
        await self._database.run(query, listed(locators))

    async def reasons(self, locators: Iterable[str]) -> dict[str, GalleryError]:
        rows = await self._database.run(
            f"""SELECT locator, cause, remedy FROM {NOT_IMPORTED}
            WHERE locator IN {LISTED} AND locator IN passed_over""",
            listed(locators),
        )
        return {locator: GalleryError(cause, remedy) for locator, cause, remedy in rows}

    async def forget_the_rest(self) -> int:
        """Returns how many remain."""
        await self._database.run(f"DELETE FROM {NOT_IMPORTED} WHERE locator NOT IN passed_over")
        return int(await self._database.value("SELECT count(*) FROM passed_over"))
