"""The saved result of `similar`. It is a separate module so that reading it needs no NumPy."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from h2hdb_ingest.model import Relation
from h2hdb_ingest.runtime.status_files import LibraryStatusFile


class Evidence(BaseModel):
    gid: int
    locator: str
    pages: int
    coloured_pages: int
    source_bytes: int
    source_short_side: int


class Pair(BaseModel):
    """Two books that look alike. `differing_pages` counts matching pages with other lettering."""

    relation: Relation
    keep: int
    other: int
    matching_pages: int
    differing_pages: int
    books: tuple[Evidence, Evidence]
    # True if the books are in different languages, which makes them a `variant`.
    translation: bool = False


class SearchResult(LibraryStatusFile):
    suffix = "lookalikes.json"

    version: Literal[1] = 1
    searched: datetime
    pairs: list[Pair]
