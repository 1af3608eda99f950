"""Reads the JSON that gallery-dl or eze writes for a site whose IDs are not gids.

Each site has its own fields and types, so a field that cannot be understood is left out.
"""

from contextlib import suppress
from datetime import UTC, datetime

from h2hdb_ingest.model import NO_ID
from h2hdb_ingest.policy.comicinfo import ELEMENTS, date_elements, valid_values
from h2hdb_ingest.policy.languages import language_name
from h2hdb_ingest.scan.metadata.common import (
    GalleryContext,
    Metadata,
    parse_json,
    parse_number,
    parse_tags,
)

_TAG_NAMES = {
    **{name: name for name in ("artist", "author", "group", "parody")},
    **{f"{name}s": name for name in ("artist", "author", "group", "character")},
}


def read(data: bytes, context: GalleryContext) -> Metadata | None:
    match parse_json(data, context.file_name) if context.may_be_local else None:
        case {"gallery_info": dict(fields)} | dict(fields) if "category" in fields:
            return _metadata(fields, context)
    return None


def _metadata(fields: dict[str, object], context: GalleryContext) -> Metadata:
    def text(*keys: str) -> str:
        return next(filter(None, (", ".join(_texts(fields.get(key))) for key in keys)), "")

    elements = {
        "Series": text("manga", "comic"),
        "Volume": text("volume").lstrip("0"),  # gallery-dl writes 0 for none.
        "Number": text("chapter", "episode", "issue") + text("chapter_minor"),
        **_date(text("date")),
    }
    if elements["Series"]:  # On a site for serials, the group is the translator.
        elements["Translator"] = ", ".join(_texts(fields.pop("group", None)))
    tags = [f"{name}:{tag}" for key, name in _TAG_NAMES.items() for tag in _texts(fields.get(key))]
    header = context.header(
        NO_ID,
        title=text("title", "title_en", "title_jpn", "title_ja", "title_original"),
        original_title=text("title_jpn", "title_ja", "title_original"),
        comment=text("description"),
        uploader=text("uploader"),
        tags=parse_tags(
            [*tags, *_texts(fields.get("tags"))],
            language=language_name(text("lang")) or text("language"),
        ),
        elements=valid_values(elements, ELEMENTS),
        elements_from=context.file_name,
    )
    return Metadata(header, parse_number(text("count")))


def _texts(value: object) -> list[str]:
    """Flatten a text, a number, a list of them, or lists by namespace."""
    match value:
        case list():
            return [text for item in value if not isinstance(item, dict) for text in _texts(item)]
        case dict():
            return [f"{name}:{text}" for name, items in value.items() for text in _texts(items)]
        case str() | int() | float() if text := str(value).strip():
            return [text]
    return []


def _date(text: str) -> dict[str, str]:
    """Read a date that is in ISO format or a Unix time."""
    with suppress(ValueError, OverflowError, OSError):
        is_unix = text.isdigit() and len(text) > len("YYYYMMDD")
        return date_elements(
            datetime.fromtimestamp(int(text), UTC) if is_unix else datetime.fromisoformat(text)
        )
    return {}
