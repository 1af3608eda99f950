"""Every gallery that the index knows, to be browsed and searched."""

import json
import re
from dataclasses import dataclass
from functools import partial
from typing import Literal

from h2hdb_ingest.index.database import HIDDEN
from h2hdb_ingest.index.listing import Listing, Window, select
from h2hdb_ingest.index.not_imported import NOT_IMPORTED
from h2hdb_ingest.index.readings import load_header
from h2hdb_ingest.model import Header
from h2hdb_ingest.runtime.sqlite import Database

type State = Literal["published", "duplicate", "hidden", "held back", "not imported"]

_UNPUBLISHED = "locator NOT IN (SELECT locator FROM published)"
_FOLDERS = "SELECT locator, gid, reading FROM folders"
_OTHERS = f"SELECT locator, gid, NULL AS reading FROM {NOT_IMPORTED}"
_PUBLISHED = "SELECT locator, gid, reading FROM published"
# A gallery can be in two, as one that is held back stays published.
_IN_STATE: dict[State, str] = {
    "published": f"{_PUBLISHED} WHERE selected",
    "duplicate": f"{_PUBLISHED} WHERE NOT selected",
    "hidden": f"{_FOLDERS} WHERE locator IN {HIDDEN}",
    "held back": f"{_FOLDERS} WHERE cause NOT NULL",
    "not imported": f"{_OTHERS} WHERE {_UNPUBLISHED}",
}
_ALL = f"""{_PUBLISHED} UNION ALL {_FOLDERS} WHERE {_UNPUBLISHED} UNION ALL
{_IN_STATE["not imported"]} AND locator NOT IN (SELECT locator FROM folders)"""


@dataclass(frozen=True, slots=True)
class Card:
    """With no state, it has been seen and waits to be published."""

    locator: str
    gid: int | None
    states: list[State]
    reading: int | None
    header: Header | None
    bytes: int | None
    # The numbers of those that the last pass applied to it.
    overrides: list[int]


@dataclass(frozen=True)
class Directory:
    _database: Database

    async def counts(self) -> dict[State, int]:
        return {
            state: await self._database.value(f"SELECT count(*) FROM ({query})")
            for state, query in _IN_STATE.items()
        }

    async def search(self, text: str, state: State | None, window: Window) -> Listing[str]:
        """The locators, newest gid first. Each word is a gid, or in the path, title or tags.

        What stands in quotes is one whole tag.
        """
        await self._database.define("answers", 3, partial(_answers, _sought(text)))
        # The headers are read in the order in which they are stored, which is twice as quick.
        condition = """iif(reading IS NULL, answers(gid, locator, ''), reading IN (
            SELECT id FROM readings WHERE answers(NULL, locator, CAST(header AS TEXT))
        ))"""
        return await select(
            self._database,
            lambda locator, _: str(locator),
            f"""SELECT locator, gid FROM ({_IN_STATE[state] if state else _ALL})
            WHERE {condition if text else "true"}""",
            window=window,
            order="gid DESC, locator",
        )

    async def cards(self, *locators: str) -> list[Card]:
        """Of those that are known, in the same order."""
        is_in = (
            f"EXISTS (SELECT 1 FROM ({query}) WHERE locator = found.locator)"
            for query in _IN_STATE.values()
        )
        cards, marks = {}, ",".join("?" * len(locators))
        for locator, gid, reading, header, size, applied, *flags in await self._database.run(
            f"""WITH found AS MATERIALIZED (SELECT * FROM ({_ALL}) WHERE locator IN ({marks}))
            SELECT found.locator, gid, reading, header, bytes, (
                SELECT json_group_array(override) FROM overridden_v1 WHERE locator = found.locator
            ), {", ".join(is_in)}
            FROM found LEFT JOIN readings ON id = reading""",
            *locators,
        ):
            states = [state for state, flag in zip(_IN_STATE, flags, strict=True) if flag]
            cards[locator] = Card(
                locator,
                gid,
                states,
                reading,
                header and load_header(header),
                size,
                json.loads(applied),
            )
        return [cards[locator] for locator in locators if locator in cards]


def _sought(text: str) -> list[tuple[str, str]]:
    """Each word, and its spelling in a header's JSON."""
    sought = []
    for tag, word in re.findall(r'"(.+?)"(?=\s|$)|(\S+)', text.casefold()):
        spelled = json.dumps(tag or word, ensure_ascii=False)
        sought.append((f'"{tag}"', f"[{spelled}]") if tag else (word, spelled[1:-1]))
    return sought


def _answers(sought: list[tuple[str, str]], gid: int | None, locator: str, header: str) -> bool:
    """A header has a gid of its own."""
    # Cut out of the JSON as it stands, since parsing every header takes three times as long.
    start, _, rest = header.partition('","comment":"')
    tags = rest[rest.find('"tags":[') + 8 : rest.rfind('],"category":')].replace('","', ":")
    own_gid, _, title = start.removeprefix('{"gid":').partition(',"title":"')
    known, path = f"{title} {tags}".casefold(), locator.casefold()
    for word, spelled in sought:
        if not (spelled in known or word in path or word == (own_gid or str(gid or ""))):
            return False
    return True
