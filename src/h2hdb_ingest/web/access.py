"""Who gets in: whoever has the token, or a session that was opened with it."""

import secrets
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import anyio
from cachetools import TTLCache
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

COOKIE = "h2hdb_ingest_session"
_SESSIONS, _SESSION_SECONDS = 256, 30 * 86_400
_PENALTY_SECONDS = 1
_LONGEST_QUEUE = 8


@dataclass(frozen=True, slots=True)
class Session:
    # Each form carries it. SameSite alone would trust Komga on another port of the same host.
    form_key: str = field(default_factory=secrets.token_urlsafe)


class Access:
    """Sessions are random and kept in memory, so a cookie says nothing about the token."""

    def __init__(self, token: str) -> None:
        self._token = token
        self._sessions: TTLCache[str, Session] = TTLCache(_SESSIONS, _SESSION_SECONDS)
        self._queues = WeakValueDictionary[str, anyio.Lock]()

    async def is_token(self, request: Request, guess: str) -> bool:
        """One address's guesses take turns, so that many at once are no faster."""
        queue = self._queues.setdefault(
            request.client.host if request.client else "", anyio.Lock(fast_acquire=True)
        )
        if queue.statistics().tasks_waiting >= _LONGEST_QUEUE:
            raise HTTPException(429, "Too many wrong tokens.", {"Retry-After": "10"})
        async with queue:
            if not (is_right := is_same(guess.strip(), self._token)):
                await anyio.sleep(_PENALTY_SECONDS)
        return is_right

    def session_of(self, request: Request) -> Session | None:
        return self._sessions.get(request.cookies.get(COOKIE, ""))

    def open_session(self, request: Request, response: Response) -> None:
        self._sessions[key := secrets.token_urlsafe()] = Session()
        response.set_cookie(
            COOKIE,
            key,
            max_age=_SESSION_SECONDS,
            httponly=True,
            samesite="lax",
            secure=request.url.scheme == "https",
        )

    def close_session(self, request: Request, response: Response) -> None:
        self._sessions.pop(request.cookies.get(COOKIE, ""), None)
        response.delete_cookie(COOKIE)


def is_same(guess: str, secret: str) -> bool:
    return secrets.compare_digest(guess.encode(errors="replace"), secret.encode())
