"""The overview, the library, one gallery, and the pictures on them."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from h2hdb_ingest.index.directory import State
from h2hdb_ingest.operations.browse import browse, dossier
from h2hdb_ingest.operations.pictures import find_original
from h2hdb_ingest.operations.stock import STATES, ailment
from h2hdb_ingest.policy.overrides import Gid, Sha256
from h2hdb_ingest.resident.logbook import Logbook
from h2hdb_ingest.resident.process import running_passes
from h2hdb_ingest.resident.summons import is_summoned
from h2hdb_ingest.web.decisions import show_with_decisions
from h2hdb_ingest.web.plot import plot
from h2hdb_ingest.web.visit import Paged, Visit

# How long a screen waits for fresh figures, before it makes do with the last.
PATIENCE_SECONDS = 0.1
_COVERS = 48
_SIDES = {"small": 280, "large": 1000}


class _Shelf(Paged):
    q: Annotated[str, Field(max_length=500)] = ""
    state: State | None = None


class _Gallery(Paged):
    path: str = ""


class _Picture(BaseModel):
    gid: Gid
    sha256: Sha256
    size: Literal["small", "large"] = "small"


async def overview(visit: Visit) -> Response:
    config, stock = visit.desk.config, await visit.desk.stock.get(PATIENCE_SECONDS)
    logbook = await Logbook.of(config)
    usage = sorted(filter(None, [*logbook.usage, stock.usage]), key=lambda day: day.at)
    return visit.show(
        "overview",
        stock=stock,
        ailment=await ailment(config, stock),
        running=await running_passes(config),
        is_summoned=is_summoned(config),
        passes=logbook.passes[::-1],
        usage=usage,
        plot=plot(usage) if len(usage) > 1 else None,
    )


async def library(visit: Visit) -> Response:
    asked = visit.asked(_Shelf)
    window = asked.window(_COVERS)
    async with visit.desk.index() as index:
        covers = await browse(index, asked.q.strip(), asked.state, window)
    return visit.show("library", asked=asked, window=window, covers=covers, states=STATES)


async def gallery(visit: Visit) -> Response:
    desk, asked = visit.desk, visit.asked(_Gallery)
    queues, window = await desk.queues.get(PATIENCE_SECONDS), asked.window(_COVERS)
    async with desk.index() as index:
        found = await dossier(desk.config, index, queues, asked.path, window)
    if found is None:
        raise HTTPException(404, "No gallery is at that path. It may have moved or gone.")
    return await show_with_decisions(visit, "gallery", dossier=found, window=window)


async def picture(visit: Visit) -> Response:
    desk, asked = visit.desk, visit.asked(_Picture)
    if not (jpeg := desk.pictures.kept(asked.sha256, side := _SIDES[asked.size])):
        async with desk.index() as index:
            page = await find_original(desk.config, index, asked.gid, asked.sha256)
        if not (jpeg := page and await desk.pictures.thumbnail(page, side)):
            return RedirectResponse("/static/no-preview.svg")
    return Response(
        jpeg, headers={"Cache-Control": "private, max-age=86400"}, media_type="image/jpeg"
    )
