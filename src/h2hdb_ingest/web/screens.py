"""The overview, the library, the gallery page and their thumbnails."""

from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from h2hdb_ingest.index.directory import State
from h2hdb_ingest.operations.browse import browse, dossier
from h2hdb_ingest.operations.status import STATES, health_problem
from h2hdb_ingest.operations.thumbnails import find_original
from h2hdb_ingest.policy.overrides import Gid, Sha256
from h2hdb_ingest.resident.history import PassHistory, Usage
from h2hdb_ingest.resident.process import is_pass_requested, running_passes
from h2hdb_ingest.web.decisions import show_with_decisions
from h2hdb_ingest.web.request import Paged, RequestContext

# How long a screen waits for fresh figures, before it makes do with the last.
PATIENCE_SECONDS = 0.1
_COVERS = 48
_SIDES = {"small": 280, "large": 1000}
_LAYERS = ("current", "historical", "catalog")


class _Shelf(Paged):
    q: Annotated[str, Field(max_length=500)] = ""
    state: State | None = None


class _Gallery(Paged):
    path: str = ""


class _Picture(BaseModel):
    gid: Gid
    sha256: Sha256
    size: Literal["small", "large"] = "small"


async def overview(ctx: RequestContext) -> Response:
    config, statistics = ctx.app.config, await ctx.app.statistics.get(PATIENCE_SECONDS)
    history = await PassHistory.of(config)
    usage = sorted(filter(None, [*history.usage, statistics.usage]), key=lambda day: day.at)
    return ctx.show(
        "overview",
        statistics=statistics,
        health_problem=await health_problem(config, statistics),
        running=await running_passes(config),
        is_pass_requested=is_pass_requested(config),
        passes=history.passes[::-1],
        usage=usage,
        plot=plot(usage) if len(usage) > 1 else None,
    )


async def library(ctx: RequestContext) -> Response:
    asked = ctx.asked(_Shelf)
    window = asked.window(_COVERS)
    async with ctx.app.index() as index:
        covers = await browse(index, asked.q.strip(), asked.state, window)
    return ctx.show("library", asked=asked, window=window, covers=covers, states=STATES)


async def gallery(ctx: RequestContext) -> Response:
    app, asked = ctx.app, ctx.asked(_Gallery)
    queues, window = await app.queues.get(PATIENCE_SECONDS), asked.window(_COVERS)
    async with app.index() as index:
        found = await dossier(app.config, index, queues, asked.path, window)
    if found is None:
        raise HTTPException(404, "No gallery is at that path. It may have moved or gone.")
    return await show_with_decisions(ctx, "gallery", dossier=found, window=window)


async def picture(ctx: RequestContext) -> Response:
    app, asked = ctx.app, ctx.asked(_Picture)
    if not (jpeg := app.pictures.cached(asked.sha256, side := _SIDES[asked.size])):
        async with app.index() as index:
            page = await find_original(app.config, index, asked.gid, asked.sha256)
        if not (jpeg := page and await app.pictures.thumbnail(page, side)):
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
