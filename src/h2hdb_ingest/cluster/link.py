"""The connection to Dask. Whatever goes wrong on it is a ClusterError."""

import asyncio
import logging
import math
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from ssl import SSLCertVerificationError
from typing import Any, NamedTuple

import anyio
from distributed import Client, Future, Security
from distributed.comm.core import CommClosedError
from distributed.versions import VersionMismatchWarning

from h2hdb_ingest.config import Cluster

_CONNECT_SECONDS, _ANSWER_SECONDS, _CLOSE_SECONDS = 4, 10, 1
# The largest page at 1 MB a second.
_TRANSFER_SECONDS = 50

# We give one warning, where Dask would give pages of them.
for _name in [
    n for n in logging.root.manager.loggerDict if n.startswith(("distributed", "tornado"))
]:
    logging.getLogger(_name).handlers = [logging.NullHandler()]
warnings.filterwarnings("ignore", category=VersionMismatchWarning)


class ClusterError(Exception):
    """Its text ends a sentence."""


class Sighting(NamedTuple):
    name: str
    threads: int
    # Dask pauses one that is short of memory.
    is_running: bool
    # By the scheduler's clock, so only a change means anything.
    last_seen: float


@dataclass(frozen=True)
class Link:
    _client: Any

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Cluster) -> AsyncIterator[Link]:
        clients: list[Any] = []

        async def connect() -> None:
            clients.append(
                Client(
                    settings.address,
                    security=_security(settings),
                    timeout=_CONNECT_SECONDS,
                    asynchronous=True,
                    set_as_default=False,
                    direct_to_workers=True,
                )
            )
            try:
                await clients[0]
            except CommClosedError as error:
                if not settings.uses_tls or isinstance(error.__context__, SSLCertVerificationError):
                    raise
                raise ClusterError("it hung up; does it trust our certificate?") from None

        try:
            await _call(connect, _CONNECT_SECONDS + 1)
            yield cls(clients[0])
        finally:
            with anyio.CancelScope(shield=True), suppress(ClusterError):
                for client in clients:
                    await _call(client.close, _CLOSE_SECONDS)

    async def workers(self) -> dict[str, Sighting]:
        """By their addresses."""
        if self._client.status != "running":
            raise ClusterError("the connection is lost")
        identity = await _call(
            lambda: self._client.scheduler.identity(n_workers=-1), _ANSWER_SECONDS
        )
        return {
            address: Sighting(
                str(worker["name"]),
                worker["nthreads"],
                worker["status"] == "running",
                worker["last_seen"],
            )
            for address, worker in identity["workers"].items()
        }

    async def ask(self, address: str, function: Callable[[], object]) -> Any:
        return (await _call(lambda: self._client.run(function, workers=[address])))[address]

    async def send(self, address: str, block: bytes) -> Future[Any]:
        """Straight to that worker. As a task's argument, it would go through the scheduler."""
        sent: Future[Any] = await _call(
            lambda: self._client.scatter(block, [address], direct=True, hash=False),
            _TRANSFER_SECONDS,
        )
        return sent

    async def compute(
        self, address: str, function: Callable[..., object], *arguments: object
    ) -> Future[Any]:
        """The result stays on the worker until it is fetched."""

        async def finish() -> Future[Any]:
            task: Future[Any] = self._client.submit(
                function, *arguments, workers=[address], pure=False
            )
            await task.exception()  # It waits, and fetches nothing.
            return task

        done: Future[Any] = await _call(finish)
        return done

    async def fetch(self, result: Future[Any]) -> Any:
        return await _call(lambda: self._client.gather(result, direct=True), _TRANSFER_SECONDS)


def _security(settings: Cluster) -> Security | None:
    if not settings.uses_tls:
        return None
    for file in filter(None, (settings.ca_file, settings.cert_file, settings.key_file)):
        file.open("rb").close()  # OpenSSL would not say which of them it cannot read.
    return Security(
        require_encryption=True,
        tls_ca_file=str(settings.ca_file),
        tls_client_cert=str(settings.cert_file),
        tls_client_key=str(settings.key_file),
    )


async def _call(start: Callable[[], Awaitable[Any]], seconds: float = math.inf) -> Any:
    """In a task of its own, since Dask reports some failures as cancellations."""

    async def call() -> Any:
        return await start()

    task = asyncio.create_task(call())
    try:
        with anyio.move_on_after(seconds):
            await asyncio.wait([task])
        if not task.done():
            raise ClusterError(f"no answer within {seconds} s")
        if task.cancelled():
            raise ClusterError("the connection is lost")
        if error := task.exception():  # Dask passes on whatever the other side has raised.
            raise ClusterError(_in_words(error)) from error
        return task.result()
    finally:
        task.cancel()
        task.add_done_callback(lambda task: task.cancelled() or task.exception())


def _in_words(error: BaseException) -> str:
    while error.__cause__:  # Dask's own wrappers name objects, and not the cause.
        error = error.__cause__
    error = getattr(error, "real_error", None) or error
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
