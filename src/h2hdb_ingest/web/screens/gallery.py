"""One gallery, the form that edits it, and the thumbnails of its pages."""

from typing import Literal

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from h2hdb_ingest.operations.gallery import FIELDS, gallery_details
from h2hdb_ingest.operations.thumbnails import find_original
from h2hdb_ingest.policy.overrides import Gid, Sha256
from h2hdb_ingest.web.decisions import render_with_overrides
from h2hdb_ingest.web.forms import Unsaved, lines, save_edit
from h2hdb_ingest.web.request import WAIT_SECONDS, Paged, RequestContext

_FILES = 48
_THUMBNAIL_SIDES = {"small": 280, "large": 1000}


class _GalleryParams(Paged):
    path: str = ""
    edit: bool = False
    dropped: bool = False
    # The number of the page to jump to.
    go: int | None = None


class _ThumbnailParams(BaseModel):
    gid: Gid
    sha256: Sha256
    size: Literal["small", "large"] = "small"


async def gallery(ctx: RequestContext, unsaved: Unsaved | None = None) -> Response:
    app, params = ctx.app, ctx.params(_GalleryParams)
    queues, window = await app.queues.get(WAIT_SECONDS), params.window(_FILES)
    async with app.index() as index:
        found = await gallery_details(
            app.config, index, queues, params.path, window, only_dropped=params.dropped
        )
    if found is None:
        raise HTTPException(404, "No gallery is at that path. It may have moved or gone.")
    if params.go is not None:
        number = max(1, min(params.go, found.page_count))
        url = ctx.url_with(go=None, dropped=None, page=(number - 1) // _FILES + 1)
        return RedirectResponse(f"{url}#file-{number}", 303)
    response = await render_with_overrides(
        ctx, "gallery", details=found, window=window, params=params, unsaved=unsaved
    )
    response.status_code = unsaved.status if unsaved else 200
    return response


async def save(ctx: RequestContext) -> Response:
    form, saved = await ctx.form(), None
    async with ctx.app.index() as index:
        found = await index.galleries.records(ctx.params(_GalleryParams).path)
    if not any(form.get("gid") == str(record.gid) for record in found):
        raise HTTPException(404, "That gallery has moved or gone, so nothing was saved.")
    if changes := _changes(form):
        saved = await save_edit(ctx, found, **changes)
    if isinstance(saved, Unsaved):
        return await gallery(ctx, saved)
    return RedirectResponse(ctx.url_with(edit=None, done=saved), 303)


def _changes(form: dict[str, str]) -> dict[str, object]:
    """Return the arguments of `new_edit` for what the user has changed.

    Each field is compared with what the form first showed, so an old form reverts no later edit.
    """
    reset = [name for name in FIELDS if f"reset_{name}" in form]
    changes: dict[str, object] = {"reset": reset} if reset else {}
    for name in FIELDS:
        text, shown = form.get(name, ""), form.get(f"shown_{name}", "")
        if name in reset or {*lines(text)} == {*lines(shown)}:
            continue
        if name == "tags":
            changes["add_tags"] = [tag for tag in lines(text) if tag not in lines(shown)]
            changes["remove_tags"] = [tag for tag in lines(shown) if tag not in lines(text)]
        else:
            changes[name] = text.strip()
    return changes


async def thumbnail(ctx: RequestContext) -> Response:
    app, params = ctx.app, ctx.params(_ThumbnailParams)
    side = _THUMBNAIL_SIDES[params.size]
    headers = {
        # A large picture is a screen of its own, which Back would show without asking the server.
        "Cache-Control": "private, no-cache" if params.size == "small" else "no-store",
        "ETag": f'"{params.sha256}-{side}"',
        "Vary": "Cookie",
    }
    if headers["ETag"] in ctx.request.headers.get("If-None-Match", ""):
        return Response(status_code=304, headers=headers)
    if not (jpeg := app.thumbnails.cached(params.sha256, side)):
        async with app.index() as index:
            page = await find_original(app.config, index, params.gid, params.sha256)
        if not (jpeg := page and await app.thumbnails.thumbnail(page, side)):
            return RedirectResponse("/static/no-preview.svg")
    return Response(jpeg, headers=headers, media_type="image/jpeg")
