"""The routes, and what every request passes on its way to one."""

from collections.abc import Awaitable, Callable

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from h2hdb_ingest.errors import IngestError, RefusedError, expected
from h2hdb_ingest.web import decisions, monitoring, review, screens, signing
from h2hdb_ingest.web.access import Access
from h2hdb_ingest.web.desk import Desk, NothingYetError
from h2hdb_ingest.web.visit import Visit

type _Handler = Callable[[Visit], Awaitable[Response]]

_LOOKING: dict[str, _Handler] = {
    "/": screens.overview,
    "/library": screens.library,
    "/gallery": screens.gallery,
    "/pictures/{gid}/{sha256}": screens.picture,
    "/review/pages": review.pages,
    "/review/pages/{sha256}": review.page,
    "/review/duplicates": review.duplicates,
    "/review/lookalikes": review.lookalikes,
    "/review/problems": review.problems,
    "/review/decisions": review.decisions,
    "/metrics": monitoring.metrics,
    "/api/status": monitoring.api_status,
}
_CHANGING: dict[str, _Handler] = {
    "/decide/page": decisions.decide_page,
    "/decide/gallery": decisions.decide_gallery,
    "/decide/pair": decisions.decide_pair,
    "/undo": decisions.undo,
    "/pass": decisions.ask_for_pass,
    "/search": decisions.start_search,
    "/sign-out": signing.sign_out,
}
# No form holds more than a key or a token.
_MAX_BODY_BYTES = 4096


def application(desk: Desk, access: Access) -> Starlette:
    def route(path: str, handler: _Handler, *methods: str) -> Route:
        async def endpoint(request: Request) -> Response:
            response = await _answer(
                Visit(request, desk, access, access.session_of(request)), handler
            )
            response.headers.setdefault("Cache-Control", "no-store")
            return response

        return Route(path, endpoint, methods=methods)

    return Starlette(
        routes=[
            Mount("/static", StaticFiles(packages=[("h2hdb_ingest.web", "static")])),
            route("/sign-in", signing.sign_in, "GET", "POST"),
            *(route(path, handler, "GET") for path, handler in _LOOKING.items()),
            *(route(path, handler, "POST") for path, handler in _CHANGING.items()),
            route("/{rest:path}", _nowhere, "GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"),
        ],
        max_body_size=_MAX_BODY_BYTES,
    )


async def _nowhere(visit: Visit) -> Response:
    if visit.request.url.path in _LOOKING | _CHANGING:
        raise HTTPException(405, "That address cannot be used in this way.")
    raise HTTPException(404, "There is no such page.")


async def _answer(visit: Visit, handler: _Handler) -> Response:
    """The one way in, so that no route can forget the check."""
    try:
        if handler is signing.sign_in or await signing.is_admitted(visit):
            return await handler(visit)
        back = visit.request.query_params.get("back", visit.here())
        return signing.ask_for_token(visit, back)
    except NothingYetError:
        return visit.show("nothing-yet")
    except HTTPException as error:
        response = visit.show("trouble", error.status_code, cause=error.detail, remedy="")
        response.headers.update(error.headers or {})
        return response
    except ValidationError as error:
        problem = error.errors()[0]
        remedy = f"{problem['loc'][0]}: {problem['msg']}."
        return visit.show("trouble", 400, cause="That address makes no sense.", remedy=remedy)
    except (IngestError, OSError) as error:
        known = expected(error)
        assert known
        status = 409 if isinstance(error, RefusedError) else 503
        return visit.show("trouble", status, cause=f"{known.cause}.", remedy=known.remedy)
