"""Reading a galleryinfo.txt, as the downloader writes it and as people save it again."""

import itertools
import operator
import re
from collections.abc import Iterator
from datetime import datetime

from h2hdb_ingest.model import GALLERYINFO, Header
from h2hdb_ingest.scan.metadata.common import (
    LINE_BREAK,
    Clues,
    Metadata,
    fault,
    tags_of,
    text_of,
    time_of,
)

_REQUIRED = ("Title", "Upload Time", "Uploaded By", "Downloaded", "Tags")
_FOOTER = "Downloaded from E-Hentai Galleries by the Hentai@Home Downloader <3"
_OTHER_FOOTER = re.compile(r"downloaded (from|by|with|using) .*(downloader|<3|e.?hentai)", re.I)
_COMMENT_HEADING = re.compile(r"\s*uploader\W?s?\s*comments?\s*(?::|$)(.*)", re.I)
_KEY_SPACING = re.compile(r"[\s_\ufeff-]")
# Both are more than the catalog stores, or than a key or a footer has.
_MAX_COMMENT_LINES, _MAX_FOOTER = 100_000, 1000
_TAG = re.compile(r"[^,]+")


def _plain(key: str) -> str:
    return _KEY_SPACING.sub("", key).casefold()


_KEYS = {_plain(key): key for key in (*_REQUIRED, "Category")}


def read(data: bytes, clues: Clues) -> Metadata | None:
    """The file itself has no gid."""
    if clues.gid_in_name is None:
        return None
    return Metadata(parse_galleryinfo(data, clues.gid_in_name, clues.modified))


def parse_galleryinfo(data: bytes, gid: int, modified: datetime) -> Header:
    text = text_of(data, GALLERYINFO)
    fields, comment, last_number = _split(text)
    is_cut = not text.endswith(("\r", "\n"))
    if missing := [key for key in _REQUIRED if key not in fields]:
        raise fault(
            GALLERYINFO, last_number - (not is_cut), f"the file ends without a '{missing[0]}:' line"
        )
    if max(fields[key][0] for key in _REQUIRED) == last_number:
        remedy = "If the line is whole, add a line break after it; if not, download it again."
        raise fault(
            GALLERYINFO, last_number, "the file ends in mid-line, so it may be cut short", remedy
        )
    return Header(
        gid=gid,
        title=fields["Title"][1],
        comment="\n".join(_without_footer(comment)).strip("\n"),
        uploader=fields["Uploaded By"][1],
        uploaded=time_of(fields["Upload Time"][1], GALLERYINFO, fields["Upload Time"][0]),
        downloaded=time_of(fields["Downloaded"][1], GALLERYINFO, fields["Downloaded"][0]),
        modified=modified,
        tags=tags_of(entry[0] for entry in _TAG.finditer(fields["Tags"][1])),
        category=fields.get("Category", (0, ""))[1],
    )


def _lines(text: str) -> Iterator[str]:
    # One at a time, since a list of millions of short lines would take hundreds of megabytes.
    start = 0
    for line_break in LINE_BREAK.finditer(text):
        yield text[start : line_break.start()]
        start = line_break.end()
    yield text[start:]


def _split(text: str) -> tuple[dict[str, tuple[int, str]], list[str], int]:
    """The known fields with their line numbers, the comment's lines, and the last line's number."""
    fields: dict[str, tuple[int, str]] = {}
    for number, line in enumerate(lines := _lines(text), start=1):
        if heading := _COMMENT_HEADING.match(line):
            written = itertools.dropwhile(
                operator.not_, map(str.strip, itertools.chain([heading[1]], lines))
            )
            comment = list(itertools.islice(written, _MAX_COMMENT_LINES))
            return fields, comment, sum(1 for _ in LINE_BREAK.finditer(text)) + 1
        spelling, colon, value = line.partition(":")
        if colon and (key := _KEYS.get(_plain(spelling[-_MAX_FOOTER:]))):
            first, first_value = fields.setdefault(key, (number, value.strip()))
            if first_value != value.strip() and key in _REQUIRED:
                raise fault(
                    GALLERYINFO, number, f"'{key}:' contradicts line {first}", "Remove one of them."
                )
    return fields, [], number


def _without_footer(comment: list[str]) -> list[str]:
    while comment and not comment[-1]:
        comment.pop()
    plain = [" ".join(line[:_MAX_FOOTER].split()) for line in comment]
    last = plain[-1] if plain else ""
    cut_footer = last.startswith("Downloaded f") and _FOOTER.startswith(last)
    if cut_footer or _OTHER_FOOTER.match(last):
        return comment[:-1]
    # Other tools append after the footer. The last one counts, since a comment can quote it.
    footers = [position for position, line in enumerate(plain) if line == _FOOTER]
    return comment[: footers[-1]] if footers else comment
