"""EhViewer's .ehviewer, written when a download starts. It has no title, tags or dates."""

import re

from h2hdb_ingest.scan.metadata.common import Clues, Metadata, fault, number_of, text_of

NAME = ".ehviewer"
_GID_AT, _TOKEN_AT, _PAGE_COUNT_AT = 1, 2, 6


def read(data: bytes, clues: Clues) -> Metadata:
    values = text_of(data, NAME).split(maxsplit=_PAGE_COUNT_AT + 2)
    if values[0].upper().startswith("VERSION"):
        del values[0]
    if len(values) <= _PAGE_COUNT_AT:
        raise fault(NAME, None, "the file ends before its page count")
    gid, token = number_of(values[_GID_AT]), values[_TOKEN_AT]
    if gid is None or not re.fullmatch("[0-9a-f]{10}", token):
        raise fault(NAME, None, "its gid and token are not where they belong")
    title, url = clues.name.removeprefix(f"{gid}-"), f"https://e-hentai.org/g/{gid}/{token}/"
    return Metadata(clues.header(gid, title=title, url=url), number_of(values[_PAGE_COUNT_AT]))
