"""The builder of a real pass: it hands jobs to workers, and takes each book into the store."""

import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from h2hdb_ingest.cbz.job import BookJob, BuiltBook, EarlierBook
from h2hdb_ingest.cbz.pool import Outcome, build_books
from h2hdb_ingest.config import Paths
from h2hdb_ingest.errors import GalleryError, IngestError
from h2hdb_ingest.index.books import Book
from h2hdb_ingest.index.findings import Findings
from h2hdb_ingest.index.orders import Order, Orders
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.policy.names import group_folder
from h2hdb_ingest.policy.recipes import recipe
from h2hdb_ingest.runtime.durable import temporary_path
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.sources.source import Source
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.results import Built
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.litter import ARTIFACT_PREFIX


@dataclass(frozen=True)
class Workshop:
    run: Pass

    async def build(self, store: Store, orders: Orders, findings: Findings, plan: Plan) -> Built:
        run, started = self.run, time.monotonic()
        run.progress.begin("building books", orders.count, "books")
        shift = _Shift(run, store, findings, plan)
        workers = min(run.paths.cbz_workers, orders.count)
        await build_books(shift.jobs(orders), shift.record, run.progress, workers=workers)
        await findings.announce_problems(run.tree.root)
        return Built(shift.books, shift.failures, time.monotonic() - started)


def job_for(order: Order, paths: Paths, store: Store, threads: int = 1) -> BookJob:
    """A gallery that is held back cannot be read, so its book is a placeholder with no pages."""
    before = order.predecessor
    digests = (None, None) if order.held_back else (order.manifest, order.content)
    return BookJob(
        source=Source(
            paths.download_path / order.locator, () if order.held_back else order.members
        ),
        header=order.header,
        profile=paths.profile,
        recipe=recipe(paths.profile, *digests),
        draft=temporary_path(store.root, ARTIFACT_PREFIX),
        threads=threads,
        earlier=before and EarlierBook(store.file_of(before.artifact), before.members),
    )


@dataclass
class _Shift:
    run: Pass
    store: Store
    findings: Findings
    plan: Plan
    books: int = 0
    failures: int = 0
    _running: dict[Path, Order] = field(default_factory=dict)

    async def jobs(self, orders: Orders) -> AsyncIterator[BookJob]:
        paths, bytes_left = self.run.paths, orders.bytes
        async for page in orders.pages():
            for order in page:
                # A book that would outlast the rest gets threads, so that no core idles.
                threads = math.ceil(paths.cbz_workers * order.bytes / max(bytes_left, 1)) or 1
                bytes_left -= order.bytes
                job = job_for(order, paths, self.store, threads)
                self._running[job.draft] = order
                yield job

    async def record(self, outcomes: list[Outcome]) -> None:
        """If this is cancelled, it is called again with the same outcomes."""
        built: dict[str, tuple[Order, BookJob, BuiltBook]] = {}
        problems = {}
        for job, outcome in outcomes:
            order = self._running[job.draft]
            if isinstance(outcome, BuiltBook):
                folder = group_folder(self.run.paths.cbz_grouping, order.header.uploaded)
                built[f"{folder}{order.header.gid}-{outcome.sha256}.cbz"] = order, job, outcome
            elif order.held_back:  # A placeholder reads no source, so the gallery is not at fault.
                raise IngestError(f"Cannot build any book: {outcome.cause}")
            else:
                problems[order.locator] = GalleryError(outcome.cause, outcome.remedy, True)
        async with self.store.lock():
            drafts = {name: job.draft for name, (_, job, _) in built.items()}
            artifacts = await self.store.add(drafts, self.run.protection)
        await self.plan.books.assign(
            {
                order.locator: Book(artifact, job.recipe, book.warnings)
                for artifact, (order, job, book) in zip(artifacts, built.values(), strict=True)
            }
        )
        await self.findings.hold_back(problems)
        for job, _ in outcomes:
            del self._running[job.draft]
        self.books += len(built)
        self.failures += len(problems)
        self.run.progress.advance(len(outcomes))
        for order, job, book in built.values():
            seconds = round(book.seconds, 2)
            log.info("Book built", gallery=order.locator, pages=book.pages, seconds=seconds)
            for warning in book.warnings:
                log.warning("Page warning", path=job.source.path, warning=warning)
