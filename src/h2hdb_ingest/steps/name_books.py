"""Name books: choose each book's file name, which the catalog and Komga's folder then share."""

import itertools
from collections.abc import Iterator

from h2hdb_ingest.index.books import UnnamedBook
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.komga.journal import claim_exact_copies, free_paths
from h2hdb_ingest.komga.layout import Layout
from h2hdb_ingest.model import Placement
from h2hdb_ingest.policy.formats import without_archive_suffix
from h2hdb_ingest.policy.names import friendly_names
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.store.artifacts import Store

# A published name is kept if it is among this many of the book's possible names.
_PLAUSIBLE_NAMES = 32

# Each book, with the names that it has yet to try.
type _Choices = list[tuple[UnnamedBook, Iterator[str]]]


async def name_books(run: Pass, plan: Plan) -> None:
    if (store := run.store) is None:
        return
    layout = await Layout.of(store, run.config, run.edits)

    def published_name(book: UnnamedBook) -> Iterator[str]:
        locator, name = book.layout.locator, book.layout.name
        # With or without an archive's suffix, so that `other_formats` renames no book.
        for path in {locator, without_archive_suffix(locator)} if name else ():
            names = friendly_names(path, book.gid, layout.longest_name)
            if name in itertools.islice(names, _PLAUSIBLE_NAMES):
                yield name

    def all_names(book: UnnamedBook) -> Iterator[str]:
        locator = book.layout.locator
        path = without_archive_suffix(locator) if run.paths.other_formats else locator
        return friendly_names(path, book.gid, layout.longest_name)

    # Published books choose first, because Komga's read progress follows the name.
    for names_for in (published_name, all_names):
        async for books in plan.books.unnamed():
            choices = [(book, names_for(book)) for book in books]
            while choices:
                choices = await _try_next_names(run, store, plan, layout, choices)


async def _try_next_names(
    run: Pass, store: Store, plan: Plan, layout: Layout, choices: _Choices
) -> _Choices:
    """Give each book its next name if that is free. Return the books that must try again."""
    tries = [(book, rest, name) for book, rest in choices if (name := next(rest, None))]
    books = [book.layout._replace(name=name) for book, _, name in tries]
    paths = await layout.paths(books)
    if run.options.rebuild_store:  # Komga may have copies of books that the catalog never got.
        artifacts = (book.artifact for book, *_ in tries)
        places = [Placement(p, name) for p, name in zip(paths, artifacts, strict=True) if name]
        async with store.lock():
            await claim_exact_copies(store, places)
    free = await free_paths(store, paths)
    named = await plan.books.try_names(
        {book.locator: book.name for book, path in zip(books, paths, strict=True) if path in free}
    )
    return [(book, rest) for book, rest, _ in tries if book.layout.locator not in named]
