"""The Dask client: connecting, checking workers, and running batches of pages on them.

Each usable worker pulls batches from one queue, and its tasks are pinned to it. Left to itself,
Dask would scatter batches round-robin whatever the load, retry a page that kills a worker on
three more, and wait five minutes for a frozen one. A client can change none of these.
"""

import asyncio
import logging
import math
import secrets
import traceback
import warnings
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from ssl import SSLCertVerificationError
from typing import Any

import anyio
from anyio import to_thread
from distributed import Client, Security
from distributed.comm.core import CommClosedError
from distributed.versions import VersionMismatchWarning

from h2hdb_ingest.cbz.book import PAGE_CPU_SECONDS
from h2hdb_ingest.cluster.tasks import Reference, Reply, encode_pages, versions
from h2hdb_ingest.cluster.usage import ClusterUsage
from h2hdb_ingest.config import Cluster, is_secure_address
from h2hdb_ingest.errors import GalleryError, causes
from h2hdb_ingest.model import Profile
from h2hdb_ingest.runtime.logs import log

_CONNECT_SECONDS, _ANSWER_SECONDS, _CLOSE_SECONDS = 4, 10, 1
_POLL_SECONDS, _RETRY_SECONDS, _CHECK_SECONDS = 0.5, 5, 30
# Dask's heartbeats are up to 5 s apart.
_SILENT_SECONDS = 15
# This is enough for the largest page at 1 MB a second.
_TRANSFER_SECONDS = 50
# This catches a worker that sends heartbeats but never finishes.
_BATCH_SECONDS = 600
# One batch is transferred while another is encoded.
_BATCHES_PER_THREAD = 2
# The most batches in this process's memory at once. Only one of them may be large.
_MAX_TRANSFERS = 4


class ClusterError(Exception):
    """The cluster or one of its workers failed. The message is logged as the cause."""


class RejectedWorkerError(ClusterError):
    """The worker would make wrong pages, so it is not tried again in this pass."""


@dataclass
class Batch:
    """Pages for one Dask task. `read` and `save` may block; `save` gets the worker's name too."""

    profile: Profile
    read: Callable[[], list[bytes]]
    save: Callable[[list[bytes | None], str], None]
    is_large: bool = False
    # If the batch fails, its worker's address is added to this set.
    failed_on: set[str] = field(default_factory=set)
    done: anyio.Event = field(default_factory=anyio.Event)


@dataclass(frozen=True)
class _Worker:
    client: Any
    address: str
    name: str
    threads: int


class ClusterClient:
    def __init__(self, settings: Cluster, usage: ClusterUsage, changed: asyncio.Event) -> None:
        """`changed` is set whenever `usable` or `has_reported` may have changed."""
        self._settings, self._usage, self._changed = settings, usage, changed
        self.usable: set[str] = set()
        self.has_reported = False
        self._being_checked: set[str] = set()
        self._queue: asyncio.Queue[Batch] = asyncio.Queue()
        self._transfers, self._large_transfer = anyio.Semaphore(_MAX_TRANSFERS), anyio.Lock()

    async def submit(self, batch: Batch) -> None:
        """Wait until a worker takes the batch. If none is left, mark it done and drop it."""
        self._queue.put_nowait(batch)
        self._drop_batches_if_no_worker()
        await self._queue.join()

    def _drop_batches_if_no_worker(self) -> None:
        while not (self.usable or self._queue.empty()):
            self._queue.get_nowait().done.set()
            self._queue.task_done()

    async def run(self, reference: Reference) -> None:
        """Connect, and reconnect after each failure, until cancelled."""
        while True:
            async with AsyncExitStack() as stack:  # A failure is reported before the slow close.
                try:
                    client = await stack.enter_async_context(_connect(self._settings))
                    await self._poll_workers(client, reference)
                except* ClusterError as errors:
                    self.report(str(causes(errors)[0]))
            await anyio.sleep(_RETRY_SECONDS)

    def report(self, trouble: str | None) -> None:
        """Record why the cluster cannot be used, or with None, that it can."""
        usage = self._usage
        if trouble and not usage.has_warned:
            usage.has_warned = True
            log.warning(
                "Cannot use the cluster",
                address=self._settings.address,
                cause=trouble,
                effect="pages are encoded here until it can be used",
            )
        elif not trouble and (usage.trouble or not (self.has_reported or usage.pages)):
            log.info("Using the cluster", address=self._settings.address)
        usage.trouble, self.has_reported = trouble, True
        self._changed.set()

    def _update_status(self, cause: str) -> None:
        if self.usable or not self._being_checked:
            self.report(None if self.usable else cause)

    async def _poll_workers(self, client: Any, reference: Reference) -> None:
        """Keep one `_use_worker` task running for each live worker that the scheduler lists."""
        scopes: dict[str, anyio.CancelScope] = {}
        async with anyio.create_task_group() as tasks:
            async for listed, live in _list_workers(client):
                for address in scopes.keys() - live:
                    scopes.pop(address).cancel()
                    self.usable.discard(address)
                for address in live - scopes.keys() - self._usage.rejected_addresses:
                    info = listed[address]
                    worker = _Worker(client, address, str(info["name"]), info["nthreads"])
                    scopes[address] = anyio.CancelScope()
                    self._being_checked.add(address)
                    tasks.start_soon(self._use_worker, worker, reference, scopes[address])
                cause = "none of its workers is usable" if listed else "it has no workers"
                self._update_status(cause)

    async def _use_worker(
        self, worker: _Worker, reference: Reference, scope: anyio.CancelScope
    ) -> None:
        """Check the worker and run batches on it. After a failure, check it again."""
        with scope:
            while worker.address not in self._usage.rejected_addresses:
                try:
                    await self._check(worker, reference)
                    await self._run_batches(worker)
                except* ClusterError as errors:
                    self._record_failure(worker, errors)
                await anyio.sleep(_RETRY_SECONDS)

    async def _check(self, worker: _Worker, reference: Reference) -> None:
        """Raise RejectedWorkerError unless the worker makes the same pages as this machine."""

        def compare(encoded: list[bytes | None], _: str) -> None:
            if encoded != reference.encoded:
                cause = "it makes other bytes of our sample pages; is its CPU of another kind?"
                raise RejectedWorkerError(cause)

        self._being_checked.add(worker.address)
        try:
            with _time_limit(_CHECK_SECONDS):
                await _check_versions(worker, reference.versions)
                samples = Batch(reference.profile, lambda: reference.samples, compare)
                await self._encode(worker, samples)
        finally:
            self._being_checked.discard(worker.address)

    async def _run_batches(self, worker: _Worker) -> None:
        async def pull() -> None:
            while True:
                batch = await self._queue.get()
                self._queue.task_done()
                try:
                    with _time_limit(_BATCH_SECONDS):
                        await self._encode(worker, batch)
                except GalleryError, OSError:
                    pass  # The book's local worker reports a changed source or a full disk.
                except ClusterError, asyncio.CancelledError:
                    batch.failed_on.add(worker.address)
                    raise
                finally:
                    batch.done.set()

        self.usable.add(worker.address)
        self._usage.workers[worker.name] += 0
        self._usage.unused.pop(worker.name, None)
        self.report(None)
        try:
            async with anyio.create_task_group() as tasks:
                for _ in range(_BATCHES_PER_THREAD * worker.threads):
                    tasks.start_soon(pull)
        finally:
            self.usable.discard(worker.address)
            self._changed.set()
            self._drop_batches_if_no_worker()

    def _record_failure(self, worker: _Worker, errors: BaseExceptionGroup[ClusterError]) -> None:
        usage, rejections = self._usage, errors.subgroup(RejectedWorkerError)
        cause = str(causes(rejections or errors)[0])
        if rejections:
            usage.rejected_addresses.add(worker.address)
            log.warning("A worker is not used", worker=worker.name, cause=cause)
        # A worker that fails after passing its check has usually just left.
        if rejections or worker.name not in usage.workers:
            usage.unused.setdefault(worker.name, cause)
        self._update_status(f"its last worker failed: {cause}")

    async def _encode(self, worker: _Worker, batch: Batch) -> None:
        client, pinned = worker.client, [worker.address]
        async with self._transfer_slot(batch):
            # As a task's argument, the block would travel through the scheduler.
            block, sizes = await to_thread.run_sync(_concatenate, batch.read)
            scatter = partial(client.scatter, block, pinned, direct=True, hash=False)
            sent = await _call(scatter, _TRANSFER_SECONDS)
            del block, scatter
        seeds = [secrets.randbits(32) for _ in sizes]

        async def compute() -> Any:
            arguments = sent, sizes, seeds, batch.profile, PAGE_CPU_SECONDS
            task = client.submit(encode_pages, *arguments, workers=pinned, pure=False)
            await task.exception()  # This waits without fetching the result.
            return task

        task = await _call(compute)
        async with self._transfer_slot(batch):
            replies = await _call(lambda: client.gather(task, direct=True), _TRANSFER_SECONDS)
            await to_thread.run_sync(batch.save, _verified(replies, seeds), worker.name)

    @asynccontextmanager
    async def _transfer_slot(self, batch: Batch) -> AsyncIterator[None]:
        async with self._large_transfer if batch.is_large else nullcontext(), self._transfers:
            yield


async def _list_workers(client: Any) -> AsyncIterator[tuple[dict[str, Any], set[str]]]:
    """Keep yielding the scheduler's workers, and the addresses of those not paused or silent."""
    # `last_seen` is on the scheduler's clock, so we note when each value first appeared.
    heartbeats: dict[tuple[str, float], float] = {}
    while client.status == "running":
        identity = await _call(lambda: client.scheduler.identity(n_workers=-1), _ANSWER_SECONDS)
        workers, now = identity["workers"], anyio.current_time()
        latest = [(address, info["last_seen"]) for address, info in workers.items()]
        heartbeats = {beat: heartbeats.get(beat, now) for beat in latest}
        recent = {address for (address, _), at in heartbeats.items() if now - at <= _SILENT_SECONDS}
        yield workers, {address for address in recent if workers[address]["status"] == "running"}
        await anyio.sleep(_POLL_SECONDS)
    raise ClusterError("the connection is lost")


async def _check_versions(worker: _Worker, ours: dict[str, str | None]) -> None:
    if not is_secure_address(address := worker.address):
        raise RejectedWorkerError(f"its address {address} is neither tls:// nor loopback")
    try:
        theirs = (await _call(lambda: worker.client.run(versions, workers=[address])))[address]
    except ClusterError as error:
        if "No module named" in str(error):  # Dask passes on only the text.
            raise RejectedWorkerError(f"it lacks this program: {error}") from error
        raise
    if differences := [
        f"its {name} is {theirs.get(name)}, and ours {version}"
        for name, version in ours.items()
        if theirs.get(name) != version
    ]:
        raise RejectedWorkerError("; ".join(differences))


def _concatenate(read: Callable[[], list[bytes]]) -> tuple[bytes, list[int]]:
    pages = read()
    return b"".join(pages), [*map(len, pages)]


def _verified(replies: object, seeds: list[int]) -> list[bytes | None]:
    if not (isinstance(replies, list) and len(replies) == len(seeds)):
        raise RejectedWorkerError("its reply does not match the request")
    for reply, seed in zip(replies, seeds, strict=True):
        is_reply = isinstance(reply, Reply) and isinstance(reply.data, bytes | None)
        if not is_reply or reply.checksum != zlib.crc32(reply.data or b"", seed):
            raise RejectedWorkerError("a page came back damaged")
    return [reply.data for reply in replies]


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    with anyio.move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise ClusterError(f"no answer within {seconds} s")


@asynccontextmanager
async def _connect(settings: Cluster) -> AsyncIterator[Any]:
    client: Any = None

    async def connect() -> None:
        nonlocal client
        client = Client(
            settings.address,
            security=_security(settings),
            timeout=_CONNECT_SECONDS,
            asynchronous=True,
            set_as_default=False,
            direct_to_workers=True,
        )
        try:
            await client
        except CommClosedError as error:
            if not settings.uses_tls or isinstance(error.__context__, SSLCertVerificationError):
                raise
            raise ClusterError("it hung up; does it trust our certificate?") from None

    try:
        await _call(connect, _CONNECT_SECONDS + 1)
        yield client
    finally:
        if client is not None:
            with anyio.CancelScope(shield=True), suppress(ClusterError):
                await _call(client.close, _CLOSE_SECONDS)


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
    """Await a call into Dask, and turn any failure or timeout into a ClusterError."""

    async def call() -> Any:
        return await start()

    # It gets its own task, because Dask reports some failures as cancellations.
    task = asyncio.create_task(call())
    try:
        with _time_limit(seconds):
            await asyncio.wait([task])
        if task.cancelled():
            raise ClusterError("the connection is lost")
        if error := task.exception():  # Dask passes on whatever the other side raised.
            raise ClusterError(_describe(error)) from error
        return task.result()
    finally:
        task.cancel()
        task.add_done_callback(lambda task: task.cancelled() or task.exception())


def _describe(error: BaseException) -> str:
    while error.__cause__:  # Dask's wrappers do not name the cause.
        error = error.__cause__
    error = getattr(error, "real_error", None) or error
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


def _silence_dask() -> None:
    """Drop Dask's own log output, since we log one warning for each failure."""

    def is_ours(record: logging.LogRecord) -> bool:
        frames = traceback.walk_tb(record.exc_info[2] if record.exc_info else None)
        return not any(f.f_globals.get("__name__", "").startswith(dask) for f, _ in frames)

    dask = ("distributed", "tornado")
    for name in [name for name in logging.root.manager.loggerDict if name.startswith(dask)]:
        logging.getLogger(name).handlers = [logging.NullHandler()]
    # A cancelled transfer leaves a task of Dask's behind, and asyncio logs it if it fails.
    logging.getLogger("asyncio").addFilter(is_ours)
    warnings.filterwarnings("ignore", category=VersionMismatchWarning)


_silence_dask()
