"""Reads EhViewer's .ehviewer, written when a download starts. It has no title, tags or dates."""

import re

import cbor2

from h2hdb_ingest.scan.metadata.common import (
    GalleryContext,
    Metadata,
    decode_text,
    gallery_url,
    parse_error,
    parse_number,
)

NAME = ".ehviewer"
_GID_AT, _TOKEN_AT, _PAGE_COUNT_AT = 1, 2, 6
# The first byte of a CBOR map. No UTF-8 text starts with one of these.
_CBOR_MAP = re.compile(rb"[\xa0-\xbf]")


def read(data: bytes, context: GalleryContext) -> Metadata:
    is_binary = bool(_CBOR_MAP.match(data))
    gid, token, page_count = _binary_fields(data) if is_binary else _text_fields(data)
    if gid is None or not re.fullmatch("[0-9a-f]{10}", token):
        raise parse_error(NAME, None, "its gid and token are not where they belong")
    title = context.name.removeprefix(f"{gid}-")
    header = context.header(gid, title=title, url=gallery_url(gid, token))
    return Metadata(header, page_count, is_fallback=is_binary)


def _text_fields(data: bytes) -> tuple[int | None, str, int | None]:
    values = decode_text(data, NAME).split(maxsplit=_PAGE_COUNT_AT + 2)
    if values[0].upper().startswith("VERSION"):
        del values[0]
    if len(values) <= _PAGE_COUNT_AT:
        raise parse_error(NAME, None, "the file ends before its page count")
    return parse_number(values[_GID_AT]), values[_TOKEN_AT], parse_number(values[_PAGE_COUNT_AT])


def _binary_fields(data: bytes) -> tuple[int | None, str, int | None]:
    try:
        fields = cbor2.loads(data)
    except cbor2.CBORDecodeError as error:
        raise parse_error(NAME, None, f"it is not sound CBOR: {error}") from None
    match fields:
        case {"gid": int(gid), "token": str(token), "pages": int(pages)} if (
            0 <= gid < 2**64 and 0 <= pages < 2**64
        ):
            return gid, token, pages
    raise parse_error(NAME, None, "it lacks a valid gid, token or page count")
