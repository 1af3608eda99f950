"""Expanding the `cbz_folders` template into folder names that are valid on any network share."""

import hashlib
import re
import unicodedata

from h2hdb_ingest.model import UNKNOWN_UPLOAD, LayoutInput
from h2hdb_ingest.policy.names import UNPRINTABLE

UNKNOWN = "Unknown"
_ILLEGAL = re.compile(rf'[/\\:*?"<>|{UNPRINTABLE}]')
# Windows device names, and the folders that a NAS hides or Komga skips.
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(?=\s*(\.|$))|[@#](?=eadir$|recycle$|snapshot$)", re.I
)
_NOT_LANGUAGES = {"translated", "rewrite", "speechless", "text cleaned"}


def templated_folders(template: str, book: LayoutInput, max_bytes: int) -> list[str]:
    header, has_date = book.load_header(), book.uploaded != UNKNOWN_UPLOAD

    def first(name: str) -> str:
        # Alphabetically first, so that reordering the tags does not move the book.
        values = set(header.tag_values(name)) - {""}
        if name == "language":
            values -= _NOT_LANGUAGES
        return min(values, key=lambda value: (value.casefold(), value), default="")

    stem = book.name.removesuffix(".cbz")
    values = {
        "name": stem,
        "title": header.title or stem,
        "gid": str(header.gid),
        **{name: first(name) for name in ("artist", "group", "parody", "language")},
        **{
            name: f"{getattr(book.uploaded, name):02}" * has_date
            for name in ("year", "month", "day")
        },
    }
    fields = {name: _ILLEGAL.sub("_", value) or UNKNOWN for name, value in values.items()}
    source = "/".join(_ILLEGAL.sub("_", folder) for folder in book.locator.split("/")[:-1])
    path = template.format(**fields, source=source)
    return [_sanitize(folder, max_bytes) for folder in path.split("/") if folder]


def _sanitize(folder: str, max_bytes: int) -> str:
    name = re.sub(r"^[\s.]+", "", unicodedata.normalize("NFC", folder)).rstrip(". ") or "_"
    if reserved := _RESERVED.match(name):
        name = f"{reserved[0]}_{name[reserved.end() :]}"
    if len(encoded := name.encode()) <= max_bytes:
        return name
    suffix = f" ~{hashlib.sha256(name.casefold().encode()).hexdigest()[:8]}"
    return encoded[: max_bytes - len(suffix)].decode(errors="ignore") + suffix
