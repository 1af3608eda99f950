"""Step 4: give every winner a book, building only those that the store lacks."""

from dataclasses import replace
from typing import Protocol

from anyio import to_thread

from h2hdb_ingest.index.findings import Findings
from h2hdb_ingest.index.orders import Orders
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.words import byte_size
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.recognise import recognise
from h2hdb_ingest.steps.results import Built
from h2hdb_ingest.store.artifacts import Store

# So many at once is more likely a changed setting than changed galleries.
_MANY_BOOKS = 10


class Builder(Protocol):
    async def build(self, store: Store, orders: Orders, findings: Findings, plan: Plan) -> Built:
        """Give the plan a book for each order, or hold that gallery back."""


async def prepare_books(run: Pass, builder: Builder, findings: Findings, plan: Plan) -> Built:
    if run.store is None:
        return Built()
    await _find_recorded(run, run.store, plan)
    await _find_stored(run, run.store, plan)
    await plan.books.keep_for_held_back()
    if not (orders := await plan.books.missing()).load.galleries:
        return Built()
    replaced, size = await orders.outlook(run.config.profile)
    if replaced:
        (log.warning if replaced >= _MANY_BOOKS else log.info)(
            "Rebuilding books",
            books=replaced,
            store_grows_by_about=byte_size(size),
            note="the old ones stay until they are pruned",
        )
    return replace(await builder.build(run.store, orders, findings, plan), expected_bytes=size)


async def _find_recorded(run: Pass, store: Store, plan: Plan) -> None:
    await plan.books.match_recorded(run.config)
    async for names in plan.books.unpublished():
        async with store.lock():  # `prune` may take any book until it is protected.
            present = await to_thread.run_sync(store.present, names)
            await store.protect(present, run.protection)
        if lost := set(names) - set(present):
            await plan.books.withdraw(lost)


async def _find_stored(run: Pass, store: Store, plan: Plan) -> None:
    """Match winners with books that the index does not know, by the books' own manifests."""
    orders = await plan.books.missing()
    run.progress.begin("looking for finished books", orders.load.galleries, "books")
    async for page in orders.pages():
        async with store.lock():
            stored = await store.names_by_gid([order.header.gid for order in page])
            found = await to_thread.run_sync(recognise, page, stored, store, run.config)
            await store.protect([book.artifact.name for book in found.values()], run.protection)
        await plan.books.assign(found)
        run.progress.advance(len(page))
