"""Reads EhViewer's .ehviewer, written when a download starts. It has no title, tags or dates."""

import re

from h2hdb_ingest.scan.metadata.common import (
    GalleryContext,
    Metadata,
    decode_text,
    parse_error,
    parse_number,
)

NAME = ".ehviewer"
_GID_AT, _TOKEN_AT, _PAGE_COUNT_AT = 1, 2, 6


def read(data: bytes, context: GalleryContext) -> Metadata:
    values = decode_text(data, NAME).split(maxsplit=_PAGE_COUNT_AT + 2)
    if values[0].upper().startswith("VERSION"):
        del values[0]
    if len(values) <= _PAGE_COUNT_AT:
        raise parse_error(NAME, None, "the file ends before its page count")
    gid, token = parse_number(values[_GID_AT]), values[_TOKEN_AT]
    if gid is None or not re.fullmatch("[0-9a-f]{10}", token):
        raise parse_error(NAME, None, "its gid and token are not where they belong")
    title, url = context.name.removeprefix(f"{gid}-"), f"https://e-hentai.org/g/{gid}/{token}/"
    return Metadata(context.header(gid, title=title, url=url), parse_number(values[_PAGE_COUNT_AT]))
