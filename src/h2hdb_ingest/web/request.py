"""One request: what it asks for, and the ways to answer it."""

import re
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qsl, urlencode

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse

from h2hdb_ingest.index.listing import Window
from h2hdb_ingest.web.access import Access, Session
from h2hdb_ingest.web.rendering import render
from h2hdb_ingest.web.state import AppState

# The parameters that say what an action has just done. Further links leave them behind.
_NEWS = ("done", "undone", "replaced")
# A path here. A browser takes two slashes, or a slash and a backslash, for another site.
_LOCAL = re.compile(r"/(?![/\\])[!-~]*")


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

    def asked[M: BaseModel](self, model: type[M]) -> M:
        """From the path and the query. A parameter that is empty counts as absent."""
        given = {name: value for name, value in self.request.query_params.items() if value}
        return model.model_validate(given | self.request.path_params)

    async def form(self) -> dict[str, str]:
        return dict(parse_qsl((await self.request.body()).decode(errors="replace")))

    def here(self, **changes: object) -> str:
        """This address, with some parameters changed or, by None, left out."""
        query = {**self.request.query_params, **dict.fromkeys(_NEWS), **changes}
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self.request.url.path}?{given}".removesuffix("?")

    def show(self, template: str, status: int = 200, /, **context: object) -> HTMLResponse:
        return HTMLResponse(render(template, ctx=self, **context), status)

    @property
    def back(self) -> str:
        """Where the request says that it came from."""
        back = self.request.query_params.get("back", "")
        return back if _LOCAL.fullmatch(back) else "/"

    def go_back(self, **news: object) -> RedirectResponse:
        place, _, anchor = self.back.partition("#")
        if news:
            place += ("&" if "?" in place else "?") + urlencode(news)
        return RedirectResponse(f"{place}#{anchor}".removesuffix("#"), 303)
