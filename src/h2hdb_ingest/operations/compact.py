"""Compacting: replacing a catalog with one that has the current revision and no history."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread
from pydantic import BaseModel

from h2hdb_ingest.catalog import compaction
from h2hdb_ingest.catalog.builds import Build, receipt_of
from h2hdb_ingest.catalog.core import Catalog, check_schema
from h2hdb_ingest.catalog.lease import Turn, downloader_is_in_a_turn, leased_turn
from h2hdb_ingest.catalog.published import current_revision
from h2hdb_ingest.catalog.requests import has_requests
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError, LeaseBusyError, RefusedError
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.index.rebuild import copy_published_spam, rebuild_if_outdated
from h2hdb_ingest.komga.journal import require_not_older
from h2hdb_ingest.policy.scope import build_scope
from h2hdb_ingest.resident.turn import open_store, prepare_folders, rebuilding_damaged_index
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.steps.context import Options, Pass
from h2hdb_ingest.steps.downloads import forget_returned_galleries

# How long to wait for a pass of the service, so that the command seldom has to give up.
_WAIT_SECONDS = 30
# A downloader polls until it sees its turn completed, which a new catalog would never show.
_DOWNLOADER_POLL_SECONDS = 10


class Compaction(BaseModel):
    """The result. The sizes and the backup are set only if a SQLite catalog was replaced."""

    catalog: str
    galleries: int
    publications: int
    repeat_downloads_put_off: int
    backup: str | None = None
    bytes_before: int | None = None
    bytes_after: int | None = None


async def compact(
    catalog: Catalog,
    into: Config | None,
    progress: Progress,
    backup_of: Callable[[Path], Path] = compaction.backup_of,
) -> Compaction:
    config = catalog.config
    if into is None and config.sqlite_path is None:
        raise RefusedError(
            "A MariaDB catalog cannot be replaced in place",
            "Create and migrate an empty database, and name it with --into.",
        )
    await check_schema(catalog)
    await prepare_folders(catalog, Options())
    await _require_no_downloader(catalog)
    async with leased_turn(catalog, progress, wait_seconds=_WAIT_SECONDS) as turn:
        try:
            await _require_no_downloader(catalog)
            return await rebuilding_damaged_index(config, partial(_compact, turn, into, backup_of))
        finally:
            with anyio.move_on_after(3, shield=True), suppress(IngestError):
                await turn.release()


async def _compact(
    turn: Turn, into: Config | None, backup_of: Callable[[Path], Path]
) -> Compaction:
    catalog = turn.catalog
    async with open_store(catalog, Options()) as store, Index.open(catalog.config) as index:
        run = await Pass.begin(catalog, index, store, turn.progress, Options())
        compactor = await _Compactor.of(run, turn)
        return await (compactor.fill(into) if into else compactor.replace(backup_of))


async def _require_no_downloader(catalog: Catalog) -> None:
    if await downloader_is_in_a_turn(catalog):
        raise LeaseBusyError(
            "A downloader holds or awaits a turn, so compacting is refused",
            "Try again once a pass has published its downloads.",
        )


@dataclass(frozen=True)
class _Compactor:
    """Copies the active build, as the index records it, while `turn` keeps it active."""

    run: Pass
    turn: Turn
    build: Build

    @classmethod
    async def of(cls, run: Pass, turn: Turn) -> _Compactor:
        build = await Build.active(turn)
        if build is None or build.scope != build_scope(run.config):
            cause = f"No pass has published {run.config.catalog_address} with these settings"
            raise RefusedError(cause, "Run `h2hdb-ingest --once` first.")
        if run.store:
            await require_not_older(run.store, await current_revision(run.catalog))
        await rebuild_if_outdated(run.index.database, run.catalog, run.overrides, run.progress)
        if not await run.index.get("published rules"):  # No pass has used this index yet.
            await copy_published_spam(run.index.database, run.catalog, build.id)
        return cls(run, turn, build)

    async def fill(self, into: Config) -> Compaction:
        old, new = self.turn.catalog, self.turn.catalog.with_config(into)
        if into.catalog_address == old.config.catalog_address:
            raise RefusedError("--into names the catalog itself", "Name an empty one.")
        await check_schema(new)
        _, result = await self._copy_to(new)
        await self._make_state_portable()
        await compaction.copy_requests(old, new)  # Last, to include those made meanwhile.
        return result

    async def replace(self, backup_of: Callable[[Path], Path]) -> Compaction:
        old = self.turn.catalog
        path = await to_thread.run_sync(Path(old.config.catalog_address).resolve)
        new = old.with_config(old.config.with_sqlite(compaction.temporary_catalog(path)))
        try:
            await to_thread.run_sync(compaction.create_temporary_catalog, path)
            await new.create_schema()
            build_id, result = await self._copy_to(new)
            await self._switch(new, build_id, path, backup := backup_of(path))
            # In WAL mode the catalog's own file may shrink only later.
            result.bytes_after = _size(compaction.temporary_catalog(path))
        finally:
            compaction.remove_temporary_files(path)
        result.catalog, result.backup, result.bytes_before = str(path), str(backup), _size(backup)
        return result

    async def _copy_to(self, new: Catalog) -> tuple[str, Compaction]:
        old, progress = self.turn.catalog, self.turn.progress
        async with leased_turn(new, progress, lock="compact.lock") as turn:
            build = await self._publish(turn)
            progress.begin("comparing the catalogs")
            await compaction.compare_records(old, new)
            await compaction.copy_requests(old, new)
            put_off = await compaction.postpone_repeat_downloads(old, new)
            await turn.complete()
        galleries, publications = await self.run.index.published.size()
        return build.id, Compaction(
            catalog=new.config.catalog_address,
            galleries=galleries,
            publications=publications,
            repeat_downloads_put_off=put_off,
        )

    async def _publish(self, turn: Turn) -> Build:
        """Publish into the new catalog, or resume an interrupted `--into` of the same revision."""
        new, digest = turn.catalog, self.build.snapshot_digest or ""
        build = await Build.active(turn)
        was_stopped = build and build.snapshot_digest == digest and not turn.found_idle
        is_used = build or await current_revision(new) or await has_requests(new)
        if is_used and not was_stopped:
            await turn.release()
            raise RefusedError(
                f"The catalog at {new.config.catalog_address} is not empty",
                "Name one that has only been migrated.",
            )
        if build is None:
            if unfinished := await Build.unfinished(turn):
                await unfinished.abandon()
            build = await Build.begin(turn, self.build.scope)
            await build.stage(self.run.index.published, digest)
            await build.prepare_operations()
            await build.publish()
        # Komga's folder is the same for both catalogs, so there is nothing to project.
        if (receipt := await receipt_of(new, build.id)) and not receipt.acknowledged:
            await build.acknowledge(receipt.revision)
        return build

    async def _switch(self, new: Catalog, build_id: str, path: Path, backup: Path) -> None:
        turn = self.turn
        turn.progress.begin("switching to the new catalog")
        if turn.follows_a_downloader:
            await anyio.sleep_until(turn.claimed_at + _DOWNLOADER_POLL_SECONDS)
        await self._make_state_portable()
        await turn.renew()
        turn.stop_renewing()

        async def copy_last_requests() -> None:
            # If we were paused until the lease ran out, someone else may have had a turn.
            await turn.require_still_ours()
            await compaction.copy_requests(turn.catalog, new)

        with anyio.CancelScope(shield=True):  # Stopping halfway would cost a rebuild of the index.
            await compaction.replace_content(path, backup, copy_last_requests)
            turn.ended = True
            await self.run.index.set("build", build_id)

    async def _make_state_portable(self) -> None:
        """Make the stored state valid for either catalog, so that a kill is harmless."""
        await forget_returned_galleries(run := self.run)
        run.state.queued_downloads = dict.fromkeys(run.state.queued_downloads)  # Tokens change.
        await run.save_state()
        if store := run.store:
            # The builds' rows are the only trace of their protections.
            others = [await Build.unfinished(self.turn), *await Build.obsolete(self.turn)]
            async with store.lock():
                for build in filter(None, [self.build, *others]):
                    await store.release(build.id, published=build.was_published)
                await store.copies.forget_revision()


def _size(path: Path) -> int:
    return path.stat().st_size
