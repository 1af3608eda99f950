"""Reading a galleryinfo.txt, as the downloader writes it and as people save it again."""

import itertools
import operator
import re
from collections.abc import Iterator
from datetime import UTC, datetime

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import GALLERYINFO, Header, Tag
from h2hdb_ingest.scan.limits import MAX_TAGS
from h2hdb_ingest.scan.times import parse_time

_REQUIRED = ("Title", "Upload Time", "Uploaded By", "Downloaded", "Tags")
_FOOTER = "Downloaded from E-Hentai Galleries by the Hentai@Home Downloader <3"
_OTHER_FOOTER = re.compile(r"downloaded (from|by|with|using) .*(downloader|<3|e.?hentai)", re.I)
_COMMENT_HEADING = re.compile(r"\s*uploader\W?s?\s*comments?\s*(?::|$)(.*)", re.I)
_LINE_BREAK = re.compile(r"(?<!\r)\r*+\n|\r|\n")  # Tries a run of CRs once, not from each.
_KEY_SPACING = re.compile(r"[\s_\ufeff-]")
# Both are more than the catalog stores, or than a key or a footer has.
_MAX_COMMENT_LINES, _MAX_FOOTER = 100_000, 1000
_TAG = re.compile(r"[^,]+")
_REMEDY = "Correct the file, or download the gallery again."


def _plain(key: str) -> str:
    return _KEY_SPACING.sub("", key).casefold()


_KEYS = {_plain(key): key for key in _REQUIRED}


def parse_galleryinfo(data: bytes, gid: int, modified: datetime) -> Header:
    text = _text(data)
    fields, comment, last_number = _split(text)
    is_cut = not text.endswith(("\r", "\n"))
    if missing := [key for key in _REQUIRED if key not in fields]:
        raise _fault(last_number - (not is_cut), f"the file ends without a '{missing[0]}:' line")
    if max(number for number, _ in fields.values()) == last_number:
        remedy = "If the line is whole, add a line break after it; if not, download it again."
        raise _fault(last_number, "the file ends in mid-line, so it may be cut short", remedy)
    return Header(
        gid=gid,
        title=fields["Title"][1],
        comment="\n".join(_without_footer(comment)).strip("\n"),
        uploader=fields["Uploaded By"][1],
        uploaded=_time(*fields["Upload Time"]),
        downloaded=_time(*fields["Downloaded"]),
        modified=modified,
        tags=_tags(fields["Tags"][1]),
    )


def modified_time(modified_ns: int) -> datetime:
    """A file's mtime in UTC, rounded as `st_mtime` is, and within what databases store."""
    seconds, nanoseconds = divmod(min(max(modified_ns, 0), 2**63 - 1), 10**9)
    return datetime.fromtimestamp(seconds + nanoseconds * 1e-9, UTC)


def _fault(line: int, cause: str, remedy: str = _REMEDY) -> GalleryError:
    return GalleryError(f"{GALLERYINFO}, line {line}: {cause}", remedy)


def _text(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _fault(line, "the text is not UTF-8", "Save the file as UTF-8.") from None
    if not text.strip():
        raise _fault(1, "the file is empty")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise _fault(line, "it holds NUL bytes, so it is half written or not UTF-8")
    return text


def _lines(text: str) -> Iterator[str]:
    # One at a time, since a list of millions of short lines would take hundreds of megabytes.
    start = 0
    for line_break in _LINE_BREAK.finditer(text):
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
            return fields, comment, sum(1 for _ in _LINE_BREAK.finditer(text)) + 1
        spelling, colon, value = line.partition(":")
        if colon and (key := _KEYS.get(_plain(spelling[-_MAX_FOOTER:]))):
            first, first_value = fields.setdefault(key, (number, value.strip()))
            if first_value != value.strip():
                raise _fault(number, f"'{key}:' contradicts line {first}", "Remove one of them.")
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


def _time(line: int, text: str) -> datetime:
    try:
        return parse_time(text)
    except ValueError as error:
        raise _fault(line, f"{text[:40]!r} {error}", "Write it as YYYY-MM-DD HH:MM.") from None


def _tags(text: str) -> tuple[Tag, ...]:
    tags: dict[Tag, None] = {}
    for match in _TAG.finditer(text):
        if entry := match[0].strip():
            name, value = entry.split(":", 1) if ":" in entry else ("", entry)
            tags[Tag(name.strip() or "untagged", value.strip())] = None
        if len(tags) > MAX_TAGS:  # One more than is kept, so that the cut is noticed.
            break
    return tuple(tags)
