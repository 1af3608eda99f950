"""The names of galleries and files in the catalog, of artifacts, and of books in Komga."""

import hashlib
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from datetime import datetime

from h2hdb_ingest.model import FIRST_LOCAL_ID
from h2hdb_ingest.policy.formats import is_archive, without_archive_suffix
from h2hdb_ingest.policy.titles import self_contained_path

MAX_NAME = 255
# A greater gid is one that a user made up, and counting on from it could pass MariaDB's limit.
LOCAL_IDS = range(FIRST_LOCAL_ID, FIRST_LOCAL_ID + 2**30)

_GID = re.compile(r"\[\s*([0-9]+)(?:-[0-9]+x)?\s*\][^\[]*\Z|\A([0-9]+)(?:-[0-9]+x)?\Z")
_RESAMPLE = re.compile(r"\[\s*[0-9]+-([0-9]+x)\s*\][^\[]*\Z|\A[0-9]+-([0-9]+x)\Z")
_LEADING_NUMBER = re.compile(r"([0-9]+)[ -]")
_UNSTORABLE = re.compile(r"[/\\\udc80-\udcff]")
# Control characters, line separators, and bidirectional controls, which can disguise a name.
UNPRINTABLE = r"\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_ILLEGAL_IN_TITLE = re.compile(rf"[\\{UNPRINTABLE}]")
_ARTIFACT = re.compile(r"([1-9][0-9]*)-([0-9a-f]{64})(?:-[0-9a-f]{32})?\.cbz")
_DIGITS = re.compile(r"\d+")
_DECIMAL_POINT = re.compile(r"(?<=\d)\.(?=\d)")
_LAST_CHARACTER = "\U0010ffff"
_GROUPS = {"flat": "", "date-yyyy": "%Y/", "date-yyyy-mm": "%Y/%m/", "date-yyyy-mm-dd": "%Y/%m/%d/"}


def leaf(locator: str) -> str:
    return locator.rpartition("/")[2]


def gid_of(locator: str) -> int | None:
    """Return the gid in `Title [123]`, `Title [123-1280x] (copy)`, `123` or `123-1280x`."""
    match = _GID.search(leaf(locator).strip())
    return int(match[1] or match[2]) if match else None


def resample_of(locator: str) -> str | None:
    """Return the size label of a resampled download, such as `1280x`."""
    match = _RESAMPLE.search(without_archive_suffix(leaf(locator)).strip())
    return match[1] or match[2] if match else None


def gid_hint(locator: str) -> int | None:
    """Guess a gid from any downloader's naming. Use it to hold back, never to publish."""
    name = without_archive_suffix(leaf(locator))
    leading = _LEADING_NUMBER.match(name)
    gid = gid_of(name) or (int(leading[1]) if leading else None)
    return gid if gid and gid < 2**63 else None


def guessed_gid(locator: str) -> int | None:
    """Return `gid_hint`, or None for a folder whose name states its gid."""
    return gid_hint(locator) if is_archive(locator) or not gid_of(locator) else None


def as_text(name: str) -> str:
    """Return a file name with any bytes that are not UTF-8 escaped."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def storable_name(name: str) -> str:
    """Return `name`, or an alias if SQLite or MariaDB would refuse it or confuse it."""
    plain = not _UNSTORABLE.search(name) and not name.endswith(" ")
    return name if plain and len(name.casefold()) <= MAX_NAME else alias(name)


def alias(locator: str) -> str:
    """Return a storable name that is unique to this path."""
    digest = hashlib.sha256(os.fsencode(locator)).hexdigest()[:8]
    name = _UNSTORABLE.sub("_", leaf(locator))
    while len(name.casefold()) > MAX_NAME - len(digest) - 2:
        name = name[1:]
    return f"~{digest} {name}".rstrip()


def reading_order(path: str, *, point: str = _LAST_CHARACTER) -> bytes:
    """Return a sort key: `2` before `10`, `1` before `1a` before `1.5`, files before subfolders.

    A decimal point sorts as the character `point`.
    """
    *folders, name = path.split("/")
    below = b"".join(b"\2" + _natural(fold(part), part, point) + b"\0" for part in folders)
    return below + b"\1" + _natural(os.path.splitext(fold(name))[0], name, point)


def is_in_legacy_order(paths: Iterable[str]) -> bool:
    """True if releases up to 1.1.0, which sorted by name alone, gave these files the same order."""
    keys = (reading_order(path, point=".") for path in paths)
    return all(earlier < later for earlier, later in itertools.pairwise(keys))


def _natural(text: str, name: str, point: str) -> bytes:
    if "." in text:
        text = _DECIMAL_POINT.sub(point, text)
    numbered = _DIGITS.sub(_sortable_number, text)
    # The name's own bytes break ties.
    return numbered.encode(errors="surrogateescape") + b"\0" + os.fsencode(name)


def _sortable_number(match: re.Match[str]) -> str:
    digits = str(int(match[0]))
    return f"0{chr(len(digits))}{digits}"


def group_folder(grouping: str, uploaded: datetime) -> str:
    return uploaded.strftime(_GROUPS[grouping])


def artifact_gid(name: str) -> int | None:
    match = _ARTIFACT.fullmatch(leaf(name))
    return int(match[1]) if match else None


def artifact_sha256(name: str) -> str:
    return leaf(name).partition("-")[2][:64]


def friendly_names(locator: str, gid: int, max_bytes: int) -> Iterator[str]:
    """Yield the names that a book may have in Komga, best first."""
    # Names are unique in the whole catalog, and every series has a `Chapter 1`.
    is_local = gid in LOCAL_IDS and gid != gid_hint(locator)
    name = " - ".join(self_contained_path(locator)) if is_local else leaf(locator)
    title = _ILLEGAL_IN_TITLE.sub("_", name)
    numbered = (f" [{gid}-{number}]" for number in itertools.count(2))
    for suffix in itertools.chain(["", f" [{gid}]"], numbered):
        tail = f"{title}{suffix}.cbz".encode()[-max_bytes:]
        yield tail.decode(errors="ignore").lstrip(".")  # Komga hides a name with a leading dot.


def collision_key(name: str) -> str:
    """Return a key that is equal for names that some filesystem takes for the same."""
    return unicodedata.normalize("NFC", name).casefold()


def folded_stem(name: str) -> str:
    return collision_key(os.path.splitext(name)[0])


def fold(text: str) -> str:
    """Return a text that is the same in any case, width and Unicode form."""
    return unicodedata.normalize("NFKC", text).casefold()


def stays_inside(name: str) -> bool:
    """True if `name` is a plain relative path that cannot leave its root."""
    return "\0" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))
