"""Searching the galleries by gid, path, title, tags and edited series."""

import json
import re

from h2hdb_ingest.index.galleries import GALLERIES, PROBLEM, SOURCE, State
from h2hdb_ingest.index.listing import Listing, Window, select
from h2hdb_ingest.index.sources import load_header
from h2hdb_ingest.model import Tag
from h2hdb_ingest.policy.edits import Edits, fold, tag_key
from h2hdb_ingest.runtime.sqlite import Database


def tag_query(tag: Tag) -> str:
    """Return the search that finds the galleries with this tag."""
    return f'"{tag.name}:{tag.value}"'


async def search_galleries(
    database: Database, edits: Edits, text: str, state: State | None, window: Window
) -> Listing[str]:
    """List locators, highest gid first. Each word must be a gid, or in a path, title or tag.

    Text in quotes matches one whole tag.
    """
    await database.define("matches", 3, _Query(text, edits).matches)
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


class _Query:
    """Compares folded texts as a header's JSON spells them, with tags as `["name:value"]`."""

    def __init__(self, text: str, edits: Edits) -> None:
        self._edits = edits
        self._renamed = {
            _spelled(old): _spelled(tag_key(new)) for old, new in edits.renamed_tags().items()
        }
        self._terms = [
            (f'"{tag}"', f'["{_spelled(tag)}"]') if tag else (word, _spelled(word))
            for tag, word in re.findall(r'"(.+?)"(?=\s|$)|(\S+)', fold(text))
        ]

    def matches(self, gid: int | None, locator: str, header: str) -> bool:
        # The fields are cut out of the JSON, since parsing every header takes three times as long.
        start, _, rest = header.partition('","comment":"')
        header_gid, _, title = start.removeprefix('{"gid":').partition(',"title":"')
        if header_gid and self._edits.of_gid(int(header_gid)):
            text = self._edited_text(header)
        else:
            tags = rest[rest.find('"tags":[') + 8 : rest.rfind('],"category":')]
            text = fold(title) + " " + self._with_renames(fold(tags.replace('","', ":")))
        path = fold(locator)
        for word, spelled in self._terms:
            if not (spelled in text or word in path or word == (header_gid or str(gid or ""))):
                return False
        return True

    def _with_renames(self, tags: str) -> str:
        if not self._renamed:
            return tags
        keys = tags[2:-2].split('"],["')
        return '["' + '"],["'.join([self._renamed.get(key, key) for key in keys]) + '"]'

    def _edited_text(self, stored: str) -> str:
        header, elements = self._edits.apply(load_header(stored.encode()))
        texts = [header.title, elements.get("Series", ""), *([":".join(t)] for t in header.tags)]
        return fold(json.dumps(texts, ensure_ascii=False))


def _spelled(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
