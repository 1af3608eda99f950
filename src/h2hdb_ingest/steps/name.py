"""Step 4, continued: choose each book's file name, which the catalog and Komga then share."""

import itertools
from collections.abc import Iterator

from h2hdb_ingest.index.names import Unnamed
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.komga.journal import free_paths
from h2hdb_ingest.komga.layout import Layout
from h2hdb_ingest.policy.formats import without_archive_suffix
from h2hdb_ingest.policy.names import friendly_names
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.store.artifacts import Store

# How far down its list of names a published book's present one is looked for.
_PLAUSIBLE_NAMES = 32

type _Wishes = list[tuple[Unnamed, Iterator[str]]]


async def name_books(run: Pass, plan: Plan) -> None:
    if (store := run.store) is None:
        return
    layout = await Layout.of(store, run.paths)

    def all_names(book: Unnamed) -> Iterator[str]:
        name = without_archive_suffix(book.locator) if run.paths.other_formats else book.locator
        return friendly_names(name, book.gid, layout.longest_name)

    def present_name(book: Unnamed) -> Iterator[str]:
        # With or without an archive's suffix, so that the setting renames no book.
        for place in {book.locator, without_archive_suffix(book.locator)}:
            names = friendly_names(place, book.gid, layout.longest_name)
            if book.shelved.name and book.shelved.name in itertools.islice(names, _PLAUSIBLE_NAMES):
                yield book.shelved.name

    await plan.names.begin()
    # Published books choose first, because Komga's read progress follows the name.
    for choices in (present_name, all_names):
        async for books in plan.names.unnamed():
            wishes = [(book, choices(book)) for book in books]
            while wishes:
                wishes = await _grant_first_wishes(store, plan, wishes, layout)


async def _grant_first_wishes(store: Store, plan: Plan, wishes: _Wishes, layout: Layout) -> _Wishes:
    """Give each book its next name if that is free. Returns those that must try again."""
    asked = [(book, name, rest) for book, rest in wishes if (name := next(rest, None))]
    places = await layout.paths([book.shelved._replace(name=name) for book, name, _ in asked])
    paths = {book: path for (book, *_), path in zip(asked, places, strict=True)}
    free = await free_paths(store, list(paths.values()))
    named = await plan.names.grant([(book, name) for book, name, _ in asked if paths[book] in free])
    return [(book, rest) for book, _, rest in asked if book.locator not in named]
