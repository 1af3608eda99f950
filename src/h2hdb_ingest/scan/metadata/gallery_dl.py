"""Reads gallery-dl's info.json, or the JSON file beside a page. Neither has a download time."""

from pydantic import BaseModel

from h2hdb_ingest.policy.pages import image_suffix
from h2hdb_ingest.scan.metadata.common import (
    GalleryContext,
    GidText,
    Metadata,
    gallery_url,
    is_gid_site,
    parse_fields,
    parse_json,
    parse_tags,
    parse_time,
)

NAME = "info.json"


class _Info(BaseModel, coerce_numbers_to_str=True):
    gid: GidText
    token: str | None = None
    title: str | None = None
    title_jpn: str | None = None
    uploader: str | None = None
    date: str | None = None
    eh_category: str | None = None
    language: str | None = None
    filecount: int | None = None
    tags: list[str] | dict[str, list[str]] | None = None


def is_sidecar(name: str, suffixes: tuple[str, ...] = ("json",)) -> bool:
    """True for a page's name followed by one of these extensions, such as `1.jpg.json`."""
    page, _, suffix = name.rpartition(".")
    return suffix.lower() in suffixes and image_suffix(page) is not None


def read(data: bytes, context: GalleryContext) -> Metadata | None:
    document = parse_json(data, context.file_name)
    if not (isinstance(document, dict) and is_gid_site(document.get("category"))):
        return None
    info = parse_fields(_Info, document, context.file_name)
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
    return Metadata(header, info.filecount)
