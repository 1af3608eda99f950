"""The lists to go through."""

from typing import Any, Literal, get_args

from starlette.responses import Response

from h2hdb_ingest.index.listing import Listing
from h2hdb_ingest.operations import review
from h2hdb_ingest.operations.lookalikes import Found
from h2hdb_ingest.operations.overrides import list_overrides
from h2hdb_ingest.policy.overrides import Sha256
from h2hdb_ingest.resident.process import read_heartbeat
from h2hdb_ingest.store.overrides import read_overrides
from h2hdb_ingest.web.decisions import show_with_decisions
from h2hdb_ingest.web.request import Paged, RequestContext

_PAGES, _FIRST_HOLDERS, _PAIRS, _LINES = 20, 5, 10, 50

type _Problem = Literal["held back", "warnings", "not imported"]


class _Page(Paged):
    sha256: Sha256


class _Problems(Paged):
    kind: _Problem | None = None


async def pages(ctx: RequestContext) -> Response:
    window = ctx.asked(Paged).window(_PAGES)
    async with ctx.app.index() as index:
        found = await review.dropped_pages(index, window, Paged().window(_FIRST_HOLDERS))
    return await show_with_decisions(ctx, "review/pages", found=found, window=window)


async def page(ctx: RequestContext) -> Response:
    """One dropped page, with all of its galleries."""
    asked = ctx.asked(_Page)
    window = asked.window(_LINES)
    async with ctx.app.index() as index:
        found = await review.dropped_pages(index, Paged().window(1), window, asked.sha256)
    return await show_with_decisions(ctx, "review/page", found=found, window=window)


async def duplicates(ctx: RequestContext) -> Response:
    app, window = ctx.app, ctx.asked(Paged).window(_PAIRS)
    async with app.index() as index:
        found = await review.duplicates(app.config, index, window)
    await review.measure(found.items, app.pictures)
    return await show_with_decisions(ctx, "review/duplicates", found=found, window=window)


async def lookalikes(ctx: RequestContext) -> Response:
    app, window = ctx.app, ctx.asked(Paged).window(_PAIRS)
    # First, so that a search which ends meanwhile is not shown as done with the old pairs.
    is_starting, heartbeat = app.search.is_running, await read_heartbeat(app.config, "similar")
    last = await Found.last(app.config)
    async with app.index() as index:
        found = await review.lookalikes(app.config, index, last.pairs if last else [], window)
    await review.measure(found.items, app.pictures)
    return await show_with_decisions(
        ctx,
        "review/lookalikes",
        found=found,
        window=window,
        searched=last and last.searched,
        is_searching=is_starting or heartbeat is not None,
        progress=heartbeat and heartbeat.progress,
    )


async def problems(ctx: RequestContext) -> Response:
    asked = ctx.asked(_Problems)
    window = asked.window(_LINES)
    async with ctx.app.index() as index:
        accounts = index.accounts
        listings: list[Listing[Any]] = [
            await accounts.held_back(window),
            await accounts.warnings(window),
            await accounts.not_imported(window),
        ]
    kinds = dict(zip(get_args(_Problem.__value__), listings, strict=True))
    kind = asked.kind or next((name for name, found in kinds.items() if found.total), "held back")
    return ctx.show("review/problems", kinds=kinds, kind=kind, window=window)


async def decisions(ctx: RequestContext) -> Response:
    config, window = ctx.app.config, ctx.asked(Paged).window(_LINES)
    made = Listing.of((await read_overrides(config.overrides_path)).overrides[::-1], window)
    async with ctx.app.turn():
        found = Listing(made.total, await list_overrides(config, made.items))
    return await show_with_decisions(ctx, "review/decisions", found=found, window=window)
