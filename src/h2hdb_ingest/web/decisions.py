"""The actions behind the buttons, and the message that says when they take effect."""

from hashlib import sha256
from typing import Literal, NamedTuple

from pydantic import BaseModel
from starlette.responses import PlainTextResponse, Response

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.operations import overrides, review
from h2hdb_ingest.operations.overrides import Decision, GalleryRef
from h2hdb_ingest.operations.pending import pending
from h2hdb_ingest.operations.preview import describe, describe_moves, preview
from h2hdb_ingest.policy.overrides import Gid, Override, Sha256
from h2hdb_ingest.resident.process import read_heartbeat, request_pass, running_passes
from h2hdb_ingest.store.overrides import read_overrides
from h2hdb_ingest.web.request import RequestContext

_NAMED_BOOKS = 2


class _PageParams(BaseModel):
    verb: Literal["keep-page", "drop-page"]
    sha256: Sha256
    about: str = ""


class _GalleryParams(BaseModel):
    verb: Literal["prefer", "hide"]
    path: str
    gid: Gid
    # Whether to ask before hiding the last published copy of a look-alike.
    ask: bool = False


class _PairParams(BaseModel):
    path: str
    gid: Gid
    other: str
    other_gid: Gid


class _UndoParams(BaseModel):
    id: int


class ResultParams(BaseModel):
    done: int | None = None
    undone: int | None = None


class _Message(NamedTuple):
    # None if it was undone or replaced elsewhere.
    override: Override | None
    is_undone: bool
    changes: list[str]
    # None once it has taken effect.
    takes_effect: str | None


async def decide_page(ctx: RequestContext) -> Response:
    params = ctx.params(_PageParams)
    async with ctx.app.index_lock():
        decision = await overrides.override_page(
            ctx.app.config, params.verb, params.sha256, params.about
        )
    return _show_result(ctx, decision)


async def decide_gallery(ctx: RequestContext) -> Response:
    config, params = ctx.app.config, ctx.params(_GalleryParams)
    if params.ask and params.verb == "hide":
        async with ctx.app.index() as index:
            others = await review.unpublished_copies(config, index, params.gid)
        if others:
            return ctx.render("review/last-copy", params=params, others=others)
    async with ctx.app.index_lock():
        decision = await overrides.override_gallery(
            config, params.verb, GalleryRef(params.path, params.gid)
        )
    return _show_result(ctx, decision)


def _show_result(ctx: RequestContext, decision: Decision) -> Response:
    if decision.changes:  # A repeated click changes nothing, but is to show what the first did.
        ctx.app.changes[decision.override] = decision.changes
    return ctx.redirect_back(done=decision.override.id)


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
    app, number = ctx.app, ctx.params(_UndoParams).id
    async with app.index_lock():
        made = await overrides.current_overrides(app.config)
        # An ID is never used again, so a second click finds nothing left to do.
        if made.numbered(number) or not 0 < number <= made.last_id:
            async with Index.read_transaction(app.config) as index:
                was_pending = number in (await pending(app.config, index)).ids
            entries, _, changes = await overrides.undo(app.config, number)
            app.undone[number] = Decision(entries[0], None if was_pending else changes)
    return ctx.redirect_back(undone=number)


async def trigger_pass(ctx: RequestContext) -> Response:
    request_pass(ctx.app.config)
    return ctx.redirect_back()


async def start_search(ctx: RequestContext) -> Response:
    if await read_heartbeat(ctx.app.config, "similar") is None:
        ctx.app.search.start()
    return ctx.redirect_back()


async def stamp(ctx: RequestContext) -> Response:
    """Answer with a text that changes when an open screen should be fetched again."""
    return PlainTextResponse(
        sha256(repr((await ctx.app.stamp(), ctx.session)).encode()).hexdigest()
    )


async def render_with_overrides(
    ctx: RequestContext, template: str, /, **context: object
) -> Response:
    """Render a screen that has override buttons, with the result of the last action."""
    app, result = ctx.app, ctx.params(ResultParams)
    made = await read_overrides(app.config.overrides_path)
    decision = app.undone.get(result.undone or 0)
    if done := made.numbered(result.done):
        if app.changes.get(done) is None:
            async with app.index_lock():
                app.changes[done] = await preview(app.config, made.without(done.id), made)
        decision = Decision(done, app.changes[done])
    async with app.index() as index:
        waiting = await pending(app.config, index)
    message = None
    if decision or result.undone:
        entry, changes = decision or (None, None)
        is_pending = waiting.includes(done.id if done else result.undone)
        message = _Message(
            entry,
            not done,
            [*describe(changes, _NAMED_BOOKS), *describe_moves(changes)] if changes else [],
            await _takes_effect(app.config) if is_pending else None,
        )
    return ctx.render(template, overrides=made, pending=waiting, message=message, **context)


async def _takes_effect(config: Config) -> str:
    if (service := (await running_passes(config)).get("service")) is None:
        return "The service is not running, so it takes effect with the next scan."
    if service.failures:
        return "It takes effect with the next scan that succeeds; the last one failed."
    if service.blocked_by:
        return f"It takes effect once the service gets its turn. {service.blocked_by}."
    if service.phase != "idle":
        return "It takes effect with the scan that is running, or the next."
    return "It takes effect with the scan that starts now."
