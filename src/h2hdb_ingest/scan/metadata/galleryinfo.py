"""Reads galleryinfo.txt, as the downloader writes it or as a text editor saves it again."""

import itertools
import operator
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from h2hdb_ingest.model import GALLERYINFO, NO_ID, UNKNOWN_UPLOAD, Header
from h2hdb_ingest.policy.comicinfo import date_elements
from h2hdb_ingest.scan.metadata.common import (
    LINE_BREAK,
    GalleryContext,
    Metadata,
    decode_text,
    parse_error,
    parse_tags,
    parse_time,
)

_REQUIRED = ("Title", "Upload Time", "Uploaded By", "Downloaded", "Tags")
_FOOTER = "Downloaded from E-Hentai Galleries by the Hentai@Home Downloader <3"
_OTHER_FOOTER = re.compile(r"downloaded (from|by|with|using) .*(downloader|<3|e.?hentai)", re.I)
_COMMENT_HEADING = re.compile(r"\s*uploader\W?s?\s*comments?\s*(?::|$)(.*)", re.I)
_KEY_SPACING = re.compile(r"[\s_\ufeff-]")
# More lines than the catalog can store, and more characters than any key or footer has.
_MAX_COMMENT_LINES, _MAX_FOOTER = 100_000, 1000
_TAG = re.compile(r"[^,]+")


def _normalize_key(key: str) -> str:
    return _KEY_SPACING.sub("", key).casefold()


_KEYS = {_normalize_key(key): key for key in (*_REQUIRED, "Category")}


def read(data: bytes, context: GalleryContext) -> Metadata | None:
    """The gid comes from the gallery's name, since the file never has one."""
    if context.gid_in_name is not None:
        return Metadata(parse_galleryinfo(data, context.gid_in_name, context.modified))
    if not context.may_be_local:
        return None
    header = parse_galleryinfo(data, NO_ID, context.modified)
    return Metadata(
        replace(header, uploaded=UNKNOWN_UPLOAD, elements=date_elements(header.uploaded))
    )


def parse_galleryinfo(data: bytes, gid: int, modified: datetime) -> Header:
    text = decode_text(data, GALLERYINFO)
    fields, comment, last_line = _split(text)
    ends_mid_line = not text.endswith(("\r", "\n"))
    if missing := [key for key in _REQUIRED if key not in fields]:
        cause = f"the file ends without its '{missing[0]}:' line"
        raise parse_error(GALLERYINFO, last_line if ends_mid_line else last_line - 1, cause)
    if max(fields[key][0] for key in _REQUIRED) == last_line:
        remedy = "If the line is whole, add a line break after it; if not, download it again."
        raise parse_error(
            GALLERYINFO, last_line, "the file ends in mid-line, so it may be cut short", remedy
        )
    return Header(
        gid=gid,
        title=fields["Title"][1],
        comment="\n".join(_without_footer(comment)).strip("\n"),
        uploader=fields["Uploaded By"][1],
        uploaded=parse_time(fields["Upload Time"][1], GALLERYINFO, fields["Upload Time"][0]),
        downloaded=parse_time(fields["Downloaded"][1], GALLERYINFO, fields["Downloaded"][0]),
        modified=modified,
        tags=parse_tags(entry[0] for entry in _TAG.finditer(fields["Tags"][1])),
        category=fields.get("Category", (0, ""))[1],
    )


def _lines(text: str) -> Iterator[str]:
    # A generator, since a list of millions of short lines would take hundreds of megabytes.
    start = 0
    for line_break in LINE_BREAK.finditer(text):
        yield text[start : line_break.start()]
        start = line_break.end()
    yield text[start:]


def _split(text: str) -> tuple[dict[str, tuple[int, str]], list[str], int]:
    """Return the known fields with line numbers, the comment's lines, and the line count."""
    fields: dict[str, tuple[int, str]] = {}
    for number, line in enumerate(lines := _lines(text), start=1):
        if heading := _COMMENT_HEADING.match(line):
            non_blank = itertools.dropwhile(
                operator.not_, map(str.strip, itertools.chain([heading[1]], lines))
            )
            comment = list(itertools.islice(non_blank, _MAX_COMMENT_LINES))
            return fields, comment, sum(1 for _ in LINE_BREAK.finditer(text)) + 1
        label, colon, value = line.partition(":")
        if colon and (key := _KEYS.get(_normalize_key(label[-_MAX_FOOTER:]))):
            first, first_value = fields.setdefault(key, (number, value.strip()))
            if first_value != value.strip() and key in _REQUIRED:
                raise parse_error(
                    GALLERYINFO, number, f"'{key}:' contradicts line {first}", "Remove one of them."
                )
    return fields, [], number


def _without_footer(comment: list[str]) -> list[str]:
    while comment and not comment[-1]:
        comment.pop()
    normalized = [" ".join(line[:_MAX_FOOTER].split()) for line in comment]
    last = normalized[-1] if normalized else ""
    cut_footer = last.startswith("Downloaded f") and _FOOTER.startswith(last)
    if cut_footer or _OTHER_FOOTER.match(last):
        return comment[:-1]
    # Other tools append after the footer. The last one counts, since a comment can quote it.
    footers = [position for position, line in enumerate(normalized) if line == _FOOTER]
    return comment[: footers[-1]] if footers else comment
