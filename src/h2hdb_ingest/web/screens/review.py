"""The lists to review: dropped pages, duplicates, look-alikes, problems and decisions."""

from collections import defaultdict
from typing import Annotated, Any, Literal, get_args

from pydantic import Field
from starlette.responses import Response

from h2hdb_ingest.index.listing import Listing, Window
from h2hdb_ingest.operations import review
from h2hdb_ingest.operations.lookalikes import SearchResult
from h2hdb_ingest.operations.overrides import current_overrides, list_overrides
from h2hdb_ingest.operations.pending import pending
from h2hdb_ingest.policy.overrides import Override, Sha256
from h2hdb_ingest.resident.process import read_heartbeat
from h2hdb_ingest.web.decisions import ResultParams, render_with_overrides
from h2hdb_ingest.web.request import Paged, RequestContext

# How many items one screen lists.
_PAGES, _GALLERIES_PER_PAGE, _PAIRS, _LINES = 20, 5, 10, 50

type _ProblemKind = Literal["held back", "warnings", "not imported"]


# A decision takes items out of these two lists, so Next names the last item that was shown.
class _PagesParams(Paged):
    # Its artists, galleries and hash.
    after: Annotated[str, Field(pattern=r"^([0-9]{1,9}-){2}[0-9a-f]{64}$")] = ""


class _DecisionsParams(Paged, ResultParams):
    after: int | None = None


class _PageParams(Paged):
    sha256: Sha256


class _ProblemsParams(Paged):
    kind: _ProblemKind | None = None


async def pages(ctx: RequestContext) -> Response:
    params = ctx.params(_PagesParams)
    window = params.window(_PAGES)
    async with ctx.app.index() as index:
        if params.after:
            artists, galleries, sha256 = params.after.split("-")
            seen = await index.pages.dropped_up_to(int(artists), int(galleries), sha256)
            window = Window(_PAGES, seen)
        found = await review.dropped_pages(index, window, Paged().window(_GALLERIES_PER_PAGE))
    return await render_with_overrides(ctx, "review/pages", found=found, window=window)


async def page(ctx: RequestContext) -> Response:
    """Show one dropped page with all of its galleries."""
    params = ctx.params(_PageParams)
    window = params.window(_LINES)
    async with ctx.app.index() as index:
        found = await review.dropped_pages(index, Paged().window(1), window, params.sha256)
    return await render_with_overrides(ctx, "review/page", found=found, window=window)


async def duplicates(ctx: RequestContext) -> Response:
    app, window = ctx.app, ctx.params(Paged).window(_PAIRS)
    async with app.index() as index:
        found = await review.duplicates(app.config, index, window)
    await review.measure(found.items, app.thumbnails)
    return await render_with_overrides(ctx, "review/duplicates", found=found, window=window)


async def lookalikes(ctx: RequestContext) -> Response:
    app, window = ctx.app, ctx.params(Paged).window(_PAIRS)
    # Read first, so that a search that ends meanwhile is not shown as done with the old pairs.
    is_starting, heartbeat = app.search.is_running, await read_heartbeat(app.config, "similar")
    last = await SearchResult.load(app.config)
    async with app.index() as index:
        found = await review.lookalikes(app.config, index, last.pairs if last else [], window)
    await review.measure(found.items, app.thumbnails)
    return await render_with_overrides(
        ctx,
        "review/lookalikes",
        found=found,
        window=window,
        searched=last and last.searched,
        is_searching=is_starting or heartbeat is not None,
        progress=heartbeat and heartbeat.progress,
    )


async def problems(ctx: RequestContext) -> Response:
    params = ctx.params(_ProblemsParams)
    window = params.window(_LINES)
    async with ctx.app.index() as index:
        listings: list[Listing[Any]] = [
            await index.galleries.problems("held back", window),
            await index.galleries.warnings(window),
            await index.galleries.problems("not imported", window),
        ]
    kinds = dict(zip(get_args(_ProblemKind.__value__), listings, strict=True))
    kind = params.kind or next((name for name, found in kinds.items() if found.total), "held back")
    return ctx.render("review/problems", kinds=kinds, kind=kind, window=window)


async def decisions(ctx: RequestContext) -> Response:
    app, params = ctx.app, ctx.params(_DecisionsParams)
    entries = [*(await current_overrides(app.config)).overrides]
    # The one just undone keeps its row, or the next one's button would come under the pointer.
    if undone := app.undone.get(params.undone or 0):
        entries.append(undone.override)
    async with app.index() as index:
        by_id = defaultdict[int, list[Override]](list)
        for entry in dict.fromkeys([*entries, *(await pending(app.config, index)).undone]):
            by_id[entry.id].append(entry)
        window = params.window(_LINES)
        if params.after:
            window = Window(_LINES, sum(number >= params.after for number in by_id))
        found = Listing.of([by_id[number][0] for number in sorted(by_id, reverse=True)], window)
        targets = {e.id: await review.target_of(index, by_id[e.id]) for e in found.items}
    async with app.index_lock():
        listed = await list_overrides(app.config, found.items)
    return await render_with_overrides(
        ctx,
        "review/decisions",
        found=found,
        window=window,
        targets=targets,
        unmatched={entry.id for entry in listed if not entry.matches},
    )
