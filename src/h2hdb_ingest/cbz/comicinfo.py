"""ComicInfo.xml, as Komga, Kavita and LANraragi read it."""

import re
from xml.etree import ElementTree

from h2hdb_ingest.model import UNKNOWN_UPLOAD, Header, Profile
from h2hdb_ingest.policy.languages import language_code

COMICINFO = "ComicInfo.xml"
# Control characters, and whatever else XML 1.0 forbids.
_FORBIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def comicinfo(header: Header, page_count: int, profile: Profile) -> bytes:
    """Return the file's bytes. They omit the folder's name, so a rename keeps the book."""
    artists = header.tag_values("artist", "illustrator")
    tags = [t.value if t.name == "untagged" else f"{t.name}:{t.value}" for t in header.tags]
    date = {
        "Year": header.uploaded.year,
        "Month": header.uploaded.month,
        "Day": header.uploaded.day,
    }
    # The schema fixes the order. The gid is in Notes, since Number would mean an issue number.
    elements = {
        "Title": header.title,
        **({"Series": header.title or header.gid, "Count": 1} if profile.series else {}),
        "Summary": header.comment,
        "Notes": f"gid:{header.gid}",
        **({} if header.uploaded == UNKNOWN_UPLOAD else date),
        "Writer": _listing(header.tag_values("group", "author")),
        "Penciller": _listing(artists),
        "Genre": header.category if profile.series else "",
        "Tags": _listing(tags),
        "Web": header.url if profile.series else "",
        "PageCount": page_count,
        "LanguageISO": _language(header),
        "Format": "One-Shot" if profile.series else "",
        "Manga": "YesAndRightToLeft" if _is_right_to_left(header, profile) else "",
        "Characters": _listing(header.tag_values("character")),
        "AgeRating": profile.age_rating or "",
    }
    root = ElementTree.Element("ComicInfo")
    for name, value in elements.items():
        if text := _FORBIDDEN.sub("", str(value)).strip():
            ElementTree.SubElement(root, name).text = text
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return xml


def _listing(values: list[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, values)))


def _is_right_to_left(header: Header, profile: Profile) -> bool:
    """True if the setting covers all books, or names this book's language or its code."""
    if isinstance(languages := profile.right_to_left, bool):
        return languages
    names = [name.casefold() for name in header.tag_values("language")]
    return not {*languages}.isdisjoint([*names, _language(header).casefold()])


def _language(header: Header) -> str:
    """Return the code of the first language tag that is a language, unlike `translated`."""
    return next(filter(None, map(language_code, header.tag_values("language"))), "")
