"""Which folders are local books, judged by names alone."""

import re
from collections.abc import Collection

from h2hdb_ingest.errors import NotImportedError
from h2hdb_ingest.policy.names import collision_key, folded_stem, gid_of, leaf
from h2hdb_ingest.policy.pages import image_suffix
from h2hdb_ingest.scan.folder import NO_IMAGES, NO_METADATA_YET, unfinished

_LOOSE_IMAGES = NotImportedError(
    "It has images that lie directly in the download folder", "Move them into a folder."
)
_SINGLE_IMAGE = NotImportedError(
    "It has a single image beside other books",
    "If that is a book, move it into a folder of its own. If it is a cover, name it so.",
)
_ONLY_A_COVER = NotImportedError("It has only a cover", "Add its pages or its chapters.")
_HIDDEN_FOLDER = NotImportedError(
    "It is in a hidden folder, which is where programs keep their own files",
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
# A folder with more images named like covers than these allow is a book of covers.
_COVERS_PER_BOOK, _COVERS_PER_FOLDER = 2, 8
# Komga numbers the further covers of a book.
_COVER_NUMBER = re.compile(r"-[0-9]+\Z")
_EXTRAS = re.compile(r"_?(extras?|omake|bonus|credits?|covers?|textless|おまけ|特典)")
# A title that starts with a dot usually has a space, or more dots.
_HIDDEN = re.compile(r"\.[^\s.]+")
# Mihon writes `001.tmp` into `Chapter 1_tmp`.
_TEMPORARY_PAGE = re.compile(r"([0-9]+|.*\.(jpe?g|png|webp|gif))\.te?mp", re.IGNORECASE)
_TEMPORARY_FOLDER = "_tmp"
# A chapter's number or a year, such as `002`, `1984` or `Name [01]`.
_SMALL_NUMBER = re.compile(r"[0-9]{1,4}|.*\[0[0-9]+\][^\[]*")


def count_pages(locator: str, files: Collection[str], books: Collection[str]) -> int:
    """Count a folder's images, apart from the covers of the `books` in it."""
    stems = [folded_stem(name) for name in files if image_suffix(name)]
    if len(stems) > 1 and not books:
        return len(stems)
    titles = (
        {*map(folded_stem, books), *map(collision_key, [*books, leaf(locator)])} if books else ()
    )
    pages = [stem for stem in stems if not (stem in titles or _ARTWORK.fullmatch(stem))]
    pages = [stem for stem in pages if _COVER_NUMBER.sub("", stem) not in titles]
    most_covers = _COVERS_PER_BOOK * len(books) + _COVERS_PER_FOLDER
    return len(pages) if len(stems) - len(pages) <= most_covers else len(stems)


def why_not_a_book(locator: str, pages: int, books: Collection[str]) -> NotImportedError | None:
    """Return why a folder that has pages is no local book, or None if it may be one."""
    if not locator:
        return _LOOSE_IMAGES
    if is_named_like_a_download(locator):
        return UNFINISHED
    return _SINGLE_IMAGE if pages == 1 and books else None


def require_book(locator: str, pages: Collection[str], *, is_archive: bool) -> None:
    """Raise NotImportedError unless this folder or archive, which gave no gid, is a book."""
    folders = locator.split("/")[: -1 if is_archive else None]
    if any(map(_HIDDEN.fullmatch, folders)):
        raise _HIDDEN_FOLDER.copy()
    if locator.endswith(_TEMPORARY_FOLDER):
        raise unfinished(f"its name ends in {_TEMPORARY_FOLDER}")
    if not any(map(image_suffix, pages)):
        raise NO_IMAGES.copy()
    if not (is_archive or count_pages(locator, pages, ())):
        raise _ONLY_A_COVER.copy()


def is_named_like_a_download(locator: str) -> bool:
    return gid_of(locator) is not None and not _SMALL_NUMBER.fullmatch(leaf(locator))


def is_temporary_page(name: str) -> bool:
    return _TEMPORARY_PAGE.fullmatch(name) is not None


def may_be_book(name: str) -> bool:
    """False for a subfolder that belongs to the book around it."""
    return not (_EXTRAS.fullmatch(collision_key(name)) or _HIDDEN.fullmatch(name))
