"""The actions behind the buttons, and the message that says when they take effect."""

from typing import Literal

from pydantic import BaseModel
from starlette.responses import Response

from h2hdb_ingest.config import Config
from h2hdb_ingest.operations import overrides
from h2hdb_ingest.operations.overrides import GalleryRef
from h2hdb_ingest.operations.pending import pending
from h2hdb_ingest.operations.preview import describe, preview
from h2hdb_ingest.policy.overrides import Gid, Sha256
from h2hdb_ingest.resident.process import request_pass, running_passes
from h2hdb_ingest.store.overrides import read_overrides
from h2hdb_ingest.web.request import Handler, RequestContext

_NAMED_BOOKS = 2


class _PageParams(BaseModel):
    verb: Literal["keep-page", "drop-page"]
    sha256: Sha256
    about: str = ""


class _GalleryParams(BaseModel):
    verb: Literal["prefer", "hide"]
    path: str
    gid: Gid


class _PairParams(BaseModel):
    path: str
    gid: Gid
    other: str
    other_gid: Gid


class _UndoParams(BaseModel):
    id: int


class _ResultParams(BaseModel):
    done: int | None = None
    undone: int | None = None


async def decide_page(ctx: RequestContext) -> Response:
    params = ctx.params(_PageParams)
    async with ctx.app.index_lock():
        made, _ = await overrides.override_page(
            ctx.app.config, params.verb, params.sha256, params.about
        )
    return ctx.redirect_back(done=made.id)


async def decide_gallery(ctx: RequestContext) -> Response:
    params = ctx.params(_GalleryParams)
    async with ctx.app.index_lock():
        made, _ = await overrides.override_gallery(
            ctx.app.config, params.verb, GalleryRef(params.path, params.gid)
        )
    return ctx.redirect_back(done=made.id)


async def decide_pair(ctx: RequestContext) -> Response:
    params = ctx.params(_PairParams)
    async with ctx.app.index_lock():
        made = await overrides.mark_distinct(
            ctx.app.config,
            GalleryRef(params.path, params.gid),
            GalleryRef(params.other, params.other_gid),
        )
    return ctx.redirect_back(done=made.id)


async def undo(ctx: RequestContext) -> Response:
    number = ctx.params(_UndoParams).id
    async with ctx.app.index_lock():
        await overrides.undo(ctx.app.config, number)
    return ctx.redirect_back(undone=number)


async def trigger_pass(ctx: RequestContext) -> Response:
    request_pass(ctx.app.config)
    return ctx.redirect_back()


async def start_search(ctx: RequestContext) -> Response:
    ctx.app.search.start()
    return ctx.redirect_back()


async def render_with_overrides(
    ctx: RequestContext, template: str, /, **context: object
) -> Response:
    """Render a screen that has override buttons, with the result of the last action."""
    config, result = ctx.app.config, ctx.params(_ResultParams)
    made = await read_overrides(config.overrides_path)
    async with ctx.app.index() as index:
        waiting = await pending(config, index)
    changes = None
    if done := made.numbered(result.done):
        async with ctx.app.index_lock():
            changes = await preview(config, made.without(done.id), made)
    return ctx.render(
        template,
        overrides=made,
        pending=waiting,
        done=done,
        changes=list(describe(changes, _NAMED_BOOKS)) if changes else [],
        undone=result.undone,
        takes_effect=await _takes_effect(config) if result.done or result.undone else None,
        **context,
    )


async def _takes_effect(config: Config) -> str:
    if (service := (await running_passes(config)).get("service")) is None:
        return "The service is not running, so it takes effect with the next pass."
    if service.failures:
        return "It takes effect with the next pass that succeeds; the last one failed."
    if service.blocked_by:
        return f"It takes effect once the service gets its turn. {service.blocked_by}."
    if service.phase != "idle":
        return "It takes effect with the pass after the one that is running."
    return "It takes effect with the pass that starts now."


ROUTES: dict[str, Handler] = {
    "POST /decide/page": decide_page,
    "POST /decide/gallery": decide_gallery,
    "POST /decide/pair": decide_pair,
    "POST /undo": undo,
    "POST /pass": trigger_pass,
    "POST /search": start_search,
}
