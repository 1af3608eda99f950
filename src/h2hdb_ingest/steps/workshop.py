"""The builder of a real pass: it hands jobs to workers, and takes each book into the store."""

import errno
import math
import os
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.cbz.job import BookJob, BuiltBook, EarlierBook
from h2hdb_ingest.cbz.pool import Outcome, build_books
from h2hdb_ingest.cluster.usage import ClusterUsage
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import GalleryError, IngestError, NoRoomError
from h2hdb_ingest.index.books import Book
from h2hdb_ingest.index.findings import Findings
from h2hdb_ingest.index.orders import Order, Orders
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.model import Workload
from h2hdb_ingest.policy.manifests import book_manifest
from h2hdb_ingest.policy.names import group_folder
from h2hdb_ingest.runtime.durable import temporary_path
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.sources.source import Source
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.forecast import foresee_space
from h2hdb_ingest.steps.offload import build_with_cluster, is_worth_offloading
from h2hdb_ingest.steps.results import Built
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.files import ARTIFACT_PREFIX, IS_LINKED, LINK_REMEDY, is_linked
from h2hdb_ingest.workers.memory import PageBudget

# With less, not even the store's state can be written, so no one gallery is to blame.
_FULL_BYTES = 64 << 10
# One worker, and no cluster.
_ALONE = (1, False)


@dataclass(frozen=True)
class Workshop:
    run: Pass
    # For all of this pass's rounds.
    _shares: ClusterUsage = field(default_factory=ClusterUsage)

    async def build(self, store: Store, orders: Orders, findings: Findings, plan: Plan) -> Built:
        run, started = self.run, time.monotonic()
        work = orders.load.plus(findings.postponed).work
        run.progress.begin("building books", orders.load.galleries, "books", work=work)
        workers = min(run.paths.cbz_workers, orders.load.galleries)
        books = failures = 0
        # A book that found no room may only have been crowded out, by others or by what the
        # cluster has sent back, so it is tried again alone.
        ways = dict.fromkeys([(workers, await is_worth_offloading(run.config, orders)), _ALONE])
        for at_once, lends in ways:
            with PageBudget.open(run.paths.page_memory_mb, at_once) as budget:
                shift = _Shift(
                    run, store, orders, findings, plan, budget, (at_once, lends) == _ALONE
                )
                build = (
                    partial(build_with_cluster, run.config, self._shares) if lends else build_books
                )
                await build(shift.jobs(), shift.record, run.progress, workers=at_once)
            books, failures = books + shift.books, failures + shift.failures
            if not shift.crowded_out:
                break
            orders = await plan.books.missing(but_for_held_back=True)
        await findings.announce_problems(run.tree.root)
        return Built(books, failures, time.monotonic() - started)


def job_for(
    order: Order, config: Config, store: Store, budget: PageBudget, threads: int = 1
) -> BookJob:
    """A gallery that is held back cannot be read, so its book is a placeholder with no pages."""
    before = order.predecessor
    digests = (None, None) if order.held_back else (order.manifest, order.content)
    return BookJob(
        source=Source(
            config.paths.download_path / order.locator, () if order.held_back else order.members
        ),
        header=order.header,
        profile=config.profile,
        manifest=book_manifest(config.profile, *digests),
        temporary=temporary_path(store.root, ARTIFACT_PREFIX),
        budget=budget,
        threads=threads,
        earlier=before and EarlierBook(store.file_of(before.artifact), before.members),
    )


@dataclass
class _Shift:
    run: Pass
    store: Store
    orders: Orders
    findings: Findings
    plan: Plan
    budget: PageBudget
    is_alone: bool
    books: int = 0
    crowded_out: int = 0
    failures: int = 0
    _source_bytes: int = 0
    _book_bytes: int = 0
    _running: dict[Path, Order] = field(default_factory=dict)

    async def jobs(self) -> AsyncIterator[BookJob]:
        paths, bytes_left = self.run.paths, self.orders.load.bytes
        async for page in self.orders.pages():
            for order in page:
                # A book that would outlast the rest gets threads, so that no core idles.
                threads = math.ceil(paths.cbz_workers * order.bytes / max(bytes_left, 1)) or 1
                bytes_left -= order.bytes
                job = job_for(order, self.run.config, self.store, self.budget, threads)
                self._running[job.temporary] = order
                yield job

    async def record(self, outcomes: list[Outcome]) -> None:
        """If this is cancelled, it is called again with the same outcomes."""
        await self._foresee_space()
        built: dict[str, tuple[Order, BookJob, BuiltBook]] = {}
        problems = {}
        for job, outcome in outcomes:
            order = self._running[job.temporary]
            folder = group_folder(self.run.paths.cbz_grouping, order.header.uploaded)
            if isinstance(outcome, BuiltBook) and is_linked(self.store.root / folder):
                job.temporary.unlink(missing_ok=True)
                outcome = GalleryError(f"{self.store.root / folder} {IS_LINKED}", LINK_REMEDY)
            if isinstance(outcome, BuiltBook):
                built[f"{folder}{order.header.gid}-{outcome.sha256}.cbz"] = order, job, outcome
            elif order.held_back:  # A placeholder reads no source, so the gallery is not at fault.
                raise IngestError(f"Cannot build any book: {outcome.cause}")
            elif isinstance(outcome, NoRoomError) and not self.is_alone:
                self.crowded_out += 1
            else:
                problems[order.locator] = outcome
        async with self.store.lock():
            temporaries = {name: job.temporary for name, (_, job, _) in built.items()}
            artifacts = await self.store.add(temporaries, self.run.protection)
        await self.plan.books.assign(
            {
                order.locator: Book(artifact, job.manifest, book.warnings)
                for artifact, (order, job, book) in zip(artifacts, built.values(), strict=True)
            }
        )
        await self._set_back(problems)
        size = sum(self._running.pop(job.temporary).bytes for job, _ in outcomes)
        self._source_bytes += size
        self._book_bytes += sum(artifact.size for artifact in artifacts)
        self.books += len(built)
        self.failures += len(problems)
        self.run.progress.advance(len(outcomes), Workload(len(outcomes), bytes=size).work)
        for order, job, book in built.values():
            seconds = round(book.seconds, 2)
            log.info("Book built", gallery=order.locator, pages=book.pages, seconds=seconds)
            for warning in book.warnings:
                log.warning("Page warning", path=job.source.path, warning=warning)

    async def _set_back(self, problems: dict[str, GalleryError]) -> None:
        if not problems:
            return
        free = await to_thread.run_sync(self.store.free_bytes)
        if free < _FULL_BYTES and any(isinstance(p, NoRoomError) for p in problems.values()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.store.root))
        await self.findings.hold_back({place: p for place, p in problems.items() if p.transient})
        lasting = {place: problem for place, problem in problems.items() if not problem.transient}
        await self.findings.set_back(lasting)
        more = free + max(free // 10, 1 << 20)
        await self.run.index.delays.note_failures(
            {place: more if isinstance(p, NoRoomError) else None for place, p in lasting.items()}
        )

    async def _foresee_space(self) -> None:
        if self._source_bytes:
            share, later = self._book_bytes / self._source_bytes, self.findings.postponed
            await foresee_space(
                self.run,
                to_store=share * (self.orders.load.bytes + later.bytes - self._source_bytes),
                to_komga=share * (self.orders.new_bytes + later.bytes),
                to_stage=self.orders.load.plus(later),
            )
