"""The state that all requests share: cached figures, the look-alike search and the index lock."""

import json
import math
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.model import Signature
from h2hdb_ingest.operations.explain import read_queues
from h2hdb_ingest.operations.status import collect_statistics
from h2hdb_ingest.operations.thumbnails import Thumbnails
from h2hdb_ingest.resident.history import history_path
from h2hdb_ingest.resident.process import running_passes
from h2hdb_ingest.store.files import signature_at

# It is found again after so many times as long as that took, within these limits.
_REST = 20
_YOUNGEST_SECONDS, _OLDEST_SECONDS = 1, 60
# During a pass, each read of the index is followed by a pause of so many times its length.
_PAUSE, _LONGEST_PAUSE_SECONDS = 3, 1


class Cached[T]:
    """Found on demand alone, so that an unvisited page lets the disks sleep."""

    def __init__(
        self, find: Callable[[], Awaitable[T]], stamp: Callable[[], object], tasks: TaskGroup
    ) -> None:
        """When `stamp` changes, the answer is out of date whatever its age."""
        self._find, self._stamp, self._tasks = find, stamp, tasks
        self._outcome: T | Exception | None = None
        self._seen: object = None
        self._good_until = -math.inf
        self._finding: anyio.Event | None = None

    async def get(self, patience: float) -> T:
        """If a fresh one takes longer than `patience` seconds, the one before will do."""
        if self._finding is None and (
            anyio.current_time() > self._good_until or self._stamp() != self._seen
        ):
            self._finding = anyio.Event()
            self._tasks.start_soon(self._refresh, self._finding)
        if self._finding:
            with anyio.move_on_after(math.inf if self._outcome is None else patience):
                await self._finding.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome

    async def _refresh(self, done: anyio.Event) -> None:
        started, self._seen = anyio.current_time(), self._stamp()
        try:
            self._outcome = await self._find()
        except Exception as error:  # A bug fails the requests that ask, and not the server.
            self._outcome = error
        rest = _REST * (anyio.current_time() - started)
        self._good_until = anyio.current_time() + min(max(rest, _YOUNGEST_SECONDS), _OLDEST_SECONDS)
        self._finding = None
        done.set()


class Search:
    def __init__(self, config_file: Path, tasks: TaskGroup) -> None:
        self.is_running = False
        self.failure: str | None = None
        self._command = [sys.executable, "-m", "h2hdb_ingest", "--log-json", "similar"]
        self._command += ["--config", str(config_file)]
        self._tasks = tasks

    def start(self) -> None:
        if not self.is_running:
            self.is_running, self.failure = True, None
            self._tasks.start_soon(self._run)

    async def _run(self) -> None:
        try:
            await anyio.run_process(self._command, stdout=subprocess.DEVNULL)
        except OSError as error:
            self.failure = f"It could not be started: {error.strerror}."
        except subprocess.CalledProcessError as error:
            self.failure = _last_words(error)
        finally:
            self.is_running = False


def _last_words(error: subprocess.CalledProcessError) -> str:
    try:
        return "{cause}. {remedy}".format_map(json.loads(error.stderr.splitlines()[-1]))
    except ValueError, LookupError:
        return f"It ended with code {error.returncode}. Run `h2hdb-ingest similar` to see why."


class NothingYetError(Exception):
    """No pass has begun."""


class AppState:
    def __init__(
        self, catalog: Catalog, config_file: Path, pictures: Thumbnails, tasks: TaskGroup
    ) -> None:
        self.config = catalog.config
        self.pictures = pictures
        self.search = Search(config_file, tasks)
        # These two alone read the catalog, where on SQLite a reader blocks the writer.
        self.statistics = Cached(partial(collect_statistics, catalog), self._last_pass, tasks)
        self.queues = Cached(partial(read_queues, catalog), self._last_pass, tasks)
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
        async with self.turn(), Index.read_transaction(self.config.index_path) as index:
            yield index

    def _last_pass(self) -> Signature | None:
        return signature_at(history_path(self.config))
