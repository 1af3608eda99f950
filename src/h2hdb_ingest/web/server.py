"""Listening for visitors."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import override

import anyio
import uvicorn

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.web.access import Access
from h2hdb_ingest.web.app import application
from h2hdb_ingest.web.desk import Desk

_POLICY = (
    "default-src 'none'; img-src 'self'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
# Set by the server, so that static files and errors have them too.
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_MAX_CONNECTIONS = 500
_MAX_HEAD_BYTES = 64 << 10


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = f"Cannot listen on {host}:{port}: {error.strerror}"
        raise RefusedError(cause, "Choose another address with --listen.") from error
    # asyncio sets this only on sockets of its own making. Without it, each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve(catalog: Catalog, config_file: Path, token: str, listener: socket.socket) -> None:
    """Runs until it is cancelled."""
    async with anyio.create_task_group() as tasks:
        desk = Desk(catalog, config_file, tasks)
        settings = uvicorn.Config(
            application(desk, Access(token)),
            http="h11",
            ws="none",
            lifespan="off",
            headers=list(_HEADERS.items()),
            server_header=False,
            access_log=False,  # It would hold the link's token.
            log_level="warning",
            limit_concurrency=_MAX_CONNECTIONS,
            h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
            timeout_graceful_shutdown=2,
        )
        server = _Server(settings)
        try:
            await server.serve([listener])
        finally:
            if server.started:
                with anyio.CancelScope(shield=True):
                    await server.shutdown()


class _Server(uvicorn.Server):
    @override
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command stops on a signal as the service does."""
        yield
