"""The ComicInfo 2.1 schema: its elements in order, and the values that each of them allows."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import partial
from typing import get_args

from h2hdb_ingest.model import UNTAGGED, AgeRating, Header

# Returns a value as the schema spells it, or "" if it is invalid or means unknown.
type _Cleaner = Callable[[str], str]

_PAGE_TYPES = (
    *("FrontCover", "InnerCover", "Roundup", "Story", "Advertisement", "Editorial", "Letters"),
    *("Preview", "BackCover", "Other", "Deleted"),
)


def _integer(text: str, least: int = 0, most: int = 2**31 - 1) -> str:
    with suppress(ValueError):
        if least <= int(text) <= most:
            return str(int(text))
    return ""


def _rating(text: str) -> str:
    with suppress(ArithmeticError):
        if 0 <= (rating := Decimal(text.replace(",", "."))) <= 5:
            return str(round(rating, 1))
    return ""


def _one_of(*values: str) -> _Cleaner:
    def folded(text: str) -> str:
        return re.sub(r"[\s_-]", "", text).casefold()

    spellings = {folded(value): value for value in values}
    return lambda text: spellings.get(folded(text), "")


def _page_types(text: str) -> str:
    clean = _one_of(*_PAGE_TYPES)
    return clean(text) or " ".join(filter(None, map(clean, text.split())))


def _texts(*names: str) -> dict[str, _Cleaner]:
    return dict.fromkeys(names, str)


ELEMENTS: dict[str, _Cleaner] = {
    **_texts("Title", "Series", "Number"),
    "Count": _integer,
    "Volume": _integer,
    **_texts("AlternateSeries", "AlternateNumber"),
    "AlternateCount": _integer,
    **_texts("Summary", "Notes"),
    "Year": partial(_integer, least=1, most=9999),
    "Month": partial(_integer, least=1, most=12),
    "Day": partial(_integer, least=1, most=31),
    **_texts("Writer", "Penciller", "Inker", "Colorist", "Letterer", "CoverArtist", "Editor"),
    **_texts("Translator", "Publisher", "Imprint", "Genre", "Tags", "Web"),
    "PageCount": _integer,
    **_texts("LanguageISO", "Format"),
    "BlackAndWhite": _one_of("Unknown", "No", "Yes"),
    "Manga": _one_of("Unknown", "No", "Yes", "YesAndRightToLeft"),
    **_texts("Characters", "Teams", "Locations", "ScanInformation"),
    **_texts("StoryArc", "StoryArcNumber", "SeriesGroup"),
    "AgeRating": _one_of(*get_args(AgeRating.__value__)),
    "Pages": _one_of(),  # It holds elements, and no text.
    "CommunityRating": _rating,
    **_texts("MainCharacterOrTeam", "Review", "GTIN"),
}
DATE = ("Year", "Month", "Day")
# The elements that list tags, each with the names of the tags whose bare values it holds.
TAG_LISTS = {
    "Writer": ("group", "author"),
    "Penciller": ("artist", "illustrator"),
    "Characters": ("character",),
    "Teams": ("parody",),
    "Genre": ("other",),
    "Tags": (UNTAGGED,),
}
# These may also list tags with their names, as in "female:hat".
ANY_TAG_LISTS = ("Genre", "Tags")
PAGE_SIZES = ("ImageSize", "ImageWidth", "ImageHeight")
PAGE_ATTRIBUTES: dict[str, _Cleaner] = {
    "Image": _integer,
    "Type": _page_types,
    "DoublePage": _one_of("true", "false", "1", "0"),
    **_texts("Key", "Bookmark"),
    **dict.fromkeys(PAGE_SIZES, _integer),
}


def date_elements(day: date) -> dict[str, str]:
    return {"Year": str(day.year), "Month": str(day.month), "Day": str(day.day)}


def series_is_title(header: Header) -> bool:
    """True if `Series` holds a gallery's whole title and `Web` its URL, as EhViewer writes them."""
    has_no_other = header.elements.keys().isdisjoint({"Title", "Number", "Volume"})
    return header.elements.get("Series") == header.title and bool(header.url) and has_no_other


def valid_values(values: Mapping[str, str], schema: Mapping[str, _Cleaner]) -> dict[str, str]:
    """Return the values that `schema` allows, with names and values spelled as it spells them."""
    texts = {name.lower(): text.strip() for name, text in values.items()}
    return {
        name: value
        for name, clean in schema.items()
        if (text := texts.get(name.lower())) and (value := clean(text))
    }
