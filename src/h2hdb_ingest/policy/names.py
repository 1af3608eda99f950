"""Names: of galleries and files in the catalog, of artifacts, and of books in Komga."""

import hashlib
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from datetime import datetime

MAX_NAME = 255

_GID = re.compile(r"\[\s*([0-9]+)(?:-[0-9]+x)?\s*\][^\[]*\Z|\A([0-9]+)(?:-[0-9]+x)?\Z")
_UNSTORABLE = re.compile(r"[\\\udc80-\udcff]")
# Controls, line separators, and the marks that make a name read as another.
_UNSHOWABLE = re.compile(r"[\\\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_ARTIFACT = re.compile(r"([1-9][0-9]*)-([0-9a-f]{64})(?:-[0-9a-f]{32})?\.cbz")
_DIGITS = re.compile(r"\d+")
_GROUPS = {"flat": "", "date-yyyy": "%Y/", "date-yyyy-mm": "%Y/%m/", "date-yyyy-mm-dd": "%Y/%m/%d/"}


def leaf(locator: str) -> str:
    return locator.rpartition("/")[2]


def gid_of(locator: str) -> int | None:
    """The gid in `Title [123]`, `Title [123-1280x] (copy)`, `123` or `123-1280x`."""
    match = _GID.search(leaf(locator).strip())
    return int(match[1] or match[2]) if match else None


def as_text(name: str) -> str:
    """A name from the disk with any bytes that are not UTF-8 spelled out."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def storable_name(name: str) -> str:
    """`name`, or an alias if either of the core's databases would refuse or confuse it."""
    plain = not _UNSTORABLE.search(name) and not name.endswith(" ")
    return name if plain and len(name.casefold()) <= MAX_NAME else alias(name)


def alias(locator: str) -> str:
    """A storable name that belongs to this one path."""
    mark = hashlib.sha256(os.fsencode(locator)).hexdigest()[:8]
    name = _UNSTORABLE.sub("_", leaf(locator))
    while len(name.casefold()) > MAX_NAME - len(mark) - 2:
        name = name[1:]
    return f"~{mark} {name}".rstrip()


def reading_order(name: str) -> bytes:
    """Sorts `2` before `10` and `1` before `1a`; the name's own bytes break ties."""
    stem = os.path.splitext(unicodedata.normalize("NFKC", name).casefold())[0]
    numbered = _DIGITS.sub(_sortable_number, stem)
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
    """The names that a book may have in Komga, best first."""
    title = _UNSHOWABLE.sub("_", leaf(locator))
    numbered = (f" [{gid}-{number}]" for number in itertools.count(2))
    for suffix in itertools.chain(["", f" [{gid}]"], numbered):
        tail = f"{title}{suffix}.cbz".encode()[-max_bytes:]
        yield tail.decode(errors="ignore").lstrip(".")  # Komga hides a name with a leading dot.


def collision_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def stays_inside(name: str) -> bool:
    """Is this a plain relative path, with no way out of its root?"""
    return "\0" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))
