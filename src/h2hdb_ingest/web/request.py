"""The request context: reading a request's parameters, and building its response."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qsl, urlencode

from pydantic import BaseModel, Field, ValidationError
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from h2hdb_ingest.index.listing import Window
from h2hdb_ingest.web.access import Access, Session
from h2hdb_ingest.web.rendering import render
from h2hdb_ingest.web.state import AppState

# The parameters that report the last action. Links on the page drop them.
_RESULT_PARAMS = ("done", "undone")
# A path on this site. A browser reads two slashes, or a slash and a backslash, as another site.
_LOCAL_URL = re.compile(r"/(?![/\\])[!-~]*")
# How long a screen waits for fresh figures before it shows the cached ones.
WAIT_SECONDS = 0.1

type Handler = Callable[[RequestContext], Awaitable[Response]]


class BadAddressError(Exception):
    """A parameter of the request is missing or invalid."""


class Paged(BaseModel):
    page: Annotated[int, Field(ge=1, le=10**6)] = 1

    def window(self, size: int) -> Window:
        return Window(size, size * (self.page - 1))


@dataclass
class RequestContext:
    request: Request
    app: AppState
    access: Access
    session: Session | None

    def params[M: BaseModel](self, model: type[M], **instead: object) -> M:
        """Validate the path and query parameters as `model`. Empty ones count as absent."""
        given = {name: value for name, value in self.request.query_params.items() if value}
        try:
            return model.model_validate(given | self.request.path_params | instead)
        except ValidationError as error:
            problem = error.errors()[0]
            raise BadAddressError(f"{problem['loc'][0]}: {problem['msg']}.") from error

    async def form(self) -> dict[str, str]:
        return dict(parse_qsl((await self.request.body()).decode(errors="replace")))

    def url_with(self, **changes: object) -> str:
        """Return this request's URL with some parameters changed. None removes a parameter."""
        query = {**self.request.query_params, **dict.fromkeys(_RESULT_PARAMS), **changes}
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self.request.url.path}?{given}".removesuffix("?")

    def render(self, template: str, status: int = 200, /, **context: object) -> HTMLResponse:
        return HTMLResponse(render(template, ctx=self, **context), status)

    @property
    def back(self) -> str:
        """The local URL to return to after an action, or "/" if the request names none."""
        back = self.request.query_params.get("back", "")
        return back if _LOCAL_URL.fullmatch(back) else "/"

    def redirect_back(self, **result: object) -> RedirectResponse:
        url, _, anchor = self.back.partition("#")
        if result:
            url += ("&" if "?" in url else "?") + urlencode(result)
        return RedirectResponse(f"{url}#{anchor}".removesuffix("#"), 303)
