"""Which folders are local books, judged by names alone."""

import os
import re
from collections.abc import Collection

from h2hdb_ingest.errors import NotImportedError
from h2hdb_ingest.policy.names import collision_key, gid_of, leaf
from h2hdb_ingest.policy.pages import image_suffix
from h2hdb_ingest.scan.folder import NO_METADATA_YET

_LOOSE_IMAGES = NotImportedError(
    "It has images that lie directly in the download folder", "Move them into a folder."
)
_SINGLE_IMAGE = NotImportedError(
    "It has a single image beside other books",
    "If that is a book, move it into a folder of its own. If it is a cover, name it so.",
)
_HIDDEN_FOLDER = NotImportedError(
    "It is in a hidden folder, which is where programs keep their thumbnails",
    "Take the dot off that folder's name, or add the name to paths.ignore.",
)
UNFINISHED = NotImportedError(
    NO_METADATA_YET.cause,
    "Let the download finish. If it is a local book, take the number out of its name.",
)
_ARTWORK = re.compile(
    r"(.*[ _.-])?(cover|poster|banner|thumb(nail)?|fanart|backdrop|logo|表紙)s?[ _.-]?\d*"
    r"|(folder|default|series|front|back|background)[ _.-]?\d*"
)
_EXTRAS = re.compile(r"_?(extras?|omake|bonus|credits?|covers?|textless|おまけ|特典)")
# A chapter's number or a year, such as `002`, `1984` or `Name [01]`.
_SMALL_NUMBER = re.compile(r"[0-9]{1,4}|.*\[0[0-9]+\][^\[]*")


def count_pages(locator: str, files: Collection[str], others: Collection[str]) -> int:
    """Count a folder's images, apart from the covers of its subfolders and archives, `others`."""
    stems = [_stem(name) for name in files if image_suffix(name)]
    if len(stems) > 1 and not others:
        return len(stems)
    titles = {*map(_stem, others), *map(collision_key, [*others, leaf(locator)])} if others else ()
    return sum(not (stem in titles or _ARTWORK.fullmatch(stem)) for stem in stems)


def why_not_a_book(locator: str, pages: int, others: Collection[str]) -> NotImportedError | None:
    if not locator:
        return _LOOSE_IMAGES
    if any(name.startswith(".") for name in locator.split("/")):
        return _HIDDEN_FOLDER
    return _SINGLE_IMAGE if pages == 1 and others else None


def is_named_like_a_download(locator: str) -> bool:
    return gid_of(locator) is not None and not _SMALL_NUMBER.fullmatch(leaf(locator))


def holds_extras(name: str) -> bool:
    """True for a subfolder that belongs to the book around it."""
    return _EXTRAS.fullmatch(collision_key(name)) is not None


def _stem(name: str) -> str:
    return collision_key(os.path.splitext(name)[0])
