"""Building one book: ComicInfo.xml, the pages in reading order, then the other files."""

import hashlib
import io
import os
import re
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from h2hdb_ingest.cbz.comicinfo import comicinfo
from h2hdb_ingest.cbz.stored import EarlierBook, EarlierPages, earlier_pages, files_digest
from h2hdb_ingest.cbz.zipwriter import ZipWriter
from h2hdb_ingest.model import COMICINFO, GALLERYINFO, BookMetadata, BookRecord, Profile, SourceFile
from h2hdb_ingest.policy.formats import is_archive, is_page_archive
from h2hdb_ingest.policy.names import as_text, leaf
from h2hdb_ingest.policy.pages import (
    MAX_PAGE_BYTES,
    NO_PAGES,
    SIGNATURE_BYTES,
    detect_suffix,
    image_suffix,
)
from h2hdb_ingest.runtime.durable import private_file, require_free_space
from h2hdb_ingest.sources.source import GalleryFiles
from h2hdb_ingest.workers.containers import unpack
from h2hdb_ingest.workers.memory import PageBudget, TooLargeError, keep_freed_memory

# Far beyond what the pixel limit allows a valid page. After that, SIGPROF kills the worker.
PAGE_CPU_SECONDS = 120
_MAX_WARNINGS = 20
# Beyond these sizes, the ZIP's directory and an encoded page wait on disk.
_DIRECTORY_SPOOL_BYTES, _PAGE_SPOOL_BYTES = 1 << 20, 4 << 20
_UNREAD_ARCHIVE = (
    "is kept as it is; its pages are read only with paths.other_formats, and only if it is "
    "alone with the metadata"
)
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9._-]+")


class SpooledPage(NamedTuple):
    offset: int
    size: int
    warning: str | None


@dataclass(frozen=True, slots=True)
class ClusterPages:
    """Pages that the cluster encoded, and their places in one file by source hash."""

    path: Path
    pages: dict[str, SpooledPage]


@dataclass(frozen=True, slots=True)
class BookJob:
    """All that a worker process needs to build one book."""

    source: GalleryFiles
    metadata: BookMetadata
    profile: Profile
    manifest: str
    temporary: Path
    budget: PageBudget
    threads: int = 1
    earlier: EarlierBook | None = None
    from_cluster: ClusterPages | None = None
    # Replaces the source's file, to repair a book that was kept through a repeat download.
    galleryinfo: bytes | None = None


@dataclass(frozen=True, slots=True)
class BuiltBook:
    """The book is in the job's temporary file, which has been flushed."""

    sha256: str
    record: BookRecord
    seconds: float


class RenderedPage(NamedTuple):
    """A page's suffix and content. If `encoded` is None, the source is stored unchanged."""

    suffix: str
    encoded: IO[bytes] | None = None
    warning: str | None = None


def build_book(job: BookJob) -> BuiltBook:
    """Write the book to `job.temporary`. A bad source raises GalleryError, a bad disk OSError."""
    keep_freed_memory(job.budget.worker_share)
    job.temporary.unlink(missing_ok=True)  # The pool may retry a job whose worker died.
    with closing(job.source):
        return _build(job)


def _build(job: BookJob) -> BuiltBook:
    started = time.monotonic()
    included = (file for file, excluded in job.source.members if not excluded)
    # In the store, since the system's temporary folder may be small or lie in memory.
    unpack(job.source, included, job.budget, job.profile.max_short_side, job.temporary.parent)
    page_count = sum(1 for _ in kept_files(job, pages=True))
    xml = comicinfo(job.metadata, job.source.members, page_count, job.profile)
    with (
        private_file(job.temporary) as temporary,
        tempfile.SpooledTemporaryFile(_DIRECTORY_SPOOL_BYTES) as directory,
        earlier_pages(job.earlier, job.profile) as earlier,
    ):
        # A book with no pages is tiny, and as a placeholder it lets other changes go out.
        has_files = any(True for _ in job.source.members)
        check = partial(require_free_space, temporary) if has_files else lambda: None
        archive = ZipWriter(temporary, directory, before_write=check)
        archive.add(COMICINFO, io.BytesIO(xml))
        page_sources, warnings = _add_pages(archive, job, page_count, earlier)
        warnings += _add_other_files(archive, job, page_count)
        archive.finish(job.manifest.encode())
        temporary.seek(0)
        sha256 = hashlib.file_digest(temporary, "sha256").hexdigest()
    digests = files_digest(job.source.members), hashlib.sha256(xml).hexdigest()
    record = BookRecord(*digests, page_count, page_sources, warnings)
    return BuiltBook(sha256, record, time.monotonic() - started)


def kept_files(job: BookJob, *, pages: bool) -> Iterator[SourceFile]:
    for file, excluded in job.source.members:
        if not excluded and _is_page(job, file) == pages:
            yield file


def _is_page(job: BookJob, file: SourceFile) -> bool:
    if file.name == GALLERYINFO:
        return False
    if image_suffix(file.disk_name):
        return True
    with job.source.open(file) as source:
        return detect_suffix(source.read(SIGNATURE_BYTES)) is not None


def _add_pages(
    archive: ZipWriter, job: BookJob, count: int, earlier: EarlierPages
) -> tuple[bytes, tuple[str, ...]]:
    """Return the hashes of the pages' sources, concatenated, and the warnings."""
    width, sources = max(4, len(str(count))), bytearray()
    warnings = [] if count else [NO_PAGES]
    unlisted = 0
    for number, (file, page) in enumerate(_render_pages(job, earlier), start=1):
        with page.encoded or job.source.open(file) as content:
            archive.add(f"{number:0{width}}{page.suffix}", content)
        sources += bytes.fromhex(file.sha256)
        if page.warning and len(warnings) < _MAX_WARNINGS:
            warnings.append(f"{as_text(file.disk_name)}: {page.warning}")
        elif page.warning:
            unlisted += 1
    if unlisted:
        warnings.append(f"{unlisted} more pages have warnings")
    return bytes(sources), tuple(warnings)


def _add_other_files(archive: ZipWriter, job: BookJob, page_count: int) -> tuple[str, ...]:
    for file, _ in job.source.members:
        if file.name == GALLERYINFO == leaf(file.disk_name).lower():
            content = io.BytesIO(job.galleryinfo) if job.galleryinfo else job.source.open(file)
            with content as source:
                archive.add(GALLERYINFO, source)
    others = (file for file in kept_files(job, pages=False) if file.name != GALLERYINFO)
    unread: list[str] = []
    for number, file in enumerate(others, start=1):
        plain_name = _NOT_PLAIN.sub("_", leaf(file.disk_name))[-100:]
        with job.source.open(file) as source:
            archive.add(f"extra-{number:04}-{plain_name}", source)
        may_hold_pages = is_page_archive if page_count else is_archive
        if may_hold_pages(file.disk_name) and len(unread) < _MAX_WARNINGS:
            unread.append(f"{as_text(file.disk_name)}: {_UNREAD_ARCHIVE}")
    return tuple(unread)


def _render_pages(job: BookJob, earlier: EarlierPages) -> Iterator[tuple[SourceFile, RenderedPage]]:
    """Yield the pages in order, rendering `job.threads` of them at once."""

    def render(file: SourceFile) -> tuple[SourceFile, RenderedPage]:
        signal.setitimer(signal.ITIMER_PROF, PAGE_CPU_SECONDS * job.threads)
        with job.budget.reserve(job.threads) as claim, job.source.open(file) as source:
            if page := _page_from_cluster(job.from_cluster, file.sha256):
                return file, page
            name, size = file.disk_name, job.source.size_of(file)
            return file, render_page(source, name, size, job.profile, earlier(file), claim)

    files = kept_files(job, pages=True)
    try:
        if job.threads == 1:
            yield from map(render, files)
        else:
            with ThreadPoolExecutor(job.threads) as threads:
                yield from threads.map(render, files, buffersize=2 * job.threads)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def render_page(
    source: IO[bytes],
    name: str,
    size: int,
    profile: Profile,
    earlier: bytes | None = None,
    claim: Callable[[int], None] = lambda _: None,
) -> RenderedPage:
    head = source.read(SIGNATURE_BYTES)
    suffix = detect_suffix(head) or image_suffix(name) or ""
    if profile.format == "original":
        return RenderedPage(suffix)
    from h2hdb_ingest.imaging.pages import convert_page  # `original` needs no imaging library.

    try:
        if size > MAX_PAGE_BYTES:
            raise TooLargeError(f"has more than {MAX_PAGE_BYTES >> 20} MiB")
        claim(2 * size)
        data = head + source.read(size - len(head))
        converted, warning = convert_page(data, profile, earlier, claim)
    except TooLargeError as error:
        return RenderedPage(suffix, warning=f"{error}; stored unchanged")
    if converted:
        return RenderedPage(detect_suffix(converted) or suffix, _spooled(converted), warning)
    return RenderedPage(suffix, io.BytesIO(data) if size <= _PAGE_SPOOL_BYTES else None, warning)


def _page_from_cluster(encoded: ClusterPages | None, sha256: str) -> RenderedPage | None:
    """Return the page that the cluster encoded from this source, if there is one."""
    if not (encoded and (place := encoded.pages.get(sha256))):
        return None
    with encoded.path.open("rb") as spool:
        data = os.pread(spool.fileno(), place.size, place.offset)
    suffix = len(data) == place.size and detect_suffix(data)
    return RenderedPage(suffix, _spooled(data), place.warning) if suffix else None


def _spooled(data: bytes) -> IO[bytes]:
    spool = tempfile.SpooledTemporaryFile(_PAGE_SPOOL_BYTES)  # noqa: SIM115
    spool.write(data)
    spool.seek(0)
    return spool
