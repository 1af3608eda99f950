"""Signing in and out, and the check that every other request passes."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from h2hdb_ingest.web.access import is_same
from h2hdb_ingest.web.visit import Visit


async def is_admitted(visit: Visit) -> bool:
    request = visit.request
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return await visit.access.is_token(request, token)
    if visit.session is None or request.method in ("GET", "HEAD"):
        return visit.session is not None
    if not is_same((await visit.form()).get("key", ""), visit.session.form_key):
        raise HTTPException(403, "That form is out of date, or came from another site.")
    return True


def ask_for_token(visit: Visit, back: str, *, was_wrong: bool = False) -> Response:
    visit.session = None
    response = visit.show("sign-in", 401, back=back, was_wrong=was_wrong)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def sign_in(visit: Visit) -> Response:
    """By the form, or by the link that is printed at start-up."""
    request = visit.request
    given = await visit.form() if request.method == "POST" else request.query_params
    back = request.query_params.get("back", "/")
    if "token" not in given:
        if visit.session:
            return visit.go_back()
        return visit.show("sign-in", back=back, was_wrong=False)
    if not await visit.access.is_token(request, given["token"]):
        return ask_for_token(visit, back, was_wrong=True)
    visit.access.open_session(request, response := visit.go_back())
    return response


async def sign_out(visit: Visit) -> Response:
    visit.access.close_session(visit.request, response := visit.go_back())
    return response
