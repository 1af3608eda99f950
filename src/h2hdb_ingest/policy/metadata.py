"""A book's effective metadata: what its source states and its name says, under the user's edits.

ComicInfo.xml, Komga's folders and `explain` all read this record. It depends on one book alone.
"""

import re
import unicodedata
from collections.abc import Mapping

from h2hdb_ingest.model import COMICINFO, UNKNOWN_UPLOAD, BookMetadata, Header, Profile, Series
from h2hdb_ingest.policy.comicinfo import DATE, date_elements, series_is_title
from h2hdb_ingest.policy.edits import NO_EDITS, Edits
from h2hdb_ingest.policy.formats import without_archive_suffix
from h2hdb_ingest.policy.languages import NOT_LANGUAGES, default_language, language_name
from h2hdb_ingest.policy.names import leaf
from h2hdb_ingest.policy.titles import ParsedTitle, parse_path, parse_title, self_contained_path

# A circle's own titles rarely have such a number, and often start with an event.
_SCANLATION = re.compile(
    r"""\[[^][()]*\] [^[(]*? (
        (?<![a-z])(c|ch|chap|chapter|ep|episode|v|vol|volume)[._ ]*\d  # A labelled number,
        | [ _\#](0\d|\d{3}(?!\d))  # a padded one,
        | [ _]-[ _]\d\d  # or one after a dash.
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_NAME_SEPARATOR = re.compile(r"[,、&\u00d7]")


def book_metadata(
    header: Header, locator: str, profile: Profile, edits: Edits = NO_EDITS
) -> BookMetadata:
    source, (header, edited) = header, edits.apply(header)
    series = edited.get("Series") or _stated_series(header)
    parsed, origin = _parse(source, locator, series)
    # A chapter that gets a title stays in the series of its folder.
    if header != source and origin != "parent folder":
        parsed, origin = _parse(header, locator, series)
    languages, default = header.tag_values("language"), default_language(profile)
    tagged = first_by_alphabet({*languages} - NOT_LANGUAGES)
    stated = tagged or language_name(header.elements.get("LanguageISO", ""))
    language = stated or parsed.language or default
    if not tagged:
        # Without these settings, a gallery's title must not change its existing book.
        trusts_title = header.is_local or default or profile.series == "grouped"
        languages.append(language if trusts_title else stated)
    # The site leaves Japanese originals untagged, but some downloaders tag them.
    translation = "" if language.casefold() == (default or "japanese") else language

    published = {part: header.elements[part] for part in DATE if part in header.elements}
    if not published and header.is_local and parsed.year:
        published = {"Year": str(parsed.year)}
    uploaded = {} if header.uploaded == UNKNOWN_UPLOAD else date_elements(header.uploaded)
    elements = {"Title": header.title, "Summary": header.comment, **(published or uploaded)}
    if profile.series:
        elements |= {"Genre": header.category, "Web": header.url}
    return BookMetadata(
        gid=header.gid,
        title=header.title,
        tags=header.tags,
        languages=tuple(languages),
        elements={**elements, **header.elements, **edited},
        pages=header.pages,
        date=uploaded or published,
        series=_series(header, edited, parsed, origin, translation),
        edited=edited,
    )


def without_translator(parsed: ParsedTitle, name: str) -> ParsedTitle:
    """Drop the lone `[Group]` that starts a scanlation's name, since it is not the artist."""
    return parsed._replace(group="", artist="") if _SCANLATION.match(name) else parsed


def _parse(header: Header, locator: str, stated: str) -> tuple[ParsedTitle, str]:
    """Parse the title, the name and the folders above, and say which of them gave the series."""
    title = header.elements.get("Title", header.title)
    if stated:  # A number in its name is not the book's.
        # A name such as "86" counts only at the start, since later it may be the book's number.
        start = r"(?:^|(?<=/)|(?<=[\])] ))" if stated[0].isdigit() else ""
        end = r"(?!\d)" if stated[-1].isdigit() else ""
        name = re.compile(rf"{start}{re.escape(stated)}{end}")
        title, locator = name.sub("Series", title), name.sub("Series", locator)
    by_title = parse_title(title)
    if header.is_local:
        by_path = without_translator(parse_path(locator), leaf(locator))
        if title == without_archive_suffix(leaf(locator)):  # It has no title but its name.
            by_title = ParsedTitle()
        elif not header.tag_values("artist", "group"):
            by_title = without_translator(by_title, title)
    elif by_title.series:
        return by_title, "title"
    else:
        locator = "".join(locator.rsplit(str(header.gid), 1))  # A gid is no chapter number.
        by_path = parse_path(locator)
    if by_path.series and not by_title.series:
        parts = self_contained_path(without_archive_suffix(locator))
        origin = "name" if len(parts) == 1 else "parent folder"
        return _merged(by_title, by_path), origin
    is_same_work = stated or by_path.series.casefold() == by_title.series.casefold()
    return _merged(by_title, by_path) if is_same_work else by_title, "title"


def _merged(first: ParsedTitle, second: ParsedTitle) -> ParsedTitle:
    return ParsedTitle._make(own or other for own, other in zip(first, second, strict=True))


def _stated_series(header: Header) -> str:
    return "" if series_is_title(header) else header.elements.get("Series", "")


def _series(
    header: Header, edited: Mapping[str, str], parsed: ParsedTitle, origin: str, translation: str
) -> Series:
    stated = _stated_series(header)
    volume = edited.get("Volume", header.elements.get("Volume", parsed.volume))
    # Western comics have the year in which a series was restarted as its volume.
    year = volume if re.fullmatch(r"(19|20)\d\d", volume) else ""
    # A stated series can change its artists between parts.
    creator = "" if stated and header.is_local else _creator(header, parsed)
    name = stated or parsed.series or header.title or str(header.gid)
    qualifiers = [f"({text})" for text in (creator, year or parsed.start_year) if text]
    if translation:
        qualifiers.append(f"[{translation.title()}]")
    folder = " ".join([name, *qualifiers])
    name = stated if stated and header.elements_from == COMICINFO else folder
    origin = header.elements_from if stated else origin
    if "Series" in edited:  # It gets no qualifiers, so that any books can share it.
        name = folder = edited["Series"] or header.title or str(header.gid)
        origin = "edits"
    # A first part rarely has a number, since its sequel was not planned.
    number = header.elements.get("Number") or parsed.number or ("" if year else volume) or "1"
    first_volume = re.match(r"\d+", volume)
    return Series(
        name=name,
        folder=folder,
        volume=int(first_volume[0]) if first_volume else None,
        number=edited.get("Number", number),
        origin=origin,
    )


def _creator(header: Header, parsed: ParsedTitle) -> str:
    """Return the circle or the first artist. Titles come first, as tags also name guests."""
    names = [parsed.group, parsed.artist]
    names += [
        first_by_alphabet({*header.tag_values("group")}),
        *header.tag_values("artist", "author"),
    ]
    name = unicodedata.normalize("NFKC", next(filter(None, names), ""))
    return _NAME_SEPARATOR.split(name)[0].strip()


def first_by_alphabet(values: set[str]) -> str:
    """Choose one of a tag's values, so that reordering the tags does not move a book."""
    return min(values - {""}, key=lambda value: (value.casefold(), value), default="")
