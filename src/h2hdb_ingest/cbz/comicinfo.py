"""ComicInfo.xml, as Komga, Kavita and LANraragi read it."""

import re
from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

from h2hdb_ingest.model import UNTAGGED, BookMetadata, Member, Profile
from h2hdb_ingest.policy.comicinfo import ELEMENTS, PAGE_SIZES, TAG_LISTS
from h2hdb_ingest.policy.languages import language_code
from h2hdb_ingest.policy.names import leaf
from h2hdb_ingest.policy.pages import may_be_page

# Control characters, and whatever else XML 1.0 forbids.
_FORBIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def comicinfo(
    metadata: BookMetadata, members: Iterable[Member], page_count: int, profile: Profile
) -> bytes:
    """Return the file's bytes. What the source states replaces tags, and settings replace both."""
    elements = {
        **{
            name: _listing(metadata.tag_values(*TAG_LISTS[name]))
            for name in ("Writer", "Penciller", "Characters")
        },
        **metadata.elements,
        "LanguageISO": metadata.elements.get("LanguageISO") or _language(metadata),
        "Notes": _notes(metadata),
        "Tags": _tags(metadata),
        "PageCount": page_count,
        **_from_settings(metadata, profile),
    }
    root = ElementTree.Element("ComicInfo")
    for name in ELEMENTS:
        if name == "Pages" and metadata.pages:
            pages = ElementTree.SubElement(root, name)
            for page in _pages(metadata, members, page_count, profile):
                ElementTree.SubElement(pages, "Page", page)
        elif text := _FORBIDDEN.sub("", str(elements.get(name, ""))).strip():
            ElementTree.SubElement(root, name).text = text
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return xml


def _from_settings(metadata: BookMetadata, profile: Profile) -> dict[str, object]:
    elements: dict[str, object] = {}
    if profile.series == "grouped":
        series = metadata.series
        elements = {"Series": series.name, "Number": series.number, "Volume": series.volume}
    elif profile.series:
        elements = {"Series": metadata.edited.get("Series") or metadata.title or metadata.gid}
        if not any(metadata.edited.values()):
            elements |= {"Count": 1, "Format": "One-Shot"}
    if _is_right_to_left(metadata, profile):
        elements["Manga"] = "YesAndRightToLeft"
    elements["AgeRating"] = profile.age_rating
    return {name: value for name, value in elements.items() if value is not None}


def _notes(metadata: BookMetadata) -> str:
    # The gid is in Notes, since Number would mean an issue number.
    notes, gid = metadata.elements.get("Notes", ""), f"gid:{metadata.gid}"
    return notes if gid in notes.split() else f"{notes}\n{gid}"


def _tags(metadata: BookMetadata) -> str:
    stated = map(str.strip, metadata.elements.get("Tags", "").split(","))
    own = (t.value if t.name == UNTAGGED else f"{t.name}:{t.value}" for t in metadata.tags)
    return _listing([*stated, *own])


def _pages(
    metadata: BookMetadata, members: Iterable[Member], page_count: int, profile: Profile
) -> Iterator[dict[str, str]]:
    """Yield the attributes of the source's pages that the book keeps, with their new numbers."""
    stated = {int(page["Image"]): page for page in metadata.pages}
    outdated = () if profile.format == "original" else PAGE_SIZES
    exclusions = (excluded for file, excluded in members if may_be_page(leaf(file.disk_name)))
    kept = (old for old, excluded in enumerate(exclusions) if not excluded)
    for new, old in zip(range(page_count), kept, strict=False):
        if page := stated.get(old):
            yield {name: page[name] for name in page if name not in outdated} | {"Image": str(new)}


def _listing(values: list[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, values)))


def _is_right_to_left(metadata: BookMetadata, profile: Profile) -> bool:
    """True if the setting covers all books, or names this book's language or its code."""
    if isinstance(languages := profile.right_to_left, bool):
        return languages
    names = [*metadata.languages, _language(metadata)]
    return not {*languages}.isdisjoint(map(str.casefold, names))


def _language(metadata: BookMetadata) -> str:
    """Return the code of the first language tag that is a language, unlike `translated`."""
    return next(filter(None, map(language_code, metadata.languages)), "")
