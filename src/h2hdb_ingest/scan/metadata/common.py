"""The types and parsing helpers that the metadata readers share."""

import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import UNKNOWN_UPLOAD, UNTAGGED, Header, Tag
from h2hdb_ingest.scan.limits import MAX_TAGS

_REMEDY = "Correct the file, or download the gallery again."
GALLERY_URL = re.compile(r"https?://(?:g\.)?(?:e-|ex)hentai\.org/g/([0-9]{1,30})/[0-9a-f]+/?", re.I)
LINE_BREAK = re.compile(r"(?<!\r)\r*+\n|\r|\n")  # The lookbehind avoids quadratic time.
_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d)?", re.ASCII)
_YEAR_FIRST = re.compile(r"\d{4}\D")
# Parsing with two different defaults reveals any field that the text omits.
_DEFAULTS = (datetime(2000, 1, 1, 0, 0), datetime(2004, 3, 3, 3, 3))  # noqa: DTZ001


class GalleryContext(NamedTuple):
    """What is known about a gallery before its metadata is read."""

    name: str
    gid_in_name: int | None
    modified: datetime
    newest_page: datetime
    # The metadata file's name, for messages about a format whose files have no fixed name.
    file_name: str = "info.json"
    may_be_local: bool = False

    def header(self, gid: int, **known: Any) -> Header:
        """Build a header from the known fields, with safe defaults for the rest.

        The upload time is never guessed, since a wrong one could cause a deletion or a download.
        """
        defaults = Header(gid, "", "", "", UNKNOWN_UPLOAD, self.newest_page, self.modified, ())
        return replace(defaults, **{name: value for name, value in known.items() if value})


class Metadata(NamedTuple):
    header: Header
    page_count: int | None = None
    # The pages' file names in reading order, if the file states them.
    page_names: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # True for a kind that release 1.1.0 did not read. So that an upgrade changes no book, it
    # yields to the other kinds, and does not make a gallery's subfolder a gallery of its own.
    is_fallback: bool = False


def gallery_url(gid: int | str, token: str | None) -> str:
    return f"https://e-hentai.org/g/{gid}/{token}/" if token else ""


def decode_text(data: bytes, name: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise parse_error(name, line, "the text is not UTF-8", "Save the file as UTF-8.") from None
    if not text.strip():
        raise parse_error(name, 1, "the file is empty")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise parse_error(name, line, "it holds NUL bytes, so it is half written or not UTF-8")
    return text


def parse_error(name: str, line: int | None, cause: str, remedy: str = _REMEDY) -> GalleryError:
    return GalleryError(f"{name}, line {line}: {cause}" if line else f"{name}: {cause}", remedy)


def parse_time(text: str, name: str, line: int | None = None) -> datetime:
    try:
        return _parse_unambiguous(text)
    except ValueError as error:
        raise parse_error(
            name, line, f"{text[:40]!r} {error}", "Write it as YYYY-MM-DD HH:MM."
        ) from None


def parse_tags(
    entries: Iterable[str] | dict[str, list[str]], *, language: str = ""
) -> tuple[Tag, ...]:
    """Parse `name:value` or bare entries, or lists of values by name.

    Add `language` only if they have no language tag.
    """
    if isinstance(entries, dict):
        entries = [f"{name}:{value}" for name, values in entries.items() for value in values]
    tags: dict[Tag, None] = {}
    for entry in filter(None, map(str.strip, entries)):
        name, value = entry.split(":", 1) if ":" in entry else ("", entry)
        tags[Tag(name.strip() or UNTAGGED, value.strip())] = None
        if len(tags) > MAX_TAGS:  # Keep one too many, so that `fit_header` warns.
            break
    if (language := language.strip()) and all(tag.name != "language" for tag in tags):
        tags[Tag("language", language.lower())] = None
    return tuple(tags)


def parse_number(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,30}", text := text.strip()) else None


def _parse_unambiguous(text: str) -> datetime:
    """Parse a time in any common format, as UTC and to the minute.

    Raise ValueError unless `text` has exactly one meaning. Its message ends a sentence.
    """
    try:
        times = {datetime.fromisoformat(text)} if _ISO.fullmatch(text) else _interpretations(text)
    except ValueError, ArithmeticError:
        raise ValueError("is not a valid date and time") from None
    if len(times) > 1:
        raise ValueError("is ambiguous or incomplete")
    time = times.pop().replace(second=0, microsecond=0)
    if not 1900 <= time.year < 3000:
        raise ValueError("has an impossible year")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _interpretations(text: str) -> set[datetime]:
    from dateutil import parser  # Imported late, since nearly all times are in ISO format.

    if len(text) > 64:
        raise ValueError(text)
    day_or_year_first = not _YEAR_FIRST.match(text)
    orders = [(False, False), (day_or_year_first, False), (False, day_or_year_first)]
    return {
        parser.parse(text, default=default, dayfirst=day, yearfirst=year, tzinfos=_offset)
        for default in _DEFAULTS
        for day, year in orders
    }


def _offset(zone: str | None, offset: int | None) -> int | None:
    if zone and offset is None:  # An abbreviation such as CST has several meanings.
        raise ValueError(zone)
    return offset


def file_time(modified_ns: int) -> datetime:
    """Convert an mtime to UTC, rounded like `st_mtime` and clamped to what databases store."""
    seconds, nanoseconds = divmod(min(max(modified_ns, 0), 2**63 - 1), 10**9)
    return datetime.fromtimestamp(seconds + nanoseconds * 1e-9, UTC)
