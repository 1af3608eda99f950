"""Reads ComicInfo.xml as EhViewer's FooIbar fork writes it. The gid comes from `Web`."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import override
from xml.etree import ElementTree

from h2hdb_ingest.policy.languages import language_name
from h2hdb_ingest.scan.metadata.common import (
    GALLERY_URL,
    GalleryContext,
    Metadata,
    parse_error,
    parse_number,
    parse_tags,
)

NAME = "ComicInfo.xml"
_MAX_DEPTH = 32
_TAG_NAMES = {
    "Writer": "group",
    "Penciller": "artist",
    "Teams": "parody",
    "Characters": "character",
    "Genre": "other",
    "Tags": "untagged",
}
_SHORT_NAMES = {"f": "female", "m": "male", "x": "mixed"}


class _Builder(ElementTree.TreeBuilder):
    """A tree builder that refuses a DOCTYPE and deep nesting."""

    _depth = 0

    def doctype(self, *_: object) -> None:
        raise parse_error(NAME, None, "it has a DOCTYPE, and entities are not read")

    @override
    def start(self, tag: str, attrs: dict[str, str], /) -> ElementTree.Element:
        if (depth := self._depth + 1) > _MAX_DEPTH:
            raise parse_error(NAME, None, f"it is nested more than {_MAX_DEPTH} deep")
        self._depth = depth
        return super().start(tag, attrs)

    @override
    def end(self, tag: str, /) -> ElementTree.Element:
        self._depth -= 1
        return super().end(tag)


def read(data: bytes, context: GalleryContext) -> Metadata | None:
    try:
        root = ElementTree.fromstring(data.lstrip(), ElementTree.XMLParser(target=_Builder()))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise parse_error(NAME, None, f"it is not sound XML: {error}") from None
    fields = {element.tag.rpartition("}")[2]: (element.text or "").strip() for element in root}
    if not (url := GALLERY_URL.search(fields.get("Web", ""))):
        return None
    header = context.header(
        int(url[1]),
        title=fields.get("Title") or fields.get("Series") or fields.get("AlternateSeries"),
        comment=fields.get("Summary"),
        uploaded=_date(fields),
        tags=parse_tags(_tags(fields), language=_language(fields.get("LanguageISO", ""))),
        url=url[0],
    )
    return Metadata(header, parse_number(fields.get("PageCount", "")))


def _tags(fields: dict[str, str]) -> Iterator[str]:
    for element, name in _TAG_NAMES.items():
        for value in filter(str.strip, fields.get(element, "").split(",")):
            own_name, colon, rest = value.partition(":")
            if colon and element in ("Genre", "Tags"):
                yield f"{_SHORT_NAMES.get(own_name.strip(), own_name)}:{rest}"
            else:
                yield f"{name}:{value}"


def _date(fields: dict[str, str]) -> datetime | None:
    with suppress(KeyError, ValueError, OverflowError):  # The schema uses -1 for unknown.
        date = datetime(int(fields["Year"]), int(fields["Month"]), int(fields["Day"]), tzinfo=UTC)
        return date if 1900 <= date.year < 3000 else None
    return None


def _language(code: str) -> str:
    return language_name(code.partition("-")[0].lower())
