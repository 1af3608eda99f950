"""`web` and `--web`: serve the page and the metrics, alone or beside the service."""

import multiprocessing
import secrets
import signal
import socket
import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.cli.output import print_lines, quiet_catalog
from h2hdb_ingest.config import Config
from h2hdb_ingest.resident.process import stopping_on_signal
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.tasks import in_background
from h2hdb_ingest.web.app import listen, serve
from h2hdb_ingest.workers.process import follow_parent

_SAFE_LENGTH = 16
_RESTART_SECONDS, _STOP_SECONDS = 5, 3


async def run_web(arguments: Namespace) -> int:
    catalog = quiet_catalog(arguments)
    with listen(*arguments.listen) as listener:
        async with stopping_on_signal(exit_code=0):
            token = _announce(catalog.config, listener)
            await serve(catalog, arguments.config.absolute(), token, listener)
    return 0


@asynccontextmanager
async def serving_in_child(config: Config, arguments: Namespace) -> AsyncIterator[None]:
    """Serve the page from a child process for as long as the block runs.

    In the service's own process it would share the GIL with a pass, and SQLite's file locks too.
    """

    async def keep_running() -> None:
        while True:
            child = multiprocessing.get_context("spawn").Process(
                target=_serve_as_child, args=(config, arguments.config.absolute(), token, listener)
            )
            child.start()
            try:
                await anyio.wait_readable(child.sentinel)
            finally:
                child.terminate()
                child.join(_STOP_SECONDS)
                child.kill()
                child.join()
            log.error("The web page stopped, and is started again", exit_code=child.exitcode)
            await anyio.sleep(_RESTART_SECONDS)

    with listen(*arguments.web) as listener:
        token = _announce(config, listener)
        async with in_background(keep_running):
            yield


def _serve_as_child(config: Config, file: Path, token: str, listener: socket.socket) -> None:
    async def serve_until_terminated() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM) as signals:
            async with in_background(lambda: serve(catalog, file, token, listener)):
                await anext(signals)

    follow_parent()
    catalog = Catalog(config)
    catalog.silence_logging()
    anyio.run(serve_until_terminated)


def _announce(config: Config, listener: socket.socket) -> str:
    """Print how to sign in, and return the token."""
    address = _url(*listener.getsockname()[:2])
    if config.web.token is None:
        token = secrets.token_urlsafe(24)
        print_lines(f"Open {address}/sign-in?token={token}", "Set web.token for one that lasts.")
    else:
        token = config.web.token.get_secret_value()
        print_lines(f"Open {address}/ and sign in with web.token.")
    if len(token) < _SAFE_LENGTH:
        print_lines(f"Warning: a token of fewer than {_SAFE_LENGTH} characters could be guessed.")
    sys.stdout.flush()
    return token


def _url(host: str, port: int) -> str:
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
