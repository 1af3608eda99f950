"""Signing in and out, and the check that every other request passes."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from h2hdb_ingest.web.access import is_same
from h2hdb_ingest.web.request import RequestContext


async def is_admitted(ctx: RequestContext) -> bool:
    request = ctx.request
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return await ctx.access.is_token(request, token)
    if ctx.session is None or request.method in ("GET", "HEAD"):
        return ctx.session is not None
    if not is_same((await ctx.form()).get("key", ""), ctx.session.form_key):
        raise HTTPException(403, "That form is out of date, or came from another site.")
    return True


def ask_for_token(ctx: RequestContext, back: str, *, was_wrong: bool = False) -> Response:
    ctx.session = None
    response = ctx.show("sign-in", 401, back=back, was_wrong=was_wrong)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def sign_in(ctx: RequestContext) -> Response:
    """By the form, or by the link that is printed at start-up."""
    request = ctx.request
    given = await ctx.form() if request.method == "POST" else request.query_params
    back = request.query_params.get("back", "/")
    if "token" not in given:
        if ctx.session:
            return ctx.go_back()
        return ctx.show("sign-in", back=back, was_wrong=False)
    if not await ctx.access.is_token(request, given["token"]):
        return ask_for_token(ctx, back, was_wrong=True)
    ctx.access.open_session(request, response := ctx.go_back())
    return response


async def sign_out(ctx: RequestContext) -> Response:
    ctx.access.close_session(ctx.request, response := ctx.go_back())
    return response
