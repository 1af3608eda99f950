"""Reads ComicInfo.xml. It gives a gid only if its `Web` is a gallery's URL."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import override
from xml.etree import ElementTree

from h2hdb_ingest.model import COMICINFO, NO_ID, UNTAGGED
from h2hdb_ingest.policy.comicinfo import (
    ANY_TAG_LISTS,
    ELEMENTS,
    PAGE_ATTRIBUTES,
    TAG_LISTS,
    valid_values,
)
from h2hdb_ingest.policy.languages import language_name
from h2hdb_ingest.scan.metadata.common import (
    GALLERY_URL,
    GalleryContext,
    Metadata,
    parse_error,
    parse_number,
    parse_tags,
)

NAME = COMICINFO.lower()
_MAX_DEPTH = 32
_LOCAL_TAG_NAMES = {"Writer": "author", "Penciller": "artist", "Tags": UNTAGGED}
# As EhViewer's FooIbar fork uses the elements.
_GALLERY_TAG_NAMES = {
    element: TAG_LISTS[element][0]
    for element in ("Writer", "Penciller", "Teams", "Characters", "Genre", "Tags")
}
_FULL_TAG_NAMES = {"f": "female", "m": "male", "x": "mixed"}
_SHORT_TAG_NAME = re.compile(r"(^|,)(\s*)([fmx])\s*:")
# A declaration of UTF-16 that can be read as ASCII is wrong. .NET programs often write one.
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)([\w-]+)""", re.I)
# Windows writes these supersets under the older names.
_SUPERSETS = {"shift_jis": "cp932", "gb2312": "gb18030", "euc-kr": "cp949"}


class _Builder(ElementTree.TreeBuilder):
    """A tree builder that refuses a DOCTYPE and deep nesting."""

    _depth = 0

    def doctype(self, *_: object) -> None:
        raise parse_error(COMICINFO, None, "it has a DOCTYPE, and entities are not read")

    @override
    def start(self, tag: str, attrs: dict[str, str], /) -> ElementTree.Element:
        if (depth := self._depth + 1) > _MAX_DEPTH:
            raise parse_error(COMICINFO, None, f"it is nested more than {_MAX_DEPTH} deep")
        self._depth = depth
        return super().start(tag, attrs)

    @override
    def end(self, tag: str, /) -> ElementTree.Element:
        self._depth -= 1
        return super().end(tag)


def read(data: bytes, context: GalleryContext) -> Metadata:
    root = _parse(data)
    texts = {_local_name(element): "".join(element.itertext()) for element in root}
    fields = valid_values(texts, ELEMENTS)
    fields |= {name: _with_full_names(fields[name]) for name in ANY_TAG_LISTS if name in fields}
    pages = (valid_values(e.attrib, PAGE_ATTRIBUTES) for e in root.iterfind("*/{*}Page"))
    language = language_name(fields.get("LanguageISO", ""))
    header = context.header(
        NO_ID,
        title=fields.get("Title"),
        comment=fields.get("Summary"),
        tags=parse_tags(_tags(fields, _LOCAL_TAG_NAMES), language=language),
        elements=fields,
        elements_from=COMICINFO,
        pages=tuple(page for page in pages if "Image" in page),
    )
    if not (url := GALLERY_URL.search(fields.get("Web", ""))):
        return Metadata(header)  # A tagger's PageCount is often out of date.
    header = replace(
        header,
        gid=int(url[1]),
        title=header.title or fields.get("Series") or fields.get("AlternateSeries", ""),
        uploaded=_date(fields) or header.uploaded,
        tags=parse_tags(_tags(fields, _GALLERY_TAG_NAMES), language=language),
        url=url[0],
    )
    return Metadata(header, parse_number(fields.get("PageCount", "")))


def _parse(data: bytes) -> ElementTree.Element:
    # Decoded here, since expat knows no multi-byte encoding but Unicode's.
    declared = _DECLARED_ENCODING.match(data)
    encoding = declared[1].decode().lower() if declared else json.detect_encoding(data)
    try:
        text = data.decode(_SUPERSETS.get(encoding, encoding))
        return ElementTree.fromstring(text.lstrip(), ElementTree.XMLParser(target=_Builder()))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise parse_error(COMICINFO, None, f"it is not sound XML: {error}") from None


def _local_name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _tags(fields: Mapping[str, str], names: Mapping[str, str]) -> Iterator[str]:
    for element, name in names.items():
        for value in filter(str.strip, fields.get(element, "").split(",")):
            yield value if ":" in value and element in ANY_TAG_LISTS else f"{name}:{value}"


def _with_full_names(tags: str) -> str:
    return _SHORT_TAG_NAME.sub(lambda m: f"{m[1]}{m[2]}{_FULL_TAG_NAMES[m[3]]}:", tags)


def _date(fields: dict[str, str]) -> datetime | None:
    with suppress(KeyError, ValueError, OverflowError):
        date = datetime(int(fields["Year"]), int(fields["Month"]), int(fields["Day"]), tzinfo=UTC)
        return date if 1900 <= date.year < 3000 else None
    return None
