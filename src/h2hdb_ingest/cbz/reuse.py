"""Taking pages that are already encoded from a gallery's previous book."""

import hashlib
import itertools
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from h2hdb_ingest.cbz.job import BookJob, EarlierBook
from h2hdb_ingest.cbz.manifest import read_manifest
from h2hdb_ingest.model import GALLERYINFO, Member, SourceFile
from h2hdb_ingest.policy.digests import content_digest
from h2hdb_ingest.policy.manifests import digests_in, has_pages_of
from h2hdb_ingest.policy.names import artifact_sha256
from h2hdb_ingest.policy.pages import claimed_suffix

# The list of members is held in memory, so a giant book is encoded afresh.
_MAX_FILES = 10_000
_MAX_GUESSES = 4096
# A page is read outside the memory budget, so a large one is encoded afresh too.
_MAX_BYTES = 16 << 20

type EarlierPages = Callable[[SourceFile], bytes | None]


@contextmanager
def earlier_pages(job: BookJob) -> Iterator[EarlierPages]:
    """Looks up what the previous book made of a file. Any doubt about that book gives None."""

    def look_up(file: SourceFile) -> bytes | None:
        with suppress(OSError, zipfile.BadZipFile):
            if (name := names.get(file.sha256)) and book.getinfo(name).file_size <= _MAX_BYTES:
                return book.read(name)
        return None

    names: dict[str, str] = {}
    with ExitStack() as stack:
        with suppress(OSError):
            earlier = job.earlier if job.profile.format != "original" else None
            if earlier and (members := _few_members(earlier)):
                file = stack.enter_context(earlier.path.open("rb"))
                if has_pages_of(read_manifest(earlier.path), job.profile) and (
                    hashlib.file_digest(file, "sha256").hexdigest()
                    == artifact_sha256(earlier.path.name)
                ):
                    book = stack.enter_context(zipfile.ZipFile(file))
                    names = _page_names(book, members)
        yield look_up


def _few_members(earlier: EarlierBook) -> list[Member]:
    members = list(itertools.islice(earlier.members, _MAX_FILES))
    return [m for m in members if m.file.name != GALLERYINFO] if len(members) < _MAX_FILES else []


def _page_names(book: zipfile.ZipFile, members: list[Member]) -> dict[str, str]:
    """Each page's name in the book, by the hash of its source."""
    if (content := digests_in(book.comment.decode("latin-1"))[1]) is None:
        return {}
    names = book.namelist()
    extras = {_hash_of(book, name) for name in names if name.startswith("extra-")}
    hashes = [
        file.sha256
        for file in _files_in_book(members, content)
        if claimed_suffix(file.disk_name) or file.sha256 not in extras
    ]
    pages = [name for name in names if name[0].isdigit()]
    return dict(zip(hashes, pages, strict=True)) if len(hashes) == len(pages) else {}


def _hash_of(book: zipfile.ZipFile, name: str) -> str:
    digest = hashlib.sha256()
    with book.open(name) as member:
        while block := member.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _files_in_book(members: list[Member], content: str) -> list[SourceFile]:
    # No record says what was spam when it was built, but its digest confirms a guess.
    spam = sorted({member.file.sha256 for member in members if member.excluded})
    others = sorted({member.file.sha256 for member in members if not member.excluded})
    guesses = itertools.chain(
        (part for size in range(len(spam), -1, -1) for part in itertools.combinations(spam, size)),
        ((*spam, *more) for size in (1, 2) for more in itertools.combinations(others, size)),
    )
    for dropped in itertools.islice(guesses, _MAX_GUESSES):
        files = [member.file for member in members if member.file.sha256 not in dropped]
        if content_digest(file.sha256 for file in files) == content:
            return files
    return []
