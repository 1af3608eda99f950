"""Authentication: the token, sessions, signing in and out, and the check on every request."""

import secrets
from dataclasses import dataclass, field
from hashlib import sha256
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import anyio
from cachetools import TTLCache
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

if TYPE_CHECKING:  # The request context imports this module.
    from h2hdb_ingest.web.request import RequestContext

_MAX_SESSIONS, _SESSION_SECONDS = 256, 30 * 86_400
_PENALTY_SECONDS = 1
_MAX_WAITING_GUESSES = 8


@dataclass(frozen=True, slots=True)
class Session:
    # The CSRF token of each form. SameSite alone would trust Komga on another port of this host.
    form_key: str = field(default_factory=secrets.token_urlsafe)


class Access:
    """The token and the open sessions. Session keys are random, so a cookie reveals no token."""

    def __init__(self, token: str) -> None:
        self._token = token
        self._sessions: TTLCache[str, Session] = TTLCache(_MAX_SESSIONS, _SESSION_SECONDS)
        self._queues = WeakValueDictionary[str, anyio.Lock]()

    async def check_token(self, request: Request, guess: str) -> bool:
        """True if `guess` is the token.

        A wrong guess is delayed. Guesses from one address are checked one at a time, so that
        sending many at once is no faster.
        """
        queue = self._queues.setdefault(
            request.client.host if request.client else "", anyio.Lock(fast_acquire=True)
        )
        if queue.statistics().tasks_waiting >= _MAX_WAITING_GUESSES:
            raise HTTPException(429, "Too many wrong tokens.", {"Retry-After": "10"})
        async with queue:
            if not (is_right := _secrets_match(guess.strip(), self._token)):
                await anyio.sleep(_PENALTY_SECONDS)
        return is_right

    def session_of(self, request: Request) -> Session | None:
        return self._sessions.get(request.cookies.get(_cookie_name(request), ""))

    def open_session(self, request: Request, response: Response) -> None:
        # An open session is carried over, so that the forms in other tabs stay valid.
        session = self._sessions.pop(request.cookies.get(_cookie_name(request), ""), Session())
        self._sessions[key := secrets.token_urlsafe()] = session
        response.set_cookie(
            _cookie_name(request),
            key,
            max_age=_SESSION_SECONDS,
            httponly=True,
            samesite="lax",
            secure=request.url.scheme == "https",
        )

    def close_session(self, request: Request, response: Response) -> None:
        self._sessions.pop(request.cookies.get(_cookie_name(request), ""), None)
        response.delete_cookie(_cookie_name(request))


def _cookie_name(request: Request) -> str:
    """A browser shares a cookie among all the ports of a host, so each port needs its own name."""
    return (
        f"h2hdb_ingest_session_{sha256(request.headers.get('host', '').encode()).hexdigest()[:8]}"
    )


def _secrets_match(guess: str, secret: str) -> bool:
    return secrets.compare_digest(guess.encode(errors="replace"), secret.encode())


async def is_authenticated(ctx: RequestContext) -> bool:
    request = ctx.request
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return await ctx.access.check_token(request, token)
    if ctx.session is None or request.method in ("GET", "HEAD"):
        return ctx.session is not None
    if not _secrets_match((await ctx.form()).get("key", ""), ctx.session.form_key):
        raise HTTPException(403, "That form is out of date, or came from another site.")
    return True


def ask_for_token(ctx: RequestContext, back: str, *, was_wrong: bool = False) -> Response:
    ctx.session = None
    response = ctx.render("sign-in", 401, back=back, was_wrong=was_wrong)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def sign_in(ctx: RequestContext) -> Response:
    """Open a session, given the token from the form or from the link printed at start-up."""
    request = ctx.request
    given = await ctx.form() if request.method == "POST" else request.query_params
    back = request.query_params.get("back", "/")
    if "token" not in given:
        if ctx.session:
            return ctx.redirect_back()
        return ctx.render("sign-in", back=back, was_wrong=False)
    if not await ctx.access.check_token(request, given["token"]):
        return ask_for_token(ctx, back, was_wrong=True)
    ctx.access.open_session(request, response := ctx.redirect_back())
    return response


async def sign_out(ctx: RequestContext) -> Response:
    ctx.access.close_session(ctx.request, response := ctx.redirect_back())
    return response
