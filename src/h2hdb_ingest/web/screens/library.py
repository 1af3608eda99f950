"""The library: browsing and searching the galleries, and the parts of a series."""

from typing import Annotated

from pydantic import Field
from starlette.responses import Response

from h2hdb_ingest.index.galleries import STATES
from h2hdb_ingest.index.search import Filter
from h2hdb_ingest.operations.library import search, series_parts
from h2hdb_ingest.web.decisions import render_with_overrides
from h2hdb_ingest.web.request import Paged, RequestContext

_COVERS = 48


class _CoverParams(Paged):
    select_all: bool = False


class _LibraryParams(_CoverParams):
    q: Annotated[str, Field(max_length=1000)] = ""
    state: Filter | None = None


class _SeriesParams(_CoverParams):
    name: str = ""


async def library(ctx: RequestContext) -> Response:
    params, config = ctx.params(_LibraryParams), ctx.app.config
    window = params.window(_COVERS)
    async with ctx.app.index() as index:
        covers, filtered_out = await search(config, index, params.q.strip(), params.state, window)
    return await render_with_overrides(
        ctx,
        "library",
        params=params,
        window=window,
        covers=covers,
        filtered_out=filtered_out,
        filters=[None, *STATES, *(["local"] if config.paths.local_books else [])],
    )


async def series(ctx: RequestContext) -> Response:
    params = ctx.params(_SeriesParams)
    window = params.window(_COVERS)
    async with ctx.app.index() as index:
        covers = await series_parts(ctx.app.config, index, params.name, window)
    return await render_with_overrides(ctx, "series", params=params, window=window, covers=covers)
