"""What a click changes, and telling the visitor when that takes effect."""

from typing import Literal

from pydantic import BaseModel
from starlette.responses import Response

from h2hdb_ingest.config import Config
from h2hdb_ingest.operations import overrides
from h2hdb_ingest.operations.overrides import Shown
from h2hdb_ingest.policy.overrides import Gid, Sha256
from h2hdb_ingest.resident.process import request_pass, running_passes
from h2hdb_ingest.store.overrides import read_overrides
from h2hdb_ingest.web.request import RequestContext


class _OnPage(BaseModel):
    verb: Literal["keep-page", "drop-page"]
    sha256: Sha256
    about: str = ""


class _OnGallery(BaseModel):
    verb: Literal["prefer", "hide"]
    path: str
    gid: Gid


class _OnPair(BaseModel):
    path: str
    gid: Gid
    other: str
    other_gid: Gid


class _Undoing(BaseModel):
    id: int


class _News(BaseModel):
    done: int | None = None
    undone: int | None = None
    # The folder that was preferred before, and that undoing has to bring back.
    replaced: str = ""


async def decide_page(ctx: RequestContext) -> Response:
    asked = ctx.asked(_OnPage)
    async with ctx.app.turn():
        made = await overrides.override_page(ctx.app.config, asked.verb, asked.sha256, asked.about)
    return ctx.go_back(done=made.id)


async def decide_gallery(ctx: RequestContext) -> Response:
    config, asked = ctx.app.config, ctx.asked(_OnGallery)
    before = await read_overrides(config.overrides_path)
    async with ctx.app.index() as index:
        applied_to = {found.override: found.locator for found in await index.choices.overridden()}
    async with ctx.app.turn():
        made = await overrides.override_gallery(config, asked.verb, Shown(asked.path, asked.gid))
    replaced = before.about(made.subject) if made.verb == "prefer" else None
    if replaced and (place := applied_to.get(replaced.id, replaced.about)) != made.about:
        return ctx.go_back(done=made.id, replaced=place)
    return ctx.go_back(done=made.id)


async def decide_pair(ctx: RequestContext) -> Response:
    asked = ctx.asked(_OnPair)
    async with ctx.app.turn():
        made = await overrides.call_distinct(
            ctx.app.config, Shown(asked.path, asked.gid), Shown(asked.other, asked.other_gid)
        )
    return ctx.go_back(done=made.id)


async def undo(ctx: RequestContext) -> Response:
    [number] = await overrides.undo(ctx.app.config, ctx.asked(_Undoing).id)
    return ctx.go_back(undone=number)


async def ask_for_pass(ctx: RequestContext) -> Response:
    request_pass(ctx.app.config)
    return ctx.go_back()


async def start_search(ctx: RequestContext) -> Response:
    ctx.app.search.start()
    return ctx.go_back()


async def show_with_decisions(ctx: RequestContext, template: str, /, **context: object) -> Response:
    """A screen with buttons, which also says what the last click did."""
    config, news = ctx.app.config, ctx.asked(_News)
    made = await read_overrides(config.overrides_path)
    return ctx.show(
        template,
        overrides=made,
        done=made.numbered(news.done),
        undone=news.undone,
        replaced=news.replaced,
        takes_effect=await _takes_effect(config) if news.done or news.undone else None,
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
