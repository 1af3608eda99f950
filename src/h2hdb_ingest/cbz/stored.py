"""Reading a stored book: its manifest, its record and its encoded pages. These functions block."""

import hashlib
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, cast

from h2hdb_ingest.cbz.comicinfo import comicinfo
from h2hdb_ingest.model import (
    COMICINFO,
    GALLERYINFO,
    BookMetadata,
    BookRecord,
    Member,
    Profile,
    SourceFile,
)
from h2hdb_ingest.policy.digests import ManifestDigest, compact_json, content_digest
from h2hdb_ingest.policy.manifests import digests_in, has_pages_of
from h2hdb_ingest.policy.names import artifact_sha256, leaf
from h2hdb_ingest.policy.pages import image_suffix
from h2hdb_ingest.sources.archive import DECOMPRESSION_ERRORS

_TAIL_BYTES = 4096
_END_RECORD, _END_RECORD_BYTES = b"PK\5\6", 22
# The list of members is held in memory, so a giant book is encoded afresh.
_MAX_REUSED_PAGES = 10_000
# A page is read outside the memory budget, so a large one is encoded afresh too.
_MAX_REUSED_BYTES = 16 << 20
# What zipfile raises on a damaged archive.
UNREADABLE = (*DECOMPRESSION_ERRORS, zipfile.BadZipFile, LookupError, RuntimeError)

type EarlierPages = Callable[[SourceFile], bytes | None]


class EarlierBook(NamedTuple):
    """A gid's previous book, whose encoded pages can be reused."""

    path: Path
    record: BookRecord


def read_manifest(book: Path) -> str:
    """Return the book's ZIP comment, or "" if the book is cut short or cannot be read."""
    tail = b""
    with suppress(OSError), book.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        tail = file.read()
    end = tail[tail.rfind(_END_RECORD) :]
    length, comment = end[_END_RECORD_BYTES - 2 : _END_RECORD_BYTES], end[_END_RECORD_BYTES:]
    return comment.decode("latin-1") if int.from_bytes(length, "little") == len(comment) else ""


def has_manifest(path: Path) -> bool:
    """True if this program or its predecessor built the file."""
    return '"sourceDigest":' in read_manifest(path)


def files_digest(members: Iterable[Member]) -> str:
    """Return a digest of the files that go into a book, apart from the downloader's metadata."""
    digest = hashlib.sha256()
    for file in _included(members):
        # Pages are numbered anew, so only their order counts. Other files keep their names.
        name = None if image_suffix(file.disk_name) else leaf(file.disk_name)
        digest.update(compact_json([file.sha256, name]).encode())
    return digest.hexdigest()


def comicinfo_digest(
    metadata: BookMetadata, members: Iterable[Member], page_count: int, profile: Profile
) -> str:
    return hashlib.sha256(comicinfo(metadata, members, page_count, profile)).hexdigest()


def infer_record(
    path: Path, members: Iterable[Member], metadata: BookMetadata
) -> BookRecord | None:
    """Work out the record of a book that was built from these files before records were kept.

    Return None if the book cannot be read, or if it leaves out other files than `members` does.
    """
    with suppress(*UNREADABLE), zipfile.ZipFile(path) as book:
        _, content = digests_in(book.comment.decode("latin-1"))
        if content != content_digest(file.sha256 for file in _included(members)):
            return None
        if COMICINFO not in (names := book.namelist()):
            # A legacy book, which stands for the metadata that it was published with.
            metadata_digest = comicinfo_digest(metadata, members, 0, Profile(max_short_side=1))
            return BookRecord(files_digest(members), metadata_digest, 0, b"")
        extras = {_digest_of(book, name) for name in names if name.startswith("extra-")}
        page_sources = b"".join(
            bytes.fromhex(file.sha256)
            for file in _included(members)
            if image_suffix(file.disk_name) or file.sha256 not in extras
        )
        page_count = len(_page_names(book))
        return BookRecord(
            files_digest(members), _digest_of(book, COMICINFO), page_count, page_sources
        )
    return None


def was_built_from(path: Path, members: Iterable[Member]) -> bool:
    """True if these files, with the book's own galleryinfo.txt, give its source digest."""
    with suppress(*UNREADABLE), zipfile.ZipFile(path) as book:
        metadata, digest = _digest_of(book, GALLERYINFO), ManifestDigest()
        files = {file.name: (file.sha256, file.signature.size) for file, _ in members}
        files[GALLERYINFO] = metadata, book.getinfo(GALLERYINFO).file_size
        for name in sorted(files, key=lambda name: (name.casefold(), name)):
            digest.add(name, *files[name])
        return digest.finish(metadata) == digests_in(book.comment.decode("latin-1"))[0]
    return False


@contextmanager
def earlier_pages(earlier: EarlierBook | None, profile: Profile) -> Iterator[EarlierPages]:
    """Yield a function that returns what the gallery's previous book made of a file, or None."""

    def look_up(file: SourceFile) -> bytes | None:
        with suppress(*UNREADABLE):
            if book and (member := pages[file.sha256]).file_size <= _MAX_REUSED_BYTES:
                return book.read(member)
        return None

    book, pages = None, {}
    with ExitStack() as stack:
        with suppress(*UNREADABLE):
            if earlier and _has_reusable_pages(*earlier, profile):
                book = stack.enter_context(zipfile.ZipFile(earlier.path))
                members = map(book.getinfo, _page_names(book))
                pages = dict(zip(earlier.record.page_hashes(), members, strict=True))
        yield look_up


def _has_reusable_pages(path: Path, record: BookRecord, profile: Profile) -> bool:
    if profile.format == "original" or not has_pages_of(read_manifest(path), profile):
        return False
    if record.page_count >= _MAX_REUSED_PAGES or len(record.page_hashes()) != record.page_count:
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == artifact_sha256(path.name)


def _included(members: Iterable[Member]) -> Iterator[SourceFile]:
    return (file for file, excluded in members if not excluded and file.name != GALLERYINFO)


def _page_names(book: zipfile.ZipFile) -> list[str]:
    return [name for name in book.namelist() if name[0].isdigit()]


def _digest_of(book: zipfile.ZipFile, name: str) -> str:
    with book.open(name) as member:
        return hashlib.file_digest(cast(zipfile.ZipExtFile, member), "sha256").hexdigest()
