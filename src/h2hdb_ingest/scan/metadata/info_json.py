"""Reads the info.json of gallery-dl or eze, or the JSON file that gallery-dl puts beside a page.

None of them has a download time, and only gallery-dl's has a page count.
"""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

import pydantic_core
from pydantic import BaseModel, Field, ValidationError

from h2hdb_ingest.model import NO_ID
from h2hdb_ingest.policy.comicinfo import ELEMENTS, date_elements, valid_values
from h2hdb_ingest.policy.languages import language_name
from h2hdb_ingest.policy.pages import image_suffix
from h2hdb_ingest.scan.metadata.common import (
    GalleryContext,
    Metadata,
    decode_text,
    gallery_url,
    parse_error,
    parse_number,
    parse_tags,
    parse_time,
)

NAME = "info.json"
# Only these sites' gallery numbers are gids.
_GID_SITES = ("exhentai", "e-hentai", "ehentai")
_EZE_TIME = "{:04}-{:02}-{:02} {:02}:{:02}:{:02}"
_TAG_NAMES = {
    **{name: name for name in ("artist", "author", "group", "parody")},
    **{f"{name}s": name for name in ("artist", "author", "group", "character")},
}


class _Fields(BaseModel, coerce_numbers_to_str=True):
    gid: Annotated[str, Field(pattern="^[0-9]{1,30}$")]
    token: str | None = None
    title: str | None = None
    language: str | None = None
    tags: list[str] | dict[str, list[str]] | None = None


class _GalleryDlFields(_Fields):
    title_jpn: str | None = None
    uploader: str | None = None
    date: str | None = None
    eh_category: str | None = None
    filecount: int | None = None


class _EzeFields(_Fields):
    title_original: str | None = None
    category: str | None = None
    upload_date: tuple[int, int, int, int, int, int] | None = None


def is_sidecar(name: str, suffixes: tuple[str, ...] = ("json",)) -> bool:
    """True for a page's name followed by one of these extensions, such as `1.jpg.json`."""
    page, _, suffix = name.rpartition(".")
    return suffix.lower() in suffixes and image_suffix(page) is not None


def read(data: bytes, context: GalleryContext) -> Metadata | None:
    try:
        document = pydantic_core.from_json(decode_text(data, context.file_name))
    except ValueError as error:
        raise parse_error(context.file_name, None, f"it is not sound JSON: {error}") from None
    match document:
        case {"category": site} if _has_gids(site):
            return _from_gallery_dl(document, context)
        case {"gallery_info": {"source": {"site": site} as source} as fields} if _has_gids(site):
            return _from_eze({**fields, **source}, context)
        case {"gallery_info": dict(fields)} | dict(fields) if "category" in fields:
            return _from_other_site(fields, context) if context.may_be_local else None
    return None


def _has_gids(site: object) -> bool:
    return str(site).strip().lower() in _GID_SITES


def _from_gallery_dl(fields: dict[str, object], context: GalleryContext) -> Metadata:
    info = _validate(_GalleryDlFields, fields, context.file_name)
    header = context.header(
        int(info.gid),
        title=info.title or info.title_jpn,
        original_title=info.title_jpn,
        uploader=info.uploader,
        uploaded=info.date and parse_time(info.date, context.file_name),
        tags=parse_tags(info.tags or [], language=info.language or ""),
        category=info.eh_category,
        url=gallery_url(info.gid, info.token),
    )
    return Metadata(header, info.filecount, is_fallback=is_sidecar(context.file_name))


def _from_eze(fields: dict[str, object], context: GalleryContext) -> Metadata:
    info = _validate(_EzeFields, fields, context.file_name)
    uploaded = info.upload_date and _EZE_TIME.format(*info.upload_date)
    header = context.header(
        int(info.gid),
        title=info.title or info.title_original,
        original_title=info.title_original,
        uploaded=uploaded and parse_time(uploaded, context.file_name),
        tags=parse_tags(info.tags or [], language=info.language or ""),
        # eze writes it in lower case, unlike the site and the other downloaders.
        category=(info.category or "").title().replace(" Cg", " CG"),
        url=gallery_url(info.gid, info.token),
    )
    return Metadata(header, is_fallback=True)


def _validate[T: BaseModel](model: type[T], fields: dict[str, object], name: str) -> T:
    """Validate a file's fields. An empty text counts as absent."""
    try:
        return model.model_validate({key: value for key, value in fields.items() if value != ""})
    except ValidationError as error:
        problem = error.errors()[0]
        raise parse_error(name, None, f"{problem['loc'][0]}: {problem['msg']}") from None


def _from_other_site(fields: dict[str, object], context: GalleryContext) -> Metadata:
    """Each site has its own fields and types, so one that cannot be understood is left out."""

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
