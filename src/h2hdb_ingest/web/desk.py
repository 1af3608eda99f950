"""What all requests share, and how they keep out of a running pass's way."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.model import Signature
from h2hdb_ingest.operations.explain import read_queues
from h2hdb_ingest.operations.pictures import Pictures
from h2hdb_ingest.operations.stock import take_stock
from h2hdb_ingest.resident.logbook import logbook_path
from h2hdb_ingest.resident.process import running_passes
from h2hdb_ingest.store.files import signature_at
from h2hdb_ingest.web.latest import Latest
from h2hdb_ingest.web.search import Search

# During a pass, each read of the index is followed by a pause of so many times its length.
_PAUSE, _LONGEST_PAUSE_SECONDS = 3, 1


class NothingYetError(Exception):
    """No pass has begun."""


class Desk:
    def __init__(self, catalog: Catalog, config_file: Path, tasks: TaskGroup) -> None:
        self.config = catalog.config
        self.pictures = Pictures()
        self.search = Search(config_file, tasks)
        # These two alone read the catalog, where on SQLite a reader blocks the writer.
        self.stock = Latest(partial(take_stock, catalog), self._last_pass, tasks)
        self.queues = Latest(partial(read_queues, catalog), self._last_pass, tasks)
        self._turn = anyio.Lock()
        self._paused_until = -math.inf

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """To read the index. Overlapping readers in one process could starve its writer."""
        if not self.config.index_path.exists():
            raise NothingYetError
        async with self._turn:
            await anyio.sleep_until(self._paused_until)
            running = (await running_passes(self.config)).values()
            started = anyio.current_time()
            yield
            if any(progress.phase != "idle" for progress in running):
                now = anyio.current_time()
                self._paused_until = now + min(_PAUSE * (now - started), _LONGEST_PAUSE_SECONDS)

    @asynccontextmanager
    async def index(self) -> AsyncIterator[Index]:
        async with self.turn(), Index.glance(self.config.index_path) as index:
            yield index

    def _last_pass(self) -> Signature | None:
        return signature_at(logbook_path(self.config))
