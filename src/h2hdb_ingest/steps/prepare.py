"""Step 4: give every winner a book, building only those that the store lacks."""

from typing import Protocol

from anyio import to_thread

from h2hdb_ingest.cbz.manifest import matching_recipe
from h2hdb_ingest.config import Paths
from h2hdb_ingest.index.books import Book
from h2hdb_ingest.index.findings import Findings
from h2hdb_ingest.index.orders import Order, Orders
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.policy.recipes import recipe
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.results import Built
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.files import describe


class Builder(Protocol):
    async def build(self, store: Store, orders: Orders, findings: Findings, plan: Plan) -> Built:
        """Give the plan a book for each order, or hold that gallery back."""


async def prepare_books(run: Pass, builder: Builder, findings: Findings, plan: Plan) -> Built:
    if run.store is None:
        return Built()
    await plan.books.match_recorded(run.paths)
    await _find_stored(run, run.store, plan)
    await plan.books.keep_for_held_back()
    orders = await plan.books.missing()
    return await builder.build(run.store, orders, findings, plan) if orders.count else Built()


async def _find_stored(run: Pass, store: Store, plan: Plan) -> None:
    """Match winners with books that the index does not know, by the books' own manifests."""
    orders = await plan.books.missing()
    run.progress.begin("looking for finished books", orders.count, "books")
    async for page in orders.pages():
        stored = await store.names_by_gid([order.header.gid for order in page])
        if found := await to_thread.run_sync(_recognise, run.paths, store, page, stored):
            async with store.lock():
                await store.protect([book.artifact.name for book in found.values()], run.protection)
            await plan.books.assign(found)
        run.progress.advance(len(page))


def _recognise(
    paths: Paths, store: Store, orders: list[Order], stored: dict[int, list[str]]
) -> dict[str, Book]:
    found = {}
    for order in orders:
        for name in filter(None, [order.published_artifact, *stored.get(order.header.gid, [])]):
            artifact = describe(file := store.file_of(name), name)
            if artifact and (match := matching_recipe(file, _recipes(order, paths))):
                found[order.locator] = Book(artifact, match)
                break
    return found


def _recipes(order: Order, paths: Paths) -> list[str]:
    """The recipes whose books would serve, best first."""
    recipes = [recipe(paths.profile, order.manifest, order.content)]
    if not paths.rebuild_legacy_cbz:
        recipes.append(recipe(paths.profile, order.manifest, order.content, legacy=True))
    if order.held_back and not order.published_artifact:
        recipes.append(recipe(paths.profile, None, None))
    return recipes
