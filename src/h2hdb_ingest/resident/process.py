"""A running process: its start-up checks, heartbeat file, trigger file and signals."""

import os
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import anyio
from anyio import to_thread

from h2hdb_ingest.catalog.core import Catalog, check_schema
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError, RefusedError, as_ingest_error, describe_error
from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime.locks import ProcessLock, is_locked
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.ownership import create_owned
from h2hdb_ingest.runtime.progress import Heartbeat, Progress, Role, keep_heartbeat, write_heartbeat
from h2hdb_ingest.runtime.status_files import LibraryStatusFile
from h2hdb_ingest.runtime.tasks import in_background
from h2hdb_ingest.scan.walk import Tree

# `docker stop` kills after ten seconds.
_GRACE_SECONDS = 9
_TRIGGER_FILE = "trigger"


class FailedStart(LibraryStatusFile):
    """The status file that says why the service could not start. Docker and systemd hide that."""

    suffix = "failed-start.json"

    version: Literal[1] = 1
    at: datetime
    cause: str
    remedy: str

    @classmethod
    async def record(cls, config: Config, error: Exception) -> None:
        known = as_ingest_error(error) or IngestError(describe_error(error))
        failed = cls(at=datetime.now(UTC), cause=as_text(known.cause), remedy=as_text(known.remedy))
        with suppress(OSError):  # Its folder is not created, since it may only be unmounted.
            await failed.save(config)

    @classmethod
    def clear(cls, config: Config) -> None:
        with suppress(OSError):
            cls.path(config).unlink()


def launcher() -> list[str]:
    """Return the command that starts this program from any folder, whatever PATH is."""
    script = Path(sys.argv[0]).absolute()
    return [sys.executable, "-m", "h2hdb_ingest"] if script.suffix == ".py" else [str(script)]


async def check_startup(
    catalog: Catalog, *, allow_empty: bool = False, remember: bool = True
) -> None:
    if catalog.config.cluster.address and not find_spec("distributed"):
        raise RefusedError(
            "cluster.address is set, but the extra h2hdb-ingest[cluster] is not installed",
            'Run `pip install ".[cluster]"` in a clone, or use the Docker target ingest-cluster.',
        )
    paths = catalog.config.paths
    tree = Tree(paths.download_path, paths.ignore)
    await to_thread.run_sync(lambda: tree.require_mounted(allow_empty=allow_empty))
    await check_schema(catalog, remember=remember)


@asynccontextmanager
async def heartbeat_file(catalog: Catalog, progress: Progress, role: Role) -> AsyncIterator[None]:
    """Keep a heartbeat file, so that `status` and `health` can see what this process is doing."""
    lock, file = (catalog.config.beside_index(f"{role}.{kind}") for kind in ("lock", "json"))
    with closing(ProcessLock(lock)) as process_lock:
        # Written before any work starts, so that `status` never misses a running pass.
        await write_heartbeat(progress, file, process_lock)
        async with in_background(lambda: keep_heartbeat(progress, file, process_lock)):
            yield


def is_running(config: Config, role: Role) -> bool:
    return is_locked(config.beside_index(f"{role}.lock"))


async def read_heartbeat(config: Config, role: Role) -> Heartbeat | None:
    """Return the latest heartbeat of the process with this role, or None if none is running."""
    if not is_running(config, role):
        return None
    return await Heartbeat.read(config.beside_index(f"{role}.json"))


async def running_passes(config: Config) -> dict[Role, Progress]:
    roles: tuple[Role, ...] = ("service", "once")
    return {
        role: heartbeat.progress
        for role in roles
        if (heartbeat := await read_heartbeat(config, role))
    }


@asynccontextmanager
async def stopping_on_signal(exit_code: int) -> AsyncIterator[None]:
    """Cancel the block on SIGTERM or Ctrl-C. Exit at once on a second signal or a slow stop."""

    async def listen(signals: AsyncIterator[signal.Signals]) -> None:
        log.info("Stopping", signal=(await anext(signals)).name)
        work.cancel()
        # A call into the core or a dead mount cannot be cancelled, and a kill is safe anywhere.
        timer = threading.Timer(_GRACE_SECONDS, os._exit, [exit_code])
        timer.daemon = True
        timer.start()
        await anext(signals)
        os._exit(exit_code)

    work = anyio.CancelScope()
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with in_background(lambda: listen(signals)):
            with work:
                yield


def request_pass(config: Config) -> None:
    """Create the trigger file, which makes the service start a pass."""
    create_owned(config.beside_index(_TRIGGER_FILE), 0o666)


def is_pass_requested(config: Config) -> bool:
    return os.path.exists(config.beside_index(_TRIGGER_FILE))


def take_pass_request(config: Config) -> bool:
    """Delete the trigger file, and return True if it existed."""
    if was_requested := is_pass_requested(config):
        config.beside_index(_TRIGGER_FILE).unlink(missing_ok=True)
    return was_requested
