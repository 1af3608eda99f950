"""Reads gallery-dl's info.json, which has no download time."""

from typing import Annotated

import pydantic_core
from pydantic import BaseModel, Field, ValidationError

from h2hdb_ingest.scan.metadata.common import (
    GalleryContext,
    Metadata,
    decode_text,
    parse_error,
    parse_tags,
    parse_time,
)

NAME = "info.json"
_SITES = ("exhentai", "e-hentai", "ehentai")


class _Info(BaseModel, coerce_numbers_to_str=True):
    gid: Annotated[str, Field(pattern="^[0-9]{1,30}$")]
    token: str | None = None
    title: str | None = None
    title_jpn: str | None = None
    uploader: str | None = None
    date: str | None = None
    eh_category: str | None = None
    language: str | None = None
    filecount: int | None = None
    tags: list[str] | dict[str, list[str]] | None = None


def read(data: bytes, context: GalleryContext) -> Metadata | None:
    try:
        document = pydantic_core.from_json(decode_text(data, NAME))
    except ValueError as error:
        raise parse_error(NAME, None, f"it is not sound JSON: {error}") from None
    site = document.get("category") if isinstance(document, dict) else None
    if str(site).strip().lower() not in _SITES:
        return None
    try:
        info = _Info.model_validate({key: value for key, value in document.items() if value != ""})
    except ValidationError as error:
        problem = error.errors()[0]
        raise parse_error(NAME, None, f"{problem['loc'][0]}: {problem['msg']}") from None
    tags = info.tags or []
    if isinstance(tags, dict):
        tags = [f"{name}:{value}" for name, values in tags.items() for value in values]
    header = context.header(
        int(info.gid),
        title=info.title or info.title_jpn,
        uploader=info.uploader,
        uploaded=info.date and parse_time(info.date, NAME),
        tags=parse_tags(tags, language=info.language or ""),
        category=info.eh_category,
        url=info.token and f"https://e-hentai.org/g/{info.gid}/{info.token}/",
    )
    return Metadata(header, info.filecount)
