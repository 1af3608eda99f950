"""What every reader is given and returns, and the spellings that they share."""

import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import UNKNOWN_UPLOAD, Header, Tag
from h2hdb_ingest.scan.limits import MAX_TAGS
from h2hdb_ingest.scan.times import parse_time

REMEDY = "Correct the file, or download the gallery again."
# The numbers of any other site are no gids.
GALLERY_URL = re.compile(r"https?://(?:g\.)?(?:e-|ex)hentai\.org/g/([0-9]{1,30})/[0-9a-f]+/?", re.I)
LINE_BREAK = re.compile(r"(?<!\r)\r*+\n|\r|\n")  # Tries a run of CRs once, not from each.


class Clues(NamedTuple):
    """What is known of a gallery before its metadata is read."""

    name: str
    gid_in_name: int | None
    modified: datetime
    newest_page: datetime

    def header(self, gid: int, **known: Any) -> Header:
        """A made-up time could cost the user a folder or a download, so these stand in."""
        unknown = Header(gid, "", "", "", UNKNOWN_UPLOAD, self.newest_page, self.modified, ())
        return replace(unknown, **{name: value for name, value in known.items() if value})


class Metadata(NamedTuple):
    header: Header
    page_count: int | None = None


def text_of(data: bytes, name: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise fault(name, line, "the text is not UTF-8", "Save the file as UTF-8.") from None
    if not text.strip():
        raise fault(name, 1, "the file is empty")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise fault(name, line, "it holds NUL bytes, so it is half written or not UTF-8")
    return text


def fault(name: str, line: int | None, cause: str, remedy: str = REMEDY) -> GalleryError:
    return GalleryError(f"{name}, line {line}: {cause}" if line else f"{name}: {cause}", remedy)


def time_of(text: str, name: str, line: int | None = None) -> datetime:
    try:
        return parse_time(text)
    except ValueError as error:
        raise fault(name, line, f"{text[:40]!r} {error}", "Write it as YYYY-MM-DD HH:MM.") from None


def tags_of(entries: Iterable[str], *, language: str = "") -> tuple[Tag, ...]:
    """From `name:value` or bare entries. `language` counts only if they name none."""
    tags: dict[Tag, None] = {}
    for entry in filter(None, map(str.strip, entries)):
        name, value = entry.split(":", 1) if ":" in entry else ("", entry)
        tags[Tag(name.strip() or "untagged", value.strip())] = None
        if len(tags) > MAX_TAGS:  # One more than is kept, so that the cut is noticed.
            break
    if language and all(tag.name != "language" for tag in tags):
        tags[Tag("language", language.lower())] = None
    return tuple(tags)


def number_of(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,30}", text := text.strip()) else None
