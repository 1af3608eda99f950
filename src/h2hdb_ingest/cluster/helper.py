"""One Dask worker: vetting it, and having it encode a batch of pages."""

import secrets
import zlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field

import anyio
from anyio import to_thread

from h2hdb_ingest.cbz import book
from h2hdb_ingest.cluster.errands import Parcel, Reply, encode_pages
from h2hdb_ingest.cluster.link import ClusterError, Link
from h2hdb_ingest.cluster.proof import Proof, differences, versions
from h2hdb_ingest.config import is_secure_address
from h2hdb_ingest.model import Profile

_VETTING_SECONDS = 30
# For a worker whose heart beats, but which never finishes.
_BATCH_SECONDS = 600
# One batch is on its way while another is encoded.
_BATCHES_PER_THREAD = 2


class UnfitWorkerError(ClusterError):
    """Trying it again would be no use."""


@dataclass(eq=False)
class Helper:
    link: Link
    address: str
    name: str
    threads: int
    is_ready: bool = False
    batches: int = 0
    _errands: set[anyio.CancelScope] = field(default_factory=set)

    @property
    def has_room(self) -> bool:
        return self.is_ready and self.batches < _BATCHES_PER_THREAD * self.threads

    def dismiss(self) -> None:
        """Whatever is waiting for it fails at once."""
        self.is_ready = False
        for errand in self._errands:
            errand.cancel()

    async def vet(self, proof: Proof) -> None:
        if not is_secure_address(self.address):
            raise UnfitWorkerError(f"its address {self.address} is neither tls:// nor loopback")
        with self._errand(_VETTING_SECONDS):
            try:
                theirs = await self.link.ask(self.address, versions)
            except ClusterError as error:
                if "No module named" in str(error):  # Dask passes on only the text.
                    raise UnfitWorkerError(f"it lacks this program: {error}") from error
                raise
            if cause := differences(theirs, proof.versions):
                raise UnfitWorkerError(cause)
            async with self.encode(lambda: proof.samples, proof.profile) as results:
                if results != proof.results:
                    cause = "it makes other bytes of our sample pages; is its CPU of another kind?"
                    raise UnfitWorkerError(cause)

    @asynccontextmanager
    async def encode(
        self,
        read: Callable[[], Sequence[bytes]],
        profile: Profile,
        in_memory: Callable[[], AbstractAsyncContextManager[object]] = nullcontext,
    ) -> AsyncIterator[list[bytes | None]]:
        """`read` may block. The pages are in this process only inside `in_memory`."""
        with self._errand(_BATCH_SECONDS):
            async with in_memory():
                block, sizes = await to_thread.run_sync(_packed, read)
                sent = await self.link.send(self.address, block)
                del block
            tickets = [secrets.randbits(32) for _ in sizes]
            parcel = Parcel(sizes, tickets, profile, book.PAGE_CPU_SECONDS)
            result = await self.link.compute(self.address, encode_pages, sent, parcel)
            async with in_memory():
                yield _unpacked(await self.link.fetch(result), tickets)

    @contextmanager
    def _errand(self, seconds: float) -> Iterator[None]:
        with anyio.move_on_after(seconds) as scope:
            self._errands.add(scope)
            try:
                yield
            finally:
                self._errands.discard(scope)
        if scope.cancelled_caught:
            raise ClusterError("it has gone, or does not answer")


def _packed(read: Callable[[], Sequence[bytes]]) -> tuple[bytes, list[int]]:
    pages = read()
    return b"".join(pages), [*map(len, pages)]


def _unpacked(replies: object, tickets: list[int]) -> list[bytes | None]:
    if not (isinstance(replies, list) and len(replies) == len(tickets)):
        raise UnfitWorkerError("its answer does not fit the question")
    for reply, ticket in zip(replies, tickets, strict=True):
        match reply:
            case Reply(bytes() | None as data, checksum) if checksum == zlib.crc32(
                data or b"", ticket
            ):
                continue
        raise UnfitWorkerError("a page came back damaged")
    return [reply.data for reply in replies]
