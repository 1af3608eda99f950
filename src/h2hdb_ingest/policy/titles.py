"""Read a book's series, volume and number from its title or its file name."""

import re
import unicodedata
from typing import NamedTuple

from h2hdb_ingest.policy.languages import language_code


class ParsedTitle(NamedTuple):
    """What a title says. Numbers are ASCII with no leading zeros, such as "2", "10.5" or "1-3"."""

    series: str = ""
    volume: str = ""
    number: str = ""
    year: int | None = None
    group: str = ""
    artist: str = ""
    language: str = ""


# Bounds the time that the patterns take. No file name is this long.
_LONGEST_TITLE = 400
_SUFFIX = re.compile(r"\.(?:cb[zr7t]|zip|rar|7z|tar|pdf)$", re.IGNORECASE)
_BRACKETS = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|\{[^{}]*\}|【[^【】]*】")
_CREDIT = re.compile(r"\s*(?:\([^()]*\)\s*)*\[([^\[\]()]*)(?:\(([^\[\]]*)\))?\s*\]")
_YEAR = r"(?:19|20)\d\d"
_NUMBER = r"\d{1,4}(?:\.\d{1,2})?(?:-\d{1,4}(?:\.\d{1,2})?)?(?!\d)"
_VOLUME = re.compile(
    rf"(?<![^\W\d])(?:v|vol|volume|tome|том)\.? ?({_NUMBER})|第?({_NUMBER})[巻卷권]", re.IGNORECASE
)
_CHAPTER = re.compile(
    rf"(?:(?<![^\W\d])(?:c|ch|chapter|episode|part|глава)\.? ?|#)({_NUMBER})|第?({_NUMBER})[話话화]",
    re.IGNORECASE,
)
_BARE = re.compile(rf"(?:^| )(?!{_YEAR})({_NUMBER})(?: *$| - )")


def parse_title(text: str) -> ParsedTitle:
    """Parse a title or a name. The series is empty if the text holds only numbers."""
    text = unicodedata.normalize("NFKC", text[:_LONGEST_TITLE]).replace("_", " ")
    notes = [note[1:-1].strip() for note in _BRACKETS.findall(text)]
    group = artist = ""
    if credit := _CREDIT.match(text):
        group, artist = credit.groups() if credit[2] else ("", credit[1])
        text = text[credit.end() :]
    text = " ".join(_BRACKETS.sub(" ", text).partition("|")[0].split())
    volume, number = _VOLUME.search(text), _CHAPTER.search(text)
    if not volume and not number:
        number = _BARE.search(text)
    end = min((match.start() for match in (volume, number) if match), default=len(text))
    return ParsedTitle(
        text[:end].strip(" -,:"),
        _value(volume),
        _value(number),
        next((int(note) for note in notes if re.fullmatch(_YEAR, note)), None),
        group.strip(),
        artist.strip(),
        next((note.lower() for note in notes if language_code(note)), ""),
    )


def parse_path(locator: str) -> ParsedTitle:
    """Parse a relative path. A bare number takes its series and volume from the folders above."""
    *folders, name = _SUFFIX.sub("", locator.rstrip("/")).split("/")
    title = parse_title(name)
    while folders and not title.series:
        above = parse_title(folders.pop())
        title = title._replace(series=above.series, volume=title.volume or above.volume)
    return title


def _value(match: re.Match[str] | None) -> str:
    return re.sub(r"(?<![\d.])0+(?=\d)", "", match[match.lastindex or 0]) if match else ""
