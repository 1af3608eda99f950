"""The dry run: the steps of a pass up to its plan, on copies of the index and the store's state."""

from collections import Counter
from collections.abc import AsyncIterator
from typing import get_args

from pydantic import BaseModel

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.errors import IndexDamagedError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.integrity import require_intact
from h2hdb_ingest.index.plan import Change, Effect, Plan
from h2hdb_ingest.komga.journal import intact_copies
from h2hdb_ingest.komga.layout import Layout
from h2hdb_ingest.resident.process import check_startup
from h2hdb_ingest.resident.turn import open_store
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.steps.context import Options, Pass
from h2hdb_ingest.steps.decide import decide
from h2hdb_ingest.steps.find_books import find_books
from h2hdb_ingest.steps.name_books import name_books
from h2hdb_ingest.steps.recover import recover
from h2hdb_ingest.steps.scan import scan_downloads
from h2hdb_ingest.store.artifacts import dry_run_store


class LostPlace(BaseModel):
    """A book whose path and bytes change together, so that Komga loses the reader's place."""

    locator: str
    old_path: str
    new_path: str


class DryRun(BaseModel):
    changes: list[Change]
    totals: dict[Effect, int]
    books_to_build: int
    # An estimate.
    bytes_to_build: int
    lost_places: list[LostPlace]


async def dry_run(catalog: Catalog, options: Options, progress: Progress) -> DryRun:
    await check_startup(catalog, allow_empty=options.allow_removals, remember=False)
    try:
        await require_intact(catalog.config.index_path)
        return await _dry_run(catalog, options, progress, without_index=False)
    except IndexDamagedError:  # A real pass would start afresh too.
        return await _dry_run(catalog, options, progress, without_index=True)


async def _dry_run(
    catalog: Catalog, options: Options, progress: Progress, *, without_index: bool
) -> DryRun:
    async with (
        open_store(catalog, options, dry_run_store) as store,
        Index.open_copy(catalog.config, empty=without_index) as index,
    ):
        run = await Pass.begin(catalog, index, store, progress, options)
        await recover(run)
        plan = await decide(run, await scan_downloads(run))
        missing = await find_books(run, plan)
        await name_books(run, plan)
        changes = [change async for batch in _changes(run, plan) for change in batch]
        lost_places = [book async for book in _lost_places(run, plan)]
        _, size = await missing.estimate(run.config.profile) if missing else (0, 0)
    counts = Counter(change.effect for change in changes)
    return DryRun(
        changes=sorted(changes, key=lambda change: (change.effect, change.locator)),
        totals={effect: counts[effect] for effect in get_args(Effect.__value__)},
        books_to_build=missing.workload.galleries if missing else 0,
        bytes_to_build=size,
        lost_places=sorted(lost_places, key=lambda book: book.locator),
    )


async def _changes(run: Pass, plan: Plan) -> AsyncIterator[list[Change]]:
    async for changes in plan.changes(with_books=run.store is not None):
        yield changes
    if store := run.store:
        layout, inodes = await Layout.of(store, run.config, run.edits), run.paths.trust_inodes
        async for kept in layout.place(plan.snapshot.layout_inputs(only_if_published=True)):
            intact = await intact_copies(store, (copy.path for copy in kept), inodes=inodes)
            yield [
                Change("move", book.locator, f"to {store.library / copy.path}")
                for copy, book in kept.items()
                if copy not in intact
            ]


async def _lost_places(run: Pass, plan: Plan) -> AsyncIterator[LostPlace]:
    if store := run.store:
        layout = await Layout.of(store, run.config, run.edits)
        async for books in layout.place(plan.books.replacements()):
            for (path, old_book), book in books.items():
                if (old_paths := await store.copies.paths_of(old_book)) and path not in old_paths:
                    yield LostPlace(locator=book.locator, old_path=old_paths[0], new_path=path)
