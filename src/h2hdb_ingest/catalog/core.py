"""Calling the core from async code, checking its schema, and translating its errors."""

import itertools
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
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
from h2hdb_ingest.runtime.durable import make_folder
from h2hdb_ingest.runtime.logs import log, send_events_to
from h2hdb_ingest.runtime.ownership import create_owned
from h2hdb_ingest.runtime.tasks import in_background, in_daemon_thread, probe

# The most records that the core lists at a time.
PAGE = 200
# The core waits 5 s for SQLite's lock on each try.
_BUSY_TRIES = 12
_MIN_TIMEOUT_SECONDS = 20
# Prometheus waits ten seconds for the metrics.
_READY_SECONDS = 8
_MIGRATE_REMEDY = (
    "To create or upgrade it, save the content of the `core` section as core.json and run "
    "`python -m h2hdb migrate --config core.json`."
)
# In a SQLite file's header: the offset and value that mean WAL mode, and the schema counter.
_WAL_OFFSET, _WAL, _SCHEMA_COUNTER = 18, 2, slice(40, 44)


class Catalog:
    def __init__(self, config: Config) -> None:
        self.config = config
        if (log_file := config.core.logger.file) and not log_file.exists():
            make_folder(log_file.parent)
            create_owned(log_file, 0o666)
        self.core = h2hdb.H2HDB(config.core)
        self.max_gid = 2**63 - 1 if config.sqlite_path else 2**32 - 1
        # Core calls run one at a time and in order, on their own limiter. Renewing the lease then
        # waits for one call at most, not for hashing threads or a race for the database's lock.
        self._limiter = anyio.CapacityLimiter(1)
        self._has_answered = False

    def with_config(self, config: Config) -> Catalog:
        """Return a catalog for `config` that logs to the same handlers as this one."""
        handlers = self.core.logger.screen_logger.handlers[:]
        other = Catalog(config)
        other.core.logger.screen_logger.handlers = handlers
        return other

    def take_logging(self, screen: logging.Handler, *, as_json: bool = False) -> None:
        """Send our events through the core's logger, with `screen` as its console."""
        self.core.logger.screen_logger.handlers = [screen]
        send_events_to(self.core.logger, as_json=as_json)

    def silence_logging(self) -> None:
        """Turn logging off, so that a read-only command stays out of the service's log."""
        self.core.logger.file_logger = None
        self.take_logging(logging.NullHandler())

    async def call[**P, R](self, method: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the core, retrying for about a minute while SQLite is busy."""
        for _ in range(_BUSY_TRIES - 1):
            try:
                return await self.call_once(partial(method, *args, **kwargs))
            except CatalogBusyError:
                log.info("The catalog is busy; waiting", catalog=self.config.catalog_address)
                await anyio.sleep(0.1)
        return await self.call_once(partial(method, *args, **kwargs))

    async def call_once[R](self, call: Callable[[], R], *, abandon_on_cancel: bool = False) -> R:
        if path := self.config.sqlite_path:
            with self._translating_errors():
                return await to_thread.run_sync(
                    _call_sqlite,
                    path,
                    call,
                    limiter=self._limiter,
                    abandon_on_cancel=abandon_on_cancel,
                )
        if not self._has_answered:  # So that no command begins with minutes of waiting.
            with suppress(RefusedError):  # This call may be the one that creates the schema.
                await self.check_ready()
            self._has_answered = True
        # The MariaDB driver has no timeout, and a call that outlasts the lease is useless anyway.
        seconds = max(self.config.resident.lease_seconds, _MIN_TIMEOUT_SECONDS)
        with anyio.move_on_after(seconds), self._translating_errors():
            async with self._limiter:
                return await in_daemon_thread(call)
        raise self._no_answer(seconds)

    async def pages[R](self, read: Callable[..., Sequence[R]]) -> AsyncIterator[Sequence[R]]:
        """Yield what `read` returns for each `offset` and `limit`, until it returns nothing."""
        for offset in itertools.count(step=PAGE):
            if not (records := await self.call(read, offset=offset, limit=PAGE)):
                return
            yield records

    async def maintain(self) -> Any:
        """Run the core's maintenance, which may take hours. Fail if the server stops answering."""

        async def poll_server() -> None:
            while True:
                await anyio.sleep(self.config.resident.heartbeat_seconds)
                await self.call_once(self.core.check_readiness)

        maintenance = self.core.run_scheduled_database_maintenance
        if self.config.sqlite_path:
            return await self.call(maintenance)
        async with in_background(poll_server):
            with self._translating_errors():
                return await in_daemon_thread(maintenance)

    async def check_ready(self) -> None:
        """Check the schema version within seconds, without waiting for maintenance."""
        if self.config.sqlite_path:
            await self.call_once(self.core.check_readiness, abandon_on_cancel=True)
            return
        with self._translating_errors(), suppress(TimeoutError):
            await probe(self.config.catalog_address, self.core.check_readiness, _READY_SECONDS)
            return
        raise self._no_answer(_READY_SECONDS)

    async def create_schema(self) -> None:
        if path := self.config.sqlite_path:
            await to_thread.run_sync(create_owned, path, 0o666)
        await self.call(self.core.migrate)

    def _no_answer(self, seconds: float) -> CatalogError:
        return CatalogError(
            f"The catalog at {self.config.catalog_address} has not answered for {seconds} s",
            "Check that the database is running and reachable.",
        )

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Filtered below, as the core does not export all of its errors.
            if not _is_database_error(error):
                raise
            raise self._translate_error(error) from error

    def _translate_error(self, error: Exception) -> IngestError:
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
                return RefusedError(f"{catalog} does not have schema version 7", _MIGRATE_REMEDY)
            case FileNotFoundError():
                return RefusedError(
                    f"{catalog} does not exist", f"Check its path. {_MIGRATE_REMEDY}"
                )
            case h2hdb.CoordinatorUnavailableError():
                return CatalogBusyError(f"{catalog} is locked by another program")
            case sqlite3.OperationalError() if "locked" in str(error):
                return CatalogBusyError(f"{catalog} is locked by another program")
            case _:
                return CatalogError(
                    f"{catalog} failed: {str(error).rstrip('.') or type(error).__name__}",
                    "Check that the database is running, reachable and has space.",
                )


def _call_sqlite[R](path: Path, call: Callable[[], R]) -> R:
    path.stat()  # The core would leave an empty file at a mistyped or unmounted path.
    return call()


def _is_database_error(error: Exception) -> bool:
    """True for a database failure, and False for a bug, which must keep its traceback."""
    if isinstance(error, sqlite3.ProgrammingError | sqlite3.InterfaceError):
        return False
    package = type(error).__module__.partition(".")[0]
    # The core reports a missing row of its own as a bare RuntimeError.
    damaged = type(error) is RuntimeError
    return isinstance(error, OSError) or package in ("h2hdb", "mysql", "sqlite3") or damaged


async def check_schema(catalog: Catalog, *, remember: bool = False) -> None:
    """Check the schema in full, or quickly if this file passed before and its schema is unchanged.

    Call it before anything else uses the catalog: closing a file drops SQLite's locks on it.
    """
    cache_file = anyio.Path(catalog.config.beside_index("schema"))
    schema_key = cached_key = None
    with suppress(OSError):
        if path := catalog.config.sqlite_path:
            schema_key = await to_thread.run_sync(_schema_key, path)
            cached_key = await cache_file.read_bytes()
    if schema_key and schema_key == cached_key:
        await catalog.call(catalog.core.check_readiness)
        return
    await catalog.call(catalog.core.check_compatibility)
    if schema_key and remember:
        with suppress(OSError):  # The cache only saves time.
            await to_thread.run_sync(create_owned, Path(cache_file), 0o666)
            await cache_file.write_bytes(schema_key)


def _schema_key(path: Path) -> bytes | None:
    with path.open("rb") as file:
        header = file.read(100)
    if len(header) < 100 or header[_WAL_OFFSET] == _WAL:
        return None
    return f"1 {path.stat().st_ino} {header[_SCHEMA_COUNTER].hex()} {version('h2hdb')}".encode()
