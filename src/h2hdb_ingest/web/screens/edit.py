"""Several galleries at once: putting them into a series, tagging them and hiding them."""

from collections import Counter

from pydantic import BaseModel
from starlette.responses import RedirectResponse, Response

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.galleries import GalleryRecord
from h2hdb_ingest.operations import overrides
from h2hdb_ingest.operations.library import Selected, select_galleries
from h2hdb_ingest.policy.names import reading_order
from h2hdb_ingest.policy.overrides import Gid
from h2hdb_ingest.web.decisions import render_with_overrides
from h2hdb_ingest.web.forms import Unsaved, ask_about, lines, save_edit
from h2hdb_ingest.web.request import RequestContext


class _Selection(BaseModel):
    gid: list[Gid]


async def edit(ctx: RequestContext, unsaved: Unsaved | None = None) -> Response:
    gids = _gids(ctx)
    if len(ctx.request.query_params.getlist("gid")) > 1:  # Links keep one value of a parameter.
        return RedirectResponse(ctx.url_with(gid=" ".join(map(str, gids))), 303)
    selected = await _selected(ctx)
    tags = Counter(":".join(tag) for each in selected for tag in each.metadata.tags)
    by_title = sorted(selected, key=_title_order)
    response = await render_with_overrides(
        ctx,
        "edit",
        selected=selected,
        missing=len(gids) - len(selected),
        orders={"Sort by title": _joined(by_title), "Reverse": _joined(selected[::-1])},
        tags=tags.most_common(),
        unsaved=unsaved,
    )
    response.status_code = unsaved.status if unsaved else 200
    return response


async def save(ctx: RequestContext) -> Response:
    form = await ctx.form()
    galleries = [each.gallery for each in await _selected(ctx)]
    saved: int | Unsaved | None = None
    match form.get("action"):
        case "series" if not form.get("series", "").strip():
            saved = Unsaved(form, RefusedError("The series has no name", "Give one."))
        case "series":
            first = form.get("first_number", "1") if "numbered" in form else None
            saved = await save_edit(ctx, galleries, series=form["series"], first_number=first)
        case "tags":
            added, removed = lines(form.get("add_tags", "")), lines(form.get("remove_tag", ""))
            if added or removed:
                saved = await save_edit(ctx, galleries, add_tags=added, remove_tags=removed)
            else:
                saved = Unsaved(form)
        case "hide":
            saved = await _hide(ctx, galleries)
    if isinstance(saved, Unsaved):
        return await edit(ctx, saved)
    return RedirectResponse(ctx.url_with(done=saved), 303)


async def _hide(ctx: RequestContext, galleries: list[GalleryRecord]) -> int | Unsaved | None:
    config, form = ctx.app.config, await ctx.form()
    async with ctx.app.index() as index:
        hides = await overrides.new_hides(index, galleries)
    async with ctx.app.index_lock():
        changes = await overrides.preview_hides(config, hides)
        return ask_about(form, changes or ()) or await overrides.hide_all(config, hides)


def _gids(ctx: RequestContext) -> list[int]:
    given = " ".join(ctx.request.query_params.getlist("gid")).split()
    return list(dict.fromkeys(ctx.params(_Selection, gid=given).gid))


def _title_order(each: Selected) -> bytes:
    return reading_order(f"{each.metadata.title.replace('/', ' ')}.cbz")


def _joined(selected: list[Selected]) -> str:
    return " ".join(str(each.metadata.gid) for each in selected)


async def _selected(ctx: RequestContext) -> list[Selected]:
    async with ctx.app.index() as index:
        return await select_galleries(ctx.app.config, index, _gids(ctx))
