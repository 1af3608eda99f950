"""The limits of the core and of MariaDB, checked before any work is spent on a gallery."""

import itertools
from dataclasses import replace

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import Header, Tag
from h2hdb_ingest.policy.names import as_text

# The largest member that a book can hold without ZIP64 sizes.
MAX_FILE_BYTES = 2**32 - 2
MAX_TAGS = 2000
_MAX_TEXT_BYTES = 65_535
_MAX_TAG = 191
_MAX_LANGUAGE = 64


def locator_problem(locator: str) -> GalleryError | None:
    """Return why the catalog cannot store this locator, or None if it can."""
    if not locator:
        # The core prints `rm -rf` for locators, so the root must never become one.
        return GalleryError(
            "galleryinfo.txt lies directly in the download folder",
            "Move it and its pages into a folder named 'Title [gid]'.",
        )
    if as_text(locator) != locator:
        return GalleryError("The folder's path is not valid UTF-8", "Rename the folder.")
    return None


def require_gid(gid: int, max_gid: int) -> None:
    if not 1 <= gid <= max_gid:
        remedy = "Correct the name or the metadata that it comes from."
        raise GalleryError(f"The gid {gid} is not between 1 and {max_gid}", remedy)


def require_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        cause = f"{as_text(name)} has {size:,} bytes, and the limit is {limit:,}"
        raise GalleryError(cause, "Remove the file or make it smaller.")


def fit_header(header: Header, source: str) -> tuple[Header, tuple[str, ...]]:
    """Truncate a header to the catalog's limits. Also return a warning for each field cut."""
    fitted = replace(
        header,
        title=_fit_title(header.title),
        comment=_fit_text(header.comment),
        uploader=_fit_text(header.uploader),
        category=header.category[:_MAX_TAG],
        tags=tuple(dict.fromkeys(map(_fit_tag, header.tags[:MAX_TAGS]))),
    )
    return fitted, tuple(
        f"{source}: shortened the {field} to fit the catalog"
        for field in ("title", "comment", "uploader", "tags")
        if getattr(fitted, field) != getattr(header, field)
    )


def _fit_title(title: str) -> str:
    # The core also stores its casefold, which can be three times as long.
    title = _fit_text(title)
    if len(title.casefold().encode()) <= _MAX_TEXT_BYTES:
        return title
    sizes = itertools.accumulate(len(character.casefold().encode()) for character in title)
    return title[: sum(size <= _MAX_TEXT_BYTES for size in sizes)]


def _fit_text(text: str) -> str:
    return text.encode()[:_MAX_TEXT_BYTES].decode(errors="ignore")


def _fit_tag(tag: Tag) -> Tag:
    limit = _MAX_LANGUAGE if tag.name == "language" else _MAX_TAG
    return Tag(tag.name[:_MAX_TAG].rstrip(), tag.value[:limit].rstrip())
