"""One gallery, and the thumbnails of its pages."""

from typing import Literal

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from h2hdb_ingest.operations.gallery import gallery_details
from h2hdb_ingest.operations.thumbnails import find_original
from h2hdb_ingest.policy.overrides import Gid, Sha256
from h2hdb_ingest.web.decisions import render_with_overrides
from h2hdb_ingest.web.request import WAIT_SECONDS, Handler, Paged, RequestContext

_FILES = 48
_THUMBNAIL_SIDES = {"small": 280, "large": 1000}


class _GalleryParams(Paged):
    path: str = ""


class _ThumbnailParams(BaseModel):
    gid: Gid
    sha256: Sha256
    size: Literal["small", "large"] = "small"


async def gallery(ctx: RequestContext) -> Response:
    app, params = ctx.app, ctx.params(_GalleryParams)
    queues, window = await app.queues.get(WAIT_SECONDS), params.window(_FILES)
    async with app.index() as index:
        found = await gallery_details(app.config, index, queues, params.path, window)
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


ROUTES: dict[str, Handler] = {
    "GET /gallery": gallery,
    "GET /pictures/{gid}/{sha256}": thumbnail,
}
