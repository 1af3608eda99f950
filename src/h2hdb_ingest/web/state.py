"""The state that all requests share: cached figures, the look-alike search and the index lock."""

import json
import math
import shlex
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup
from cachetools import LRUCache

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.config import load_config
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.preview import BookChange
from h2hdb_ingest.model import Signature
from h2hdb_ingest.operations.explain import read_queues
from h2hdb_ingest.operations.health import Condition, Health, assess
from h2hdb_ingest.operations.overrides import Decision
from h2hdb_ingest.operations.status import Statistics, collect_statistics
from h2hdb_ingest.operations.thumbnails import Thumbnails
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.policy.overrides import Override
from h2hdb_ingest.resident.history import PassHistory
from h2hdb_ingest.resident.process import launcher, running_passes
from h2hdb_ingest.store.files import signature_at

# A cached value lasts this many times as long as it took to compute, within these limits.
_TTL_FACTOR = 20
_MIN_TTL_SECONDS, _MAX_TTL_SECONDS = 1, 60
_MAX_HEALTH_AGE_SECONDS = 20
# During a pass, each read of the index is followed by a pause this many times as long.
_PAUSE_FACTOR, _MAX_PAUSE_SECONDS = 3, 1
_MAX_MESSAGES = 32


class Cached[T]:
    """A value that is computed only on demand, so that an idle page lets the disks sleep."""

    def __init__(
        self,
        compute: Callable[[], Awaitable[T]],
        stamp: Callable[[], object],
        tasks: TaskGroup,
        max_age: float = math.inf,
    ) -> None:
        """The value expires early whenever the result of `stamp` changes.

        One that is more than `max_age` seconds old is never returned.
        """
        self._max_age = max_age
        self._compute, self._stamp, self._tasks = compute, stamp, tasks
        self._outcome: T | Exception | None = None
        self._last_stamp: object = None
        self._expires_at = self._usable_until = -math.inf
        self._refreshing: anyio.Event | None = None

    async def get(self, wait_seconds: float) -> T:
        """Return the value, or the previous one if refreshing takes over `wait_seconds`."""
        if self._refreshing is None and (
            anyio.current_time() > self._expires_at or self._stamp() != self._last_stamp
        ):
            self._refreshing = anyio.Event()
            self._tasks.start_soon(self._refresh, self._refreshing)
        if self._refreshing:
            is_usable = anyio.current_time() < self._usable_until
            with anyio.move_on_after(wait_seconds if is_usable else math.inf):
                await self._refreshing.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome

    async def _refresh(self, done: anyio.Event) -> None:
        started, self._last_stamp = anyio.current_time(), self._stamp()
        try:
            self._outcome = await self._compute()
        except Exception as error:  # A bug fails the waiting requests, not the server.
            self._outcome = error
        now = anyio.current_time()
        ttl = max(_TTL_FACTOR * (now - started), _MIN_TTL_SECONDS)
        self._expires_at = now + min(ttl, _MAX_TTL_SECONDS, self._max_age / 2)
        self._usable_until = now + self._max_age
        self._refreshing = None
        done.set()


class Search:
    """The look-alike search, run as a `similar` command in a child process."""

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
            self.failure = _failure_message(error)
        finally:
            self.is_running = False


def _failure_message(error: subprocess.CalledProcessError) -> str:
    try:
        return "{cause}. {remedy}".format_map(json.loads(error.stderr.splitlines()[-1]))
    except ValueError, LookupError:
        return f"It ended with code {error.returncode}. Run `h2hdb-ingest similar` to see why."


class NoIndexError(Exception):
    """There is no index to show, because no pass has begun."""


class AppState:
    def __init__(
        self, catalog: Catalog, config_file: Path, thumbnails: Thumbnails, tasks: TaskGroup
    ) -> None:
        self.config = catalog.config
        # How a user's shell starts this program on this library.
        self.command = shlex.join([*launcher(), "--config", str(config_file)])
        self.thumbnails = thumbnails
        self.search = Search(config_file, tasks)
        self._catalog, self._config_file, self._last_health = catalog, config_file, Health()
        # Only these read the catalog. They are cached because a SQLite reader blocks writers.
        self._health = Cached(self._assess, self._last_pass, tasks, _MAX_HEALTH_AGE_SECONDS)
        self._statistics = Cached(
            lambda: collect_statistics(catalog, self._last_health),
            lambda: (self._last_pass(), [each.name for each in self._last_health.at("unhealthy")]),
            tasks,
        )
        self.queues = Cached(partial(read_queues, catalog), self._last_pass, tasks)
        # For the messages: what the latest decisions do to the books, and the latest undone, by ID.
        self.changes = LRUCache[Override, list[BookChange] | None](_MAX_MESSAGES)
        self.undone = LRUCache[int, Decision](_MAX_MESSAGES)
        self._index_lock = anyio.Lock()
        self._paused_until = -math.inf

    async def report(self, wait_seconds: float) -> tuple[Health, Statistics]:
        """Return the health and the figures, or recent ones if new ones take too long."""
        deadline = anyio.current_time() + wait_seconds
        health = (await self._health.get(wait_seconds)).model_copy()
        statistics = await self._statistics.get(deadline - anyio.current_time())
        if statistics.error and not (health.named("catalog") or health.named("mount")):
            error = as_text(str(statistics.error))
            health.add(Condition("attention", "figures", "some figures cannot be read", error))
        return health, statistics

    async def _assess(self) -> Health:
        health = await assess(self._catalog)
        if health.service == "not running":
            try:  # A service with an invalid configuration cannot write its status file.
                await to_thread.run_sync(load_config, self._config_file)
            except RefusedError as error:
                health.conditions.insert(0, Condition.of("unhealthy", "configuration", error))
        self._last_health = health
        return health

    @asynccontextmanager
    async def index_lock(self) -> AsyncIterator[None]:
        """Let one request at a time read the index, since overlapping readers starve its writer."""
        if not self.config.index_path.exists():
            raise NoIndexError
        async with self._index_lock:
            await anyio.sleep_until(self._paused_until)
            running = (await running_passes(self.config)).values()
            started = anyio.current_time()
            yield
            if any(progress.phase != "idle" for progress in running):
                now = anyio.current_time()
                self._paused_until = now + min(_PAUSE_FACTOR * (now - started), _MAX_PAUSE_SECONDS)

    @asynccontextmanager
    async def index(self) -> AsyncIterator[Index]:
        async with self.index_lock(), Index.read_transaction(self.config) as index:
            yield index

    async def stamp(self) -> object:
        """Return a value that changes with each decision, and with each phase of a pass."""
        phases = [progress.phase for progress in (await running_passes(self.config)).values()]
        return signature_at(self.config.overrides_path), self._last_pass(), phases

    def _last_pass(self) -> Signature | None:
        return signature_at(PassHistory.path(self.config))
