"""The web application: its routes, its error pages and its server."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import override

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.errors import IngestError, RefusedError, as_ingest_error
from h2hdb_ingest.operations.thumbnails import Thumbnails
from h2hdb_ingest.web import decisions, monitoring
from h2hdb_ingest.web.access import Access, ask_for_token, is_authenticated, sign_in, sign_out
from h2hdb_ingest.web.request import BadAddressError, Handler, RequestContext
from h2hdb_ingest.web.screens import edit, gallery, library, overview, review
from h2hdb_ingest.web.state import AppState, NoIndexError

# By method and path.
_ROUTES: dict[str, Handler] = {
    "GET /": overview.overview,
    "GET /library": library.library,
    "GET /series": library.series,
    "GET /gallery": gallery.gallery,
    "POST /gallery": gallery.save,
    "GET /pictures/{gid}/{sha256}": gallery.thumbnail,
    "GET /edit": edit.edit,
    "POST /edit": edit.save,
    "GET /review/pages": review.pages,
    "GET /review/pages/{sha256}": review.page,
    "GET /review/duplicates": review.duplicates,
    "GET /review/lookalikes": review.lookalikes,
    "GET /review/problems": review.problems,
    "GET /review/decisions": review.decisions,
    "POST /decide/page": decisions.decide_page,
    "POST /decide/gallery": decisions.decide_gallery,
    "POST /decide/pair": decisions.decide_pair,
    "POST /undo": decisions.undo,
    "POST /pass": decisions.trigger_pass,
    "POST /search": decisions.start_search,
    "GET /stamp": decisions.stamp,
    "GET /metrics": monitoring.metrics,
    "GET /api/status": monitoring.api_status,
    "POST /sign-out": sign_out,
}
# The largest form holds a gallery's tags twice: as they were shown, and as edited.
_MAX_BODY_BYTES = 256 << 10
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; img-src 'self'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
# Set by the server, so that static files and errors have them too.
_HEADERS = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_MAX_CONNECTIONS = 500
_MAX_HEAD_BYTES = 64 << 10


def application(app: AppState, access: Access) -> Starlette:
    def route(path: str, handler: Handler, *methods: str) -> Route:
        async def endpoint(request: Request) -> Response:
            response = await _handle(
                RequestContext(request, app, access, access.session_of(request)), handler
            )
            response.headers.setdefault("Cache-Control", "no-store")
            return response

        return Route(path, endpoint, methods=methods)

    return Starlette(
        routes=[
            Mount("/static", StaticFiles(packages=[("h2hdb_ingest.web", "static")])),
            route("/sign-in", sign_in, "GET", "POST"),
            *(route(key.split()[1], handler, key.split()[0]) for key, handler in _ROUTES.items()),
            route("/{rest:path}", _not_found, "GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"),
        ],
        max_body_size=_MAX_BODY_BYTES,
    )


async def _not_found(ctx: RequestContext) -> Response:
    if any(key.split()[1] == ctx.request.url.path for key in _ROUTES):
        raise HTTPException(405, "That address cannot be used in this way.")
    raise HTTPException(404, "There is no such page.")


async def _handle(ctx: RequestContext, handler: Handler) -> Response:
    """Authenticate, run the handler and turn errors into pages. Every route goes through here."""
    try:
        if handler is sign_in or await is_authenticated(ctx):
            return await handler(ctx)
        back = ctx.request.query_params.get("back", ctx.url_with())
        return ask_for_token(ctx, back)
    except NoIndexError:
        return ctx.render("nothing-yet")
    except HTTPException as error:
        response = ctx.render("error", error.status_code, cause=error.detail, remedy="")
        response.headers.update(error.headers or {})
        return response
    except BadAddressError as error:
        return ctx.render("error", 400, cause="That address makes no sense.", remedy=str(error))
    except (IngestError, OSError) as error:
        known = as_ingest_error(error)
        assert known
        status = 409 if isinstance(error, RefusedError) else 503
        return ctx.render("error", status, cause=f"{known.cause}.", remedy=known.remedy)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = f"Cannot listen on {host}:{port}: {error.strerror}"
        raise RefusedError(
            cause, "Stop the program that uses it, or give another HOST:PORT."
        ) from error
    # asyncio sets this only on sockets that it creates. Without it, each response waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve(catalog: Catalog, config_file: Path, token: str, listener: socket.socket) -> None:
    """Serve the web page on `listener` until cancelled."""
    with Thumbnails.open(catalog.config) as thumbnails:
        async with anyio.create_task_group() as tasks:
            app = AppState(catalog, config_file, thumbnails, tasks)
            settings = uvicorn.Config(
                application(app, Access(token)),
                http="h11",
                ws="none",
                lifespan="off",
                headers=list(_HEADERS.items()),
                server_header=False,
                access_log=False,  # It would record the sign-in link's token.
                log_level="warning",
                limit_concurrency=_MAX_CONNECTIONS,
                h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
                timeout_graceful_shutdown=2,
            )
            server = _Server(settings)
            try:
                await server.serve([listener])
            finally:
                if server.started:
                    with anyio.CancelScope(shield=True):
                        await server.shutdown()


class _Server(uvicorn.Server):
    @override
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the command, which stops as the service does."""
        yield
