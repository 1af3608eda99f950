"""Calling the core from async code, checking its schema, and translating its errors."""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anyio
import h2hdb
from anyio import to_thread

from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import (
    BuildConflictError,
    CatalogBusyError,
    CatalogError,
    IngestError,
    LeaseLostError,
    RefusedError,
    StaleDeletionsError,
)
from h2hdb_ingest.runtime.logs import log, send_events_to
from h2hdb_ingest.runtime.tasks import in_background

# The core waits 5 s for SQLite's lock on each try.
_BUSY_TRIES = 12
_LEAST_PATIENCE_SECONDS = 20
_MIGRATE = (
    "To create or upgrade it, save the content of the `core` section as core.json and run "
    "`python -m h2hdb migrate --config core.json`."
)
# In a SQLite file's header: whether it is in WAL mode, and its count of changes to the schema.
_WAL_AT, _WAL, _SCHEMA_COUNTER = 18, 2, slice(40, 44)


class Catalog:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.core = h2hdb.H2HDB(config.core)
        self.max_gid = 2**63 - 1 if config.sqlite_path else 2**32 - 1
        # One call at a time and in order, on a limiter of its own: the heartbeat then waits
        # for one call at most, not for hashing threads or a race for the database's lock.
        self._limiter = anyio.CapacityLimiter(1)

    def sibling(self, config: Config) -> Catalog:
        """Another catalog, whose messages go where this one's do."""
        handlers = self.core.logger.screen_logger.handlers[:]
        other = Catalog(config)
        other.core.logger.screen_logger.handlers = handlers
        return other

    def take_logging(self, screen: logging.Handler, *, as_json: bool = False) -> None:
        """Send our events through the core's logger, with `screen` as its console."""
        self.core.logger.screen_logger.handlers = [screen]
        send_events_to(self.core.logger, as_json=as_json)

    def silence_logging(self) -> None:
        """For a command that only looks, and so has no place in the service's log."""
        self.core.logger.file_logger = None
        self.take_logging(logging.NullHandler())

    async def call[**P, R](self, method: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the core, waiting out a busy SQLite for about a minute."""
        for _ in range(_BUSY_TRIES - 1):
            try:
                return await self.call_once(partial(method, *args, **kwargs))
            except CatalogBusyError:
                log.info("The catalog is busy; waiting", catalog=self.config.catalog_address)
                await anyio.sleep(0.1)
        return await self.call_once(partial(method, *args, **kwargs))

    async def call_once[R](self, call: Callable[[], R], *, abandon_on_cancel: bool = False) -> R:
        if self.config.sqlite_path:
            return await self._in_thread(call, self._limiter, abandon_on_cancel)
        # The driver has no timeout, and a call that outlasts the lease is of no use anyway.
        seconds = max(self.config.resident.lease_seconds, _LEAST_PATIENCE_SECONDS)
        with anyio.move_on_after(seconds):
            return await self._in_thread(call, self._limiter, abandon=True)
        raise CatalogError(
            f"The catalog at {self.config.catalog_address} has not answered for {seconds} s",
            "Check that the database is running and reachable.",
        )

    async def maintain(self) -> Any:
        """The core's maintenance, which may take hours. A server must stay reachable meanwhile."""

        async def keep_asking() -> None:
            while True:
                await anyio.sleep(self.config.resident.heartbeat_seconds)
                await self.check_ready()

        maintenance = self.core.run_scheduled_database_maintenance
        if self.config.sqlite_path:
            return await self.call(maintenance)
        async with in_background(keep_asking):
            return await self._in_thread(maintenance, anyio.CapacityLimiter(1), abandon=True)

    async def check_ready(self) -> None:
        """A quick look at the schema's version that does not wait for maintenance."""
        await self.call_once(self.core.check_readiness, abandon_on_cancel=True)

    async def create_schema(self) -> None:
        if path := self.config.sqlite_path:
            await anyio.Path(path).touch()
        await self.call(self.core.migrate)

    async def _in_thread[R](
        self, call: Callable[[], R], limiter: anyio.CapacityLimiter, abandon: bool
    ) -> R:
        try:
            return await to_thread.run_sync(
                self._call_here, call, limiter=limiter, abandon_on_cancel=abandon
            )
        except Exception as error:  # Sorted below, as the core does not export all of its errors.
            if not _is_database_trouble(error):
                raise
            raise self._explain(error) from error

    def _call_here[R](self, call: Callable[[], R]) -> R:
        if path := self.config.sqlite_path:
            path.stat()  # The core would leave an empty file at a mistyped or unmounted path.
        return call()

    def _explain(self, error: Exception) -> IngestError:
        catalog = f"The catalog at {self.config.catalog_address}"
        match error:
            case h2hdb.IngestTurnLostError():
                return LeaseLostError()
            case h2hdb.CatalogOperationalGenerationStaleError():
                return StaleDeletionsError(str(error))
            case (
                h2hdb.CatalogBuildBatchConflictError()
                | h2hdb.CatalogBuildStateError()
                | h2hdb.CatalogProjectionBatchConflictError()
                | h2hdb.CatalogProjectionStateError()
            ):
                return BuildConflictError(f"{catalog} rejects the build: {error}")
            case h2hdb.SchemaCompatibilityError():
                return RefusedError(f"{catalog} does not have schema version 7", _MIGRATE)
            case FileNotFoundError():
                return RefusedError(f"{catalog} does not exist", f"Check its path. {_MIGRATE}")
            case h2hdb.CoordinatorUnavailableError():
                return CatalogBusyError(f"{catalog} is locked by another program")
            case sqlite3.OperationalError() if "locked" in str(error):
                return CatalogBusyError(f"{catalog} is locked by another program")
            case _:
                return CatalogError(
                    f"{catalog} failed: {str(error).rstrip('.') or type(error).__name__}",
                    "Check that the database is running, reachable and has space.",
                )


def _is_database_trouble(error: Exception) -> bool:
    """False for a programming error, whose traceback must not be dressed up as advice."""
    if isinstance(error, sqlite3.ProgrammingError | sqlite3.InterfaceError):
        return False
    package = type(error).__module__.partition(".")[0]
    # The core reports a missing row of its own as a bare RuntimeError.
    damaged = type(error) is RuntimeError
    return isinstance(error, OSError) or package in ("h2hdb", "mysql", "sqlite3") or damaged


async def check_schema(catalog: Catalog, *, remember: bool = False) -> None:
    """In full, unless this very file has passed before and its schema has not changed since.

    Call it before anything else uses the catalog: closing a file drops SQLite's locks on it.
    """
    note, mark, passed = anyio.Path(catalog.config.beside_index("schema")), None, None
    with suppress(OSError):
        if path := catalog.config.sqlite_path:
            mark = await anyio.to_thread.run_sync(_mark, path)
            passed = await note.read_bytes()
    if mark and mark == passed:
        await catalog.call(catalog.core.check_readiness)
        return
    await catalog.call(catalog.core.check_compatibility)
    if mark and remember:
        with suppress(OSError):  # It only saves time.
            await note.write_bytes(mark)


def _mark(path: Path) -> bytes | None:
    with path.open("rb") as file:
        header = file.read(100)
    if len(header) < 100 or header[_WAL_AT] == _WAL:
        return None
    return f"1 {path.stat().st_ino} {header[_SCHEMA_COUNTER].hex()} {version('h2hdb')}".encode()
