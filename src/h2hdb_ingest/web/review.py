"""The lists to go through."""

from typing import Any, Literal, get_args

from starlette.responses import Response

from h2hdb_ingest.index.listing import Listing
from h2hdb_ingest.operations import review
from h2hdb_ingest.operations.lookalikes import Found
from h2hdb_ingest.operations.overrides import list_overrides
from h2hdb_ingest.policy.overrides import Sha256
from h2hdb_ingest.resident.process import live_pulse
from h2hdb_ingest.store.overrides import read_overrides
from h2hdb_ingest.web.decisions import show_with_decisions
from h2hdb_ingest.web.visit import Paged, Visit

_PAGES, _FIRST_HOLDERS, _PAIRS, _LINES = 20, 5, 10, 50

type _Problem = Literal["held back", "warnings", "not imported"]


class _Page(Paged):
    sha256: Sha256


class _Problems(Paged):
    kind: _Problem | None = None


async def pages(visit: Visit) -> Response:
    window = visit.asked(Paged).window(_PAGES)
    async with visit.desk.index() as index:
        found = await review.dropped_pages(index, window, Paged().window(_FIRST_HOLDERS))
    return await show_with_decisions(visit, "review/pages", found=found, window=window)


async def page(visit: Visit) -> Response:
    """One dropped page, with all of its galleries."""
    asked = visit.asked(_Page)
    window = asked.window(_LINES)
    async with visit.desk.index() as index:
        found = await review.dropped_pages(index, Paged().window(1), window, asked.sha256)
    return await show_with_decisions(visit, "review/page", found=found, window=window)


async def duplicates(visit: Visit) -> Response:
    desk, window = visit.desk, visit.asked(Paged).window(_PAIRS)
    async with desk.index() as index:
        found = await review.duplicates(desk.config, index, window)
    await review.measure(found.items, desk.pictures)
    return await show_with_decisions(visit, "review/duplicates", found=found, window=window)


async def lookalikes(visit: Visit) -> Response:
    desk, window = visit.desk, visit.asked(Paged).window(_PAIRS)
    # First, so that a search which ends meanwhile is not shown as done with the old pairs.
    is_starting, pulse = desk.search.is_running, await live_pulse(desk.config, "similar")
    last = await Found.last(desk.config)
    async with desk.index() as index:
        found = await review.lookalikes(desk.config, index, last.pairs if last else [], window)
    await review.measure(found.items, desk.pictures)
    return await show_with_decisions(
        visit,
        "review/lookalikes",
        found=found,
        window=window,
        searched=last and last.searched,
        is_searching=is_starting or pulse is not None,
        progress=pulse and pulse.progress,
    )


async def problems(visit: Visit) -> Response:
    asked = visit.asked(_Problems)
    window = asked.window(_LINES)
    async with visit.desk.index() as index:
        accounts = index.accounts
        listings: list[Listing[Any]] = [
            await accounts.held_back(window),
            await accounts.warnings(window),
            await accounts.not_imported(window),
        ]
    kinds = dict(zip(get_args(_Problem.__value__), listings, strict=True))
    kind = asked.kind or next((name for name, found in kinds.items() if found.total), "held back")
    return visit.show("review/problems", kinds=kinds, kind=kind, window=window)


async def decisions(visit: Visit) -> Response:
    config, window = visit.desk.config, visit.asked(Paged).window(_LINES)
    made = Listing.of((await read_overrides(config.overrides_path)).overrides[::-1], window)
    async with visit.desk.turn():
        found = Listing(made.total, await list_overrides(config, made.items))
    return await show_with_decisions(visit, "review/decisions", found=found, window=window)
