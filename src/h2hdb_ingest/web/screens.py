"""The screens: overview, library, gallery and the review lists, and their thumbnails."""

from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from h2hdb_ingest.index.galleries import STATES, State
from h2hdb_ingest.index.listing import Listing
from h2hdb_ingest.operations import review
from h2hdb_ingest.operations.lookalikes import SearchResult
from h2hdb_ingest.operations.overrides import list_overrides
from h2hdb_ingest.operations.thumbnails import find_original
from h2hdb_ingest.policy.overrides import Gid, Sha256
from h2hdb_ingest.resident.history import PassHistory, Usage
from h2hdb_ingest.resident.process import is_pass_requested, read_heartbeat, running_passes
from h2hdb_ingest.store.overrides import read_overrides
from h2hdb_ingest.web.decisions import render_with_overrides
from h2hdb_ingest.web.request import Paged, RequestContext

# How long a screen waits for fresh figures before it shows the cached ones.
_WAIT_SECONDS = 0.1
_COVERS = 48
_THUMBNAIL_SIDES = {"small": 280, "large": 1000}
_LAYERS = ("current", "historical", "catalog")
# How many items one screen lists.
_PAGES, _GALLERIES_PER_PAGE, _PAIRS, _LINES = 20, 5, 10, 50

type _ProblemKind = Literal["held back", "warnings", "not imported"]


class _LibraryParams(Paged):
    q: Annotated[str, Field(max_length=500)] = ""
    state: State | None = None


class _GalleryParams(Paged):
    path: str = ""


class _ThumbnailParams(BaseModel):
    gid: Gid
    sha256: Sha256
    size: Literal["small", "large"] = "small"


async def overview(ctx: RequestContext) -> Response:
    config = ctx.app.config
    health, statistics = await ctx.app.report(_WAIT_SECONDS)
    history = await PassHistory.of(config)
    usage = sorted(filter(None, [*history.usage, statistics.usage]), key=lambda day: day.at)
    return ctx.render(
        "overview",
        statistics=statistics,
        health=health,
        running=await running_passes(config),
        is_pass_requested=is_pass_requested(config),
        passes=history.passes[::-1],
        usage=usage,
        plot=plot(usage) if len(usage) > 1 else None,
    )


async def library(ctx: RequestContext) -> Response:
    params = ctx.params(_LibraryParams)
    window = params.window(_COVERS)
    async with ctx.app.index() as index:
        results = await review.search(ctx.app.config, index, params.q.strip(), params.state, window)
    return ctx.render("library", params=params, window=window, results=results, states=STATES)


async def gallery(ctx: RequestContext) -> Response:
    app, params = ctx.app, ctx.params(_GalleryParams)
    queues, window = await app.queues.get(_WAIT_SECONDS), params.window(_COVERS)
    async with app.index() as index:
        found = await review.gallery_details(app.config, index, queues, params.path, window)
    if found is None:
        raise HTTPException(404, "No gallery is at that path. It may have moved or gone.")
    return await render_with_overrides(ctx, "gallery", details=found, window=window)


async def thumbnail(ctx: RequestContext) -> Response:
    app, params = ctx.app, ctx.params(_ThumbnailParams)
    if not (jpeg := app.thumbnails.cached(params.sha256, side := _THUMBNAIL_SIDES[params.size])):
        async with app.index() as index:
            page = await find_original(app.config, index, params.gid, params.sha256)
        if not (jpeg := page and await app.thumbnails.thumbnail(page, side)):
            return RedirectResponse("/static/no-preview.svg")
    return Response(
        jpeg, headers={"Cache-Control": "private, max-age=86400"}, media_type="image/jpeg"
    )


class Plot(NamedTuple):
    most_bytes: int
    # The points of each layer's polygon, by its name.
    areas: dict[str, str]


def plot(usage: list[Usage]) -> Plot:
    most = max(sum(getattr(day, layer) for layer in _LAYERS) for day in usage)
    span = (usage[-1].at - usage[0].at).total_seconds() or 1
    across = [100 * (day.at - usage[0].at).total_seconds() / span for day in usage]
    floor, areas = [100.0] * len(usage), {}
    for layer in _LAYERS:
        top = [
            y - 100 * getattr(day, layer) / (most or 1) for y, day in zip(floor, usage, strict=True)
        ]
        outline = [*zip(across, top, strict=True), *reversed([*zip(across, floor, strict=True)])]
        areas[layer], floor = " ".join(f"{x:.2f},{y:.2f}" for x, y in outline), top
    return Plot(most, areas)


class _PageParams(Paged):
    sha256: Sha256


class _ProblemsParams(Paged):
    kind: _ProblemKind | None = None


async def pages(ctx: RequestContext) -> Response:
    window = ctx.params(Paged).window(_PAGES)
    async with ctx.app.index() as index:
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
    last = await SearchResult.last(app.config)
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
    config, window = ctx.app.config, ctx.params(Paged).window(_LINES)
    overrides = Listing.of((await read_overrides(config.overrides_path)).overrides[::-1], window)
    async with ctx.app.index_lock():
        found = Listing(overrides.total, await list_overrides(config, overrides.items))
    return await render_with_overrides(ctx, "review/decisions", found=found, window=window)
