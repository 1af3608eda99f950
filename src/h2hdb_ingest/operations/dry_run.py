"""The dry run: a real pass, over parts that write nothing."""

import tempfile
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.index.effects import Change, Kind
from h2hdb_ingest.index.findings import Findings
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.orders import Orders
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.komga.journal import intact_copies
from h2hdb_ingest.komga.layout import Layout
from h2hdb_ingest.resident.process import check_startup
from h2hdb_ingest.resident.turn import open_store
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.steps.context import Options, Pass
from h2hdb_ingest.steps.results import Built, Leftovers, Projection, Publication
from h2hdb_ingest.store.artifacts import Store, dry_run_store
from h2hdb_ingest.store.overrides import read_overrides
from h2hdb_ingest.sync import synchronize


class Preview(BaseModel):
    changes: list[Change]
    totals: dict[Kind, int]
    books_to_build: int
    # An estimate.
    bytes_to_build: int


async def preview(catalog: Catalog, options: Options, progress: Progress) -> Preview:
    await check_startup(catalog, allow_empty=options.allow_removals, remember=False)
    with tempfile.TemporaryDirectory(prefix="h2hdb-ingest-") as scratch:
        rehearse = partial(dry_run_store, scratch=Path(scratch))
        async with (
            open_store(catalog, options, rehearse) as store,
            Index.rehearse(catalog.config.index_path, Path(scratch)) as index,
        ):
            run = Pass(
                catalog,
                index,
                store,
                progress,
                options,
                await read_overrides(catalog.config.overrides_path),
            )
            summary = await synchronize(run, _IdleBuilder(), publisher := _ListingPublisher(run))
    changes = sorted(publisher.changes, key=lambda change: (change.effect, change.locator))
    counts = Counter(change.effect for change in changes)
    totals = {effect: counts[effect] for effect in get_args(Kind.__value__)}
    return Preview(
        changes=changes,
        totals=totals,
        books_to_build=summary.books_built,
        bytes_to_build=summary.expected_bytes,
    )


class _IdleBuilder:
    async def build(self, store: Store, orders: Orders, findings: Findings, plan: Plan) -> Built:
        return Built(orders.load.galleries)


@dataclass(frozen=True)
class _ListingPublisher:
    run: Pass
    changes: list[Change] = field(default_factory=list)

    async def finish_interrupted(self) -> None:
        """What it would copy is listed with the plan's moves."""

    async def publish(self, findings: Findings, plan: Plan, *, insist: bool) -> Publication:
        store, paths = self.run.store, self.run.paths
        async for changes in plan.effects.on_galleries(with_books=store is not None):
            self.changes.extend(changes)
        if store:
            layout = await Layout.of(store, paths)
            async for kept in layout.place(plan.snapshot.shelved(only_if_published=True)):
                intact = await intact_copies(
                    store, (book.path for book in kept), inodes=paths.trust_inodes
                )
                self.changes.extend(
                    Change("move", shelved.locator, f"to {store.library / book.path}")
                    for book, shelved in kept.items()
                    if book not in intact
                )
        return Publication(await plan.counts(), Projection(revision=0))

    async def clean_up(self, findings: Findings, publication: Publication) -> Leftovers:
        return Leftovers(await findings.backlog())
