"""Reads eze's info.json. Only its full form has a gid, and it has no page count."""

from pydantic import BaseModel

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
_TIME = "{:04}-{:02}-{:02} {:02}:{:02}:{:02}"


class _Info(BaseModel, coerce_numbers_to_str=True):
    gid: GidText
    token: str | None = None
    title: str | None = None
    title_original: str | None = None
    category: str | None = None
    language: str | None = None
    upload_date: tuple[int, int, int, int, int, int] | None = None
    tags: list[str] | dict[str, list[str]] | None = None


def read(data: bytes, context: GalleryContext) -> Metadata | None:
    match parse_json(data, NAME):
        case {"gallery_info": {"source": {"site": site} as source} as fields} if is_gid_site(site):
            info = parse_fields(_Info, {**fields, **source}, NAME)
        case _:
            return None
    header = context.header(
        int(info.gid),
        title=info.title or info.title_original,
        original_title=info.title_original,
        uploaded=info.upload_date and parse_time(_TIME.format(*info.upload_date), NAME),
        tags=parse_tags(info.tags or [], language=info.language or ""),
        # eze writes it in lower case, unlike the site and the other downloaders.
        category=(info.category or "").title().replace(" Cg", " CG"),
        url=gallery_url(info.gid, info.token),
    )
    return Metadata(header)
