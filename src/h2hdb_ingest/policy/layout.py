"""Expanding the `cbz_folders` template into folder names that are valid on any network share."""

import hashlib
import re
import unicodedata

from h2hdb_ingest.model import LayoutInput, Profile
from h2hdb_ingest.policy.edits import NO_EDITS, Edits
from h2hdb_ingest.policy.languages import NOT_LANGUAGES
from h2hdb_ingest.policy.metadata import book_metadata, first_by_alphabet
from h2hdb_ingest.policy.names import UNPRINTABLE

UNKNOWN = "Unknown"
_ILLEGAL = re.compile(rf'[/\\:*?"<>|{UNPRINTABLE}]')
# Windows device names, and the folders that a NAS hides or Komga skips.
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(?=\s*(\.|$))|[@#](?=eadir$|recycle$|snapshot$)", re.I
)


def templated_folders(
    template: str, book: LayoutInput, profile: Profile, max_bytes: int, edits: Edits = NO_EDITS
) -> list[str]:
    metadata = book_metadata(book.load_header(), book.locator, profile, edits)
    stem = book.name.removesuffix(".cbz")
    values = {
        "name": stem,
        "title": metadata.title or stem,
        "gid": str(metadata.gid),
        "series": metadata.series.folder,
        "language": first_by_alphabet({*metadata.languages} - NOT_LANGUAGES),
        **{
            name: first_by_alphabet({*metadata.tag_values(name)})
            for name in ("artist", "group", "parody")
        },
        **dict.fromkeys(("year", "month", "day"), ""),
        **{part.lower(): value.zfill(2) for part, value in metadata.date.items()},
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
