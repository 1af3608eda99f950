"""Galleries that must wait longer each time: those that keep changing, or keep failing."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from h2hdb_ingest.runtime.sqlite import LISTED, Database, listed

# The first failure is tried again on the next pass, since it may have been chance.
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 900, 7 * 86_400
_SETTLING_GROWTH, _LONGEST_SETTLING_SECONDS = 4, 900
# A gallery that has been left alone for this long starts afresh.
_CALM_SECONDS = 2 * _LONGEST_SETTLING_SECONDS


@dataclass(frozen=True)
class Delays:
    _database: Database

    async def note_failures(self, wanted_free: Mapping[str, int | None]) -> None:
        """By locator, with the free space in the store that would end the wait at once."""
        await self._database.run_many(
            f"""INSERT OR REPLACE INTO setbacks_v1
            SELECT locator, folders.stamp, coalesce(failures, 0) + 1, ?3 + coalesce(
                min({_FIRST_BACKOFF_SECONDS} << min(failures - 1, 20), {_LONGEST_BACKOFF_SECONDS}),
                0
            ), ?2 FROM folders LEFT JOIN setbacks_v1 USING (locator, stamp) WHERE locator = ?1""",
            [(*failure, time.time()) for failure in wanted_free.items()],
        )

    async def lift_due(self, free: int) -> None:
        """Have the failed galleries read again whose time has come."""
        await self._database.run(
            """UPDATE folders SET stamp = NULL WHERE cause NOT NULL AND (locator, stamp) IN (
                SELECT locator, stamp FROM setbacks_v1 WHERE retry_at <= ? OR retry_with_free <= ?
            )""",
            time.time(),
            free,
        )

    async def settling_seconds(self, stamps: Mapping[str, str], usual: float) -> dict[str, float]:
        """How long each of these folders must have been still."""
        rows = await self._database.run(
            f"""SELECT locator, stamp, changes FROM restless_v1
            WHERE locator IN {LISTED} AND forget_at > ?""",
            listed(stamps),
            time.time(),
        )
        longest = max(usual, _LONGEST_SETTLING_SECONDS)
        return dict.fromkeys(stamps, usual) | {
            locator: min(usual * _SETTLING_GROWTH ** min(changes, 20), longest)
            for locator, stamp, changes in rows
            if stamp != stamps[locator]
        }

    async def note_changes(self, taken: Mapping[str, str], waiting: Iterable[str]) -> None:
        now = time.time()
        await self._database.run_many(
            """INSERT INTO restless_v1 VALUES (?, ?, 1, ?) ON CONFLICT DO UPDATE SET
            changes = iif(forget_at > ?, changes + (stamp != excluded.stamp), 1),
            stamp = excluded.stamp, forget_at = excluded.forget_at""",
            [(locator, stamp, now + _CALM_SECONDS, now) for locator, stamp in taken.items()],
        )
        await self._database.run(
            f"UPDATE restless_v1 SET forget_at = ? WHERE forget_at > ? AND locator IN {LISTED}",
            now + _CALM_SECONDS,
            now,
            listed(waiting),
        )

    async def forget_the_past(self) -> None:
        await self._database.run("DELETE FROM restless_v1 WHERE forget_at <= ?", time.time())
        await self._database.run(
            """DELETE FROM setbacks_v1
            WHERE locator NOT IN (SELECT locator FROM folders WHERE reading IS NULL)"""
        )
