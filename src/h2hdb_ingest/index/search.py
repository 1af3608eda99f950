"""Searching the galleries by gid, path, title and tags."""

import json
import re
from functools import partial

from h2hdb_ingest.index.galleries import GALLERIES, PROBLEM, SOURCE, State
from h2hdb_ingest.index.listing import Listing, Window, select
from h2hdb_ingest.runtime.sqlite import Database


async def search_galleries(
    database: Database, text: str, state: State | None, window: Window
) -> Listing[str]:
    """List locators, highest gid first. Each word must be a gid, or in a path, title or tag.

    Text in quotes matches one whole tag.
    """
    await database.define("matches", 3, partial(_matches, _search_terms(text)))
    # The headers are read in the order in which they are stored, which is twice as quick.
    matches = f"""iif({SOURCE} IS NULL, matches(galleries.gid, locator, ''), {SOURCE} IN (
        SELECT id FROM sources WHERE matches(NULL, locator, CAST(header AS TEXT))
    ))"""
    return await select(
        database,
        lambda locator, _: str(locator),
        f"""SELECT locator, coalesce(accepted.gid, galleries.gid) AS gid FROM {GALLERIES}
        WHERE (?1 IS NULL OR ?1 IN (state, {PROBLEM})) AND {matches if text else "true"}""",
        state,
        window=window,
        order="gid DESC, locator",
    )


def _search_terms(text: str) -> list[tuple[str, str]]:
    """Return each word of a search, paired with its spelling in a header's JSON."""
    terms = []
    for tag, word in re.findall(r'"(.+?)"(?=\s|$)|(\S+)', text.casefold()):
        spelled = json.dumps(tag or word, ensure_ascii=False)
        terms.append((f'"{tag}"', f"[{spelled}]") if tag else (word, spelled[1:-1]))
    return terms


def _matches(terms: list[tuple[str, str]], gid: int | None, locator: str, header: str) -> bool:
    # The fields are cut out of the JSON text, since parsing every header takes three times as long.
    start, _, rest = header.partition('","comment":"')
    tags = rest[rest.find('"tags":[') + 8 : rest.rfind('],"category":')].replace('","', ":")
    header_gid, _, title = start.removeprefix('{"gid":').partition(',"title":"')
    text, path = f"{title} {tags}".casefold(), locator.casefold()
    for word, spelled in terms:
        if not (spelled in text or word in path or word == (header_gid or str(gid or ""))):
            return False
    return True
