"""The library: browsing and searching the galleries."""

from typing import Annotated

from pydantic import Field
from starlette.responses import Response

from h2hdb_ingest.index.galleries import STATES, State
from h2hdb_ingest.operations.library import search
from h2hdb_ingest.web.request import Handler, Paged, RequestContext

_COVERS = 48


class _LibraryParams(Paged):
    q: Annotated[str, Field(max_length=500)] = ""
    state: State | None = None


async def library(ctx: RequestContext) -> Response:
    params = ctx.params(_LibraryParams)
    window = params.window(_COVERS)
    async with ctx.app.index() as index:
        results = await search(ctx.app.config, index, params.q.strip(), params.state, window)
    return ctx.render("library", params=params, window=window, results=results, states=STATES)


ROUTES: dict[str, Handler] = {
    "GET /library": library,
}
