"""Build books: hand the missing ones to workers, and take each finished book into the store."""

import errno
import math
import os
import sys
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import cast

from anyio import to_thread

from h2hdb_ingest.cbz import pool
from h2hdb_ingest.cbz.book import BookJob, BuiltBook
from h2hdb_ingest.cbz.stored import EarlierBook
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import GalleryError, IngestError, NoSpaceError
from h2hdb_ingest.index.books import Book, BookSpec, MissingBooks
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.model import Workload
from h2hdb_ingest.policy.edits import Edits
from h2hdb_ingest.policy.manifests import book_manifest
from h2hdb_ingest.policy.names import group_folder
from h2hdb_ingest.runtime.durable import temporary_path
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.words import byte_size
from h2hdb_ingest.sources.source import GalleryFiles
from h2hdb_ingest.steps.context import Pass, PlanAgainError
from h2hdb_ingest.steps.disk_space import forecast_space
from h2hdb_ingest.steps.scan import Scan
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.files import ARTIFACT_PREFIX, SYMLINK_CAUSE, SYMLINK_REMEDY, has_symlink
from h2hdb_ingest.workers.memory import PageBudget

# This many rebuilds at once more likely come from a changed setting than from changed galleries.
_MANY_REBUILDS = 10
# With less free space, not even the store's state can be written, so no one gallery is to blame.
_FULL_BYTES = 64 << 10
# Encoding this many pages locally is quicker than connecting to a cluster.
_FEW_PAGES = 16


async def build_books(run: Pass, scan: Scan, plan: Plan, missing: MissingBooks | None) -> None:
    """Build the missing books. Raise PlanAgainError if one fails, which holds it back."""
    if not (missing and run.store):
        return
    await _log_rebuilds(run, missing)
    started, count = time.monotonic(), missing.workload.galleries
    run.progress.begin(
        "building books", count, "books", work=missing.workload.plus(scan.postponed).work
    )
    run.progress.count_other_instalments(run.summary.books_built, scan.postponed.galleries)
    builder = _Builder(run, run.store, scan, plan, missing)
    await builder.build(
        min(run.paths.cbz_workers, count), offload=await _is_worth_offloading(run.config, missing)
    )
    if builder.was_short_of_space:
        # The other books in progress may have taken that space, so each gets a try alone.
        builder.missing = await plan.books.missing(skip_held_back=True)
        await builder.build(workers=1, offload=False)
    run.summary.building_seconds += time.monotonic() - started
    await run.index.scan.log_problems(run.tree.root)
    if builder.has_failures:
        raise PlanAgainError


def job_for(
    spec: BookSpec, config: Config, edits: Edits, store: Store, budget: PageBudget
) -> BookJob:
    # A held-back gallery cannot be read, so its book is a placeholder with no pages.
    digests = (None, None) if spec.held_back else (spec.source_digest, spec.content_digest)
    members = () if spec.held_back else spec.members
    return BookJob(
        source=GalleryFiles(config.paths.download_path / spec.locator, members),
        metadata=spec.metadata(config.profile, edits),
        profile=config.profile,
        manifest=book_manifest(config.profile, *digests),
        temporary=temporary_path(store.root, ARTIFACT_PREFIX),
        budget=budget,
    )


async def _log_rebuilds(run: Pass, missing: MissingBooks) -> None:
    rebuilds, size = await missing.estimate(run.config.profile)
    if rebuilds:
        report = log.warning if rebuilds >= _MANY_REBUILDS else log.info
        report(
            "Rebuilding books",
            books=rebuilds,
            store_grows_by_about=byte_size(size),
            note="the old ones stay until they are pruned",
        )


@dataclass
class _Builder:
    run: Pass
    store: Store
    scan: Scan
    plan: Plan
    missing: MissingBooks
    was_short_of_space: bool = False
    has_failures: bool = False
    _is_alone: bool = False
    _source_bytes: int = 0
    _book_bytes: int = 0
    # The jobs in progress, by their temporary files.
    _running: dict[Path, BookSpec] = field(default_factory=dict)

    async def build(self, workers: int, *, offload: bool) -> None:
        run, self._is_alone = self.run, workers == 1 and not offload
        self._source_bytes = self._book_bytes = 0
        with PageBudget.open(run.paths.page_memory_mb, workers) as budget:
            jobs = self._jobs(budget)
            if offload:
                await to_thread.run_sync(_load_dask, abandon_on_cancel=True)  # It takes seconds.
                from h2hdb_ingest.cluster.offload import Offloader

                offloader = Offloader(run.config, run.cluster_usage, jobs, run.progress)
                await offloader.build_books(self.record, workers)
            else:
                await pool.build_books(jobs, self.record, run.progress, workers=workers)

    async def record(self, outcomes: list[pool.Outcome]) -> None:
        """Store the finished books. If this is cancelled, it is called again with the same list."""
        await self._forecast_space()
        built: dict[str, tuple[BookSpec, BookJob, BuiltBook]] = {}
        errors = {}
        for job, outcome in outcomes:
            spec = self._running[job.temporary]
            folder = group_folder(self.run.paths.cbz_grouping, spec.header.uploaded)
            if isinstance(outcome, BuiltBook) and has_symlink(self.store.root / folder):
                job.temporary.unlink(missing_ok=True)
                outcome = GalleryError(
                    f"{self.store.root / folder} {SYMLINK_CAUSE}", SYMLINK_REMEDY
                )
            if isinstance(outcome, BuiltBook):
                built[f"{folder}{spec.header.gid}-{outcome.sha256}.cbz"] = spec, job, outcome
            elif spec.held_back:  # A placeholder reads no source, so the gallery is not at fault.
                raise IngestError(f"Cannot build any book: {outcome.cause}")
            elif isinstance(outcome, NoSpaceError) and not self._is_alone:
                self.was_short_of_space = True
            else:
                errors[spec.locator] = outcome
        self._book_bytes += await self._store(built)
        await self._hold_back(errors)

        size = sum(self._running.pop(job.temporary).bytes for job, _ in outcomes)
        self._source_bytes += size
        self.run.summary.books_built += len(built)
        self.run.progress.advance(len(outcomes), Workload(len(outcomes), bytes=size).work)
        for spec, job, book in built.values():
            pages, seconds = book.record.page_count, round(book.seconds, 2)
            log.info("Book built", gallery=spec.locator, pages=pages, seconds=seconds)
            for warning in book.record.warnings:
                log.warning("Page warning", path=job.source.path, warning=warning)

    async def _jobs(self, budget: PageBudget) -> AsyncIterator[BookJob]:
        run, store, bytes_left = self.run, self.store, self.missing.workload.bytes
        async for specs in self.missing.batches():
            records = await store.records.get(s.published.artifact for s in specs if s.published)
            for spec in specs:
                # A book that would outlast the rest gets threads, so that no core idles.
                threads = math.ceil(run.paths.cbz_workers * spec.bytes / max(bytes_left, 1)) or 1
                bytes_left -= spec.bytes
                earlier = None
                if spec.published and (record := records.get(spec.published.artifact)):
                    earlier = EarlierBook(store.file_of(spec.published.artifact), record)
                job = job_for(spec, run.config, run.edits, store, budget)
                self._running[job.temporary] = spec
                yield replace(job, threads=threads, earlier=earlier)

    async def _store(self, built: dict[str, tuple[BookSpec, BookJob, BuiltBook]]) -> int:
        """Move the books to these artifact names, and give them to the plan. Return their size."""
        files = {name: job.temporary for name, (_, job, _) in built.items()}
        records = {name: book.record for name, (_, _, book) in built.items()}
        async with self.store.lock():
            artifacts = await self.store.add(files, self.run.protection, records)
        await self.plan.books.assign(
            {
                spec.locator: Book(artifact, job.manifest, spec.members.source)
                for artifact, (spec, job, _) in zip(artifacts, built.values(), strict=True)
            },
            records,
        )
        return sum(artifact.size for artifact in artifacts)

    async def _hold_back(self, errors: dict[str, GalleryError]) -> None:
        if not errors:
            return
        free = await to_thread.run_sync(self.store.free_bytes)
        if free < _FULL_BYTES and any(isinstance(error, NoSpaceError) for error in errors.values()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.store.root))
        self.has_failures = True
        more_space = free + max(free // 10, 1 << 20)
        for locator, error in errors.items():
            if error.transient:
                await self.run.index.scan.hold_back({locator: error})
            else:
                retry_with = more_space if isinstance(error, NoSpaceError) else None
                await self.run.index.retries.back_off(locator, error, retry_with)

    async def _forecast_space(self) -> None:
        if self._source_bytes:
            share, later = self._book_bytes / self._source_bytes, self.scan.postponed
            await forecast_space(
                self.run,
                to_store=share * (self.missing.workload.bytes + later.bytes - self._source_bytes),
                to_komga=share * (self.missing.new_bytes + later.bytes),
                to_stage=self.missing.workload.plus(later),
            )


async def _is_worth_offloading(config: Config, missing: MissingBooks) -> bool:
    if config.cluster.address is None or config.books.format == "original":
        return False
    return await missing.have_more_new_pages_than(_FEW_PAGES, config.profile)


def _load_dask() -> None:
    # Dask would import NumPy, which this process does not need and which crashes on an old CPU.
    sys.modules.setdefault("numpy", cast(ModuleType, None))
    import_module("h2hdb_ingest.cluster.offload")
