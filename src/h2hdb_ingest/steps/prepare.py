"""Step 4: give every winner a book, building only those that the store lacks."""

import math
import time
from collections.abc import AsyncIterator
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.cbz.job import BookJob, BuiltBook
from h2hdb_ingest.cbz.manifest import matching_recipe
from h2hdb_ingest.cbz.pool import Outcome, build_books
from h2hdb_ingest.config import Paths
from h2hdb_ingest.errors import GalleryError, IngestError
from h2hdb_ingest.index import books, folders
from h2hdb_ingest.index.books import Book, Need
from h2hdb_ingest.index.members import IndexedMembers
from h2hdb_ingest.policy.names import group_folder
from h2hdb_ingest.policy.recipes import recipe
from h2hdb_ingest.runtime.durable import temporary_path
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.sources.source import Source
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.store.artifacts import Store, describe
from h2hdb_ingest.store.litter import ARTIFACT_PREFIX


async def prepare_books(run: Pass) -> bool:
    """False if a book failed: its gallery is now held back, so the winners may differ."""
    if run.store is None:
        return True
    await find_books(run, run.store.root)
    count, size = await books.list_needs(run.index)
    if not count:
        return True
    started = time.monotonic()
    run.progress.begin("building books", count, "books")
    workshop = _Workshop(run, run.store)
    workers = min(run.paths.cbz_workers, count)
    await build_books(workshop.jobs(size), workshop.record, run.progress, workers=workers)
    run.summary.building_seconds += time.monotonic() - started
    await folders.announce_problems(run.index, run.tree.root)
    return not workshop.failures


async def find_books(run: Pass, root: Path) -> None:
    """Match winners with finished books: by the index, or else by the books' own manifests."""
    await books.match_books(run.index, run.paths)
    count, _ = await books.list_needs(run.index)
    run.progress.begin("looking for finished books", count, "books")
    async for needs in books.needs(run.index):
        stored = await run.store.names_by_gid([n.header.gid for n in needs]) if run.store else {}
        found = await to_thread.run_sync(_recognise, run.paths, root, needs, stored)
        if found and run.store:
            async with run.store.lock():
                await run.store.protect([b.artifact.name for b in found.values()], run.protection)
        await _assign(run, found)
        run.progress.advance(len(needs))
    await books.keep_books_of_held_back(run.index)


def job_for(need: Need, paths: Paths, index_path: Path, folder: Path, threads: int = 1) -> BookJob:
    """A gallery that is held back cannot be read, so its book is a stand-in with no pages."""
    return BookJob(
        source=Source(
            paths.download_path / need.locator,
            () if need.held_back else IndexedMembers(index_path, need.reading),
        ),
        header=need.header,
        recipe=_recipes(need, paths)[-1 if need.held_back else 0],
        profile=paths.profile,
        draft=temporary_path(folder, ARTIFACT_PREFIX),
        threads=threads,
    )


def _recipes(need: Need, paths: Paths) -> list[str]:
    """The recipes whose books would serve, best first."""
    recipes = [recipe(paths.profile, need.manifest, need.content)]
    if not paths.rebuild_legacy_cbz:
        recipes.append(recipe(paths.profile, need.manifest, need.content, legacy=True))
    if need.held_back and not need.published_artifact:
        recipes.append(recipe(paths.profile, None, None))
    return recipes


def _recognise(
    paths: Paths, root: Path, needs: list[Need], stored: dict[int, list[str]]
) -> dict[int, Book]:
    found = {}
    for need in needs:
        for name in filter(None, [need.published_artifact, *stored.get(need.header.gid, [])]):
            artifact = describe(root, name)
            if artifact and (match := matching_recipe(root / name, _recipes(need, paths))):
                found[need.reading] = Book(artifact, match)
                break
    return found


async def _assign(run: Pass, found: dict[int, Book]) -> None:
    async with run.index.transaction():
        await books.record_books(run.index, found.values())
        await books.assign_books(run.index, {r: book.artifact.name for r, book in found.items()})


class _Workshop:
    """Hands out the jobs, and takes each finished book into the store and the index."""

    def __init__(self, run: Pass, store: Store) -> None:
        self.failures = 0
        self._run = run
        self._store = store
        self._running: dict[Path, Need] = {}

    async def jobs(self, bytes_left: int) -> AsyncIterator[BookJob]:
        run, workers = self._run, self._run.paths.cbz_workers
        async for needs in books.needs(run.index):
            for need in needs:
                # A book that would outlast the rest gets threads, so that no core idles.
                threads = math.ceil(workers * need.bytes / max(bytes_left, 1)) or 1
                bytes_left -= need.bytes
                job = job_for(need, run.paths, run.index.path, self._store.root, threads)
                self._running[job.draft] = need
                yield job

    async def record(self, outcomes: list[Outcome]) -> None:
        """If this is cancelled, it is called again with the same outcomes."""
        run, store = self._run, self._store
        built: dict[str, tuple[Need, BookJob, BuiltBook]] = {}
        problems = {}
        for job, outcome in outcomes:
            need = self._running[job.draft]
            if isinstance(outcome, BuiltBook):
                folder = group_folder(run.paths.cbz_grouping, need.header.uploaded)
                built[f"{folder}{need.header.gid}-{outcome.sha256}.cbz"] = need, job, outcome
            elif need.held_back:  # A stand-in reads no source, so the fault is not the gallery's.
                raise IngestError(f"Cannot build any book: {outcome.cause}")
            else:
                problems[need.locator] = GalleryError(outcome.cause, outcome.remedy, True)
        async with store.lock():
            artifacts = await store.add(
                {n: job.draft for n, (_, job, _) in built.items()}, run.protection
            )
        await _assign(
            run,
            {
                need.reading: Book(artifact, job.recipe, book.warnings)
                for artifact, (need, job, book) in zip(artifacts, built.values(), strict=True)
            },
        )
        await folders.hold_back(run.index, problems)
        for job, _ in outcomes:
            del self._running[job.draft]
        self.failures += len(problems)
        run.summary.books_built += len(built)
        run.progress.advance(len(outcomes))
        for need, job, book in built.values():
            seconds = round(book.seconds, 2)
            log.info("Book built", gallery=need.locator, pages=book.pages, seconds=seconds)
            for warning in book.warnings:
                log.warning("Page warning", path=job.source.path, warning=warning)
