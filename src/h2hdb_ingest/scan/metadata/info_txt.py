"""Reads E-Hentai Downloader's info.txt. Its gallery URL tells it from other files of that name."""

import html
import itertools
import re
from collections.abc import Iterator
from datetime import datetime

from h2hdb_ingest.scan.metadata.common import (
    GALLERY_URL,
    LINE_BREAK,
    GalleryContext,
    Metadata,
    decode_text,
    parse_error,
    parse_tags,
    parse_time,
)

NAME = "info.txt"
_URL_WITHIN_BYTES = 4096
# It is the browser's address, so it can have a query and a fragment.
_URL_LINE = re.compile(rf"({GALLERY_URL.pattern})(?:[?#]\S*)?", re.I)
_COMMENT_HEADING = re.compile(r"uploader\W?s?\s*comments?\s*:\s*(.*)", re.I)
_AFTER_COMMENT = re.compile(r"page\s1\s?:\s*http|downloaded\sat.{0,60}GMT|generated\sby\sE-H", re.I)
_DOWNLOADED = re.compile(r"downloaded at (.{0,60}) GMT([+-][0-9]{4})", re.I)
# These fields are also found by value, since a user script can translate their labels.
_POSTED = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}")
_LENGTH = re.compile(r"([0-9]{1,9})\s*(?:pages?|页|頁|ページ)", re.I)
_FIELD = re.compile("[:\uff1a]")
_IMAGE = re.compile(r"image\s*([0-9]{1,9})\s*:\s*(.+)", re.I)
# Only real elements and whole entities count, so that text such as "<3" or "?a&copy=1" stays.
_HTML = re.compile(
    r"""(?P<entity>&\#?\w{1,32};) | </?(?:
        (?P<block>br|p|div|li|tr|hr|h[1-6]|blockquote)
        |a|b|i|u|s|em|strong|strike|del|ins|sub|sup|span|font|img|small|big|center|code|pre
        |ul|ol|table|tbody|td|th|wbr
    )(?:\s[^<>=]++=[^<>]*+|\s*+/?)>""",
    re.I | re.X,
)


def read(data: bytes, context: GalleryContext) -> Metadata | None:
    # Drop NULs so that a UTF-16 file is recognised, and then refused for its encoding.
    if not GALLERY_URL.search(data[:_URL_WITHIN_BYTES].replace(b"\0", b"").decode("latin-1")):
        return None
    lines = [line.strip() for line in LINE_BREAK.split(decode_text(data, NAME))]
    non_blank = itertools.islice(((n, line) for n, line in enumerate(lines) if line), 3)
    if not (
        found := next(((n, m) for n, line in non_blank if (m := _URL_LINE.fullmatch(line))), None)
    ):
        return None
    at, url = found
    body = list(itertools.takewhile(lambda line: not _AFTER_COMMENT.match(line), lines[at + 1 :]))
    heading = next((n for n, line in enumerate(body) if _COMMENT_HEADING.match(line)), len(body))
    fields = _fields(body[:heading])
    posted = fields.get("posted") or next(filter(_POSTED.fullmatch, fields.values()), None)
    length = next(filter(None, map(_LENGTH.fullmatch, fields.values())), None)
    if not (posted or length):
        raise parse_error(NAME, len(lines), "the file ends before its 'Posted:' line")
    comment = _COMMENT_HEADING.sub(r"\1", "\n".join(body[heading:]), count=1)
    header = context.header(
        int(url[2]),
        title=next(filter(None, lines[:at]), ""),
        original_title=next(filter(None, reversed(lines[:at])), ""),
        comment=_HTML.sub(_plain_text, comment).strip(),
        uploader=fields.get("uploader"),
        uploaded=posted and parse_time(posted, NAME),
        downloaded=_downloaded(lines),
        tags=parse_tags(
            _tags(body[:heading]), language=fields.get("language", "").partition(" ")[0]
        ),
        category=fields.get("category"),
        url=url[1],
    )
    page_names = _page_names(lines[at + 1 + len(body) :])
    return Metadata(header, int(length[1]) if length else None, page_names)


def _plain_text(markup: re.Match[str]) -> str:
    if markup["entity"]:
        return html.unescape(markup["entity"])
    return "\n" if markup["block"] and not markup[0].startswith("</") else ""


def _page_names(lines: list[str]) -> tuple[str, ...]:
    names = {int(image[1]): image[2] for image in filter(None, map(_IMAGE.fullmatch, lines))}
    return tuple(names[number] for number in sorted(names))


def _fields(lines: list[str]) -> dict[str, str]:
    pairs = (_FIELD.split(line, maxsplit=1) for line in reversed(lines) if not line.startswith(">"))
    return {pair[0].strip().casefold(): " ".join(pair[1].split()) for pair in pairs if pair[1:]}


def _tags(lines: list[str]) -> Iterator[str]:
    for line in lines:
        if line.startswith(">"):
            *name, values = _FIELD.split(line[1:], maxsplit=1)
            for value in filter(str.strip, values.split(",")):
                yield f"{''.join(name)}:{value.partition(' | ')[0]}"


def _downloaded(lines: list[str]) -> datetime | None:
    for number, line in reversed(list(enumerate(lines, start=1))):
        if match := _DOWNLOADED.match(" ".join(line[:200].split())):
            return parse_time(f"{match[1]} {match[2]}", NAME, number)
    return None
