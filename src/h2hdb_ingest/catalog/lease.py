"""The ingest lease: claiming a turn, keeping it alive, and ending it."""

import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import aiofiles
import anyio
import h2hdb

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.requests import withdraw_local_downloads
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import CatalogError, IngestError, LeaseBusyError, LeaseLostError
from h2hdb_ingest.runtime.locks import lock_file, lock_within
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.tasks import in_background
from h2hdb_ingest.runtime.words import duration

# The lease is short until its token is on disk, so a kill in between blocks others only briefly.
_FIRST_LEASE_SECONDS = 8
# The core counts whole seconds, and one is the shortest lease that it grants.
_SHORTEST_LEASE_SECONDS = 1
PRUNE_ROWS = 10_000
_HOLDERS = {"downloading": "A downloader", "ingesting": "Another ingest"}
MAINTENANCE = "maintaining the database"


class Turn:
    """The right to change the catalog, for as long as its lease is renewed."""

    def __init__(self, catalog: Catalog, turn: h2hdb.GalleryIngestTurn, progress: Progress) -> None:
        self.catalog = catalog
        self.core = catalog.core
        self.progress = progress
        self.ended = self.has_published = False
        self.claimed_at = anyio.current_time()
        self.found_idle = turn.claimed_from_phase is h2hdb.GalleryIngestPhase.ready
        self.follows_a_downloader = turn.generation > 0
        # The remaining rows of these builds are deleted after the turn, so that nobody waits.
        self.builds_to_prune: list[str] = []
        self._turn = turn
        self._settings = catalog.config.resident
        self._renewing = anyio.CancelScope()

    async def is_awaited(self) -> bool:
        """True if a downloader has handed over its galleries and is waiting for this pass."""
        return await downloader_is_in_a_turn(self.catalog)

    async def write[R](self, method: Callable[..., R], *args: object, **kwargs: object) -> R:
        result = await self.catalog.call(method, *args, ingest_turn=self._turn, **kwargs)
        self.progress.advance(0)
        return result

    async def write_batch(self, method: Callable[..., object], *args: object, **kw: object) -> None:
        # Rows are write-once, so a random id is safe. An id based on position would break after a
        # restart with other batch sizes.
        await self.write(method, *args, batch_id=uuid.uuid4().hex, **kw)

    async def complete(self) -> None:
        """Run the core's maintenance, then tell the downloader that the work is done."""
        self.progress.begin(MAINTENANCE)
        await self.renew()
        # Maintenance locks the whole database, perhaps for longer than the lease.
        self.stop_renewing()
        result = await self.catalog.maintain()
        log.info("Maintenance done", evaluated=result.evaluated, optimized=result.optimized)
        await self._end()

    async def release(self) -> None:
        """End a turn that ingested nothing. One that a downloader handed over stays open."""
        if not self.ended and self.found_idle:
            self.stop_renewing()
            await self._end()

    async def prune_retired_builds(self) -> None:
        self.progress.begin("pruning old builds")
        while self.builds_to_prune:
            prune = partial(self.core.prune_catalog_build, self.builds_to_prune.pop())
            while not (await self.catalog.call(prune, max_rows=PRUNE_ROWS)).complete:
                self.progress.advance(0)

    async def require_still_ours(self) -> None:
        state = await self.catalog.call(self.core.get_gallery_ingest_state)
        if state.owner_token != self._turn.owner_token:
            raise LeaseLostError

    def stop_renewing(self) -> None:
        self._renewing.cancel()

    async def renew(self) -> None:
        lease = self._settings.lease_seconds
        renewal = partial(self.core.renew_gallery_ingest, self._turn, lease_seconds=lease)
        while True:
            try:
                if await self.catalog.call_once(renewal, abandon_on_cancel=True) is None:
                    raise LeaseLostError
                return
            except CatalogError as error:
                log.warning("Cannot renew the lease yet", cause=error.cause)
                await anyio.sleep(1)

    async def keep_renewing(self) -> None:
        """Renew the lease until the turn ends. An error here cancels the turn's work."""
        lease = self._settings.lease_seconds
        # The database's clock has whole seconds, so a lease can be up to one shorter.
        interval = min(self._settings.heartbeat_seconds, (lease - 1) / 2)
        expiry = anyio.current_time() + min(lease, _FIRST_LEASE_SECONDS)
        with self._renewing:
            while True:
                asked_at = anyio.current_time()
                await self._renew_by(expiry)
                expiry = asked_at + lease
                await anyio.sleep(interval)

    async def _renew_by(self, expiry: float) -> None:
        with anyio.CancelScope(deadline=expiry) as scope:
            await self.renew()
        if scope.cancelled_caught:
            raise LeaseLostError("The ingest lease ran out before it could be renewed")

    async def _end(self) -> None:
        catalog, complete = self.catalog, self.core.complete_gallery_ingest
        if not await catalog.call(complete, self._turn, allow_expired_sqlite_lease=True):
            # MariaDB rejects an expired lease. If nobody else has had a turn, claim a new one.
            await self.require_still_ours()
            claim = self.core.claim_gallery_ingest
            again = await catalog.call(
                claim, lease_seconds=_FIRST_LEASE_SECONDS, periodic_scan=False
            )
            if again is None or not await catalog.call(complete, again):
                raise LeaseLostError
        self.ended = True


async def downloader_is_in_a_turn(catalog: Catalog) -> bool:
    state = await catalog.call(catalog.core.get_gallery_ingest_state)
    return state.completed_generation < state.generation


async def turn_is_available(catalog: Catalog, *, periodic: bool) -> bool:
    """True if a claim should succeed now, as it does after a downloader's hand-over."""
    state = await catalog.call(catalog.core.get_gallery_ingest_state)
    if state.phase is h2hdb.GalleryIngestPhase.ready:
        return periodic
    return state.phase.name not in _HOLDERS or (state.lease_expires_at or 0) < time.time()


@asynccontextmanager
async def index_lock(
    config: Config, wait_seconds: float = 0, name: str = "lock"
) -> AsyncIterator[None]:
    """Keep other passes off the index. Waits up to `wait_seconds` for one to end."""
    with lock_file(config.beside_index(name)) as descriptor:
        if not await lock_within(descriptor, wait_seconds):
            raise LeaseBusyError(
                f"Another h2hdb-ingest is in a pass on {config.index_path}",
                "Wait for it; `h2hdb-ingest status` shows its progress.",
            )
        yield


@asynccontextmanager
async def leased_turn(
    catalog: Catalog,
    progress: Progress,
    *,
    periodic: bool = True,
    wait_seconds: float = 0,
    lock: str = "lock",
) -> AsyncIterator[Turn]:
    """Hold the index lock and the lease. A turn that is not ended stays unacknowledged."""
    token_file = catalog.config.beside_index(lock)
    async with index_lock(catalog.config, wait_seconds, lock):
        claimed = await _claim(catalog, token_file, periodic)
        turn = Turn(catalog, claimed, progress)
        try:
            await _write_token(token_file, claimed.owner_token)
            async with in_background(turn.keep_renewing):
                await withdraw_local_downloads(catalog)  # In case the last turn was killed.
                yield turn
        finally:
            if not turn.ended:
                with anyio.move_on_after(3, shield=True), suppress(IngestError):
                    await _shorten_lease(catalog, claimed)


async def _claim(catalog: Catalog, token_file: Path, periodic: bool) -> h2hdb.GalleryIngestTurn:
    claim = partial(
        catalog.call,
        catalog.core.claim_gallery_ingest,
        lease_seconds=min(catalog.config.resident.lease_seconds, _FIRST_LEASE_SECONDS),
        periodic_scan=periodic,
    )
    while (turn := await claim()) is None:
        state = await catalog.call(catalog.core.get_gallery_ingest_state)
        async with aiofiles.open(token_file, encoding="ascii", errors="replace") as file:
            last_token = await file.read()
        if state.owner_token != last_token:
            raise LeaseBusyError(_busy_reason(catalog, state, periodic), "Try again later.")
        # The token is written under the lock that we now hold, so its process has left the turn.
        orphan = h2hdb.GalleryIngestTurn(state.generation, last_token, 0, state.phase)
        await _shorten_lease(catalog, orphan)
        await anyio.sleep(_SHORTEST_LEASE_SECONDS)
    return turn


def _busy_reason(catalog: Catalog, state: h2hdb.GalleryIngestState, periodic: bool) -> str:
    if (state.lease_expires_at or 0) >= time.time() - 1 and state.phase.name in _HOLDERS:
        held = duration(max(0, time.time() - state.last_transition_at))
        return f"{_HOLDERS[state.phase.name]} holds the catalog's lease, and has for {held}"
    if state.phase is h2hdb.GalleryIngestPhase.ready and not periodic:
        return "Nobody has asked for a pass"
    # The core gives the same answer when it could not commit its claim.
    address = catalog.config.catalog_address
    return f"The catalog at {address} is locked by another program, such as an open SQLite reader"


async def _write_token(token_file: Path, token: str) -> None:
    # Overwrite in place, which needs no free block on a full disk.
    async with aiofiles.open(token_file, "r+", encoding="ascii") as file:
        await file.write(token)
        await file.truncate()


async def _shorten_lease(catalog: Catalog, turn: h2hdb.GalleryIngestTurn) -> None:
    renewal = partial(
        catalog.core.renew_gallery_ingest, turn, lease_seconds=_SHORTEST_LEASE_SECONDS
    )
    await catalog.call_once(renewal, abandon_on_cancel=True)
