"""The `verify` job, which rehashes and repairs the library a slice at a time."""

import math
import time

import anyio
from pydantic import BaseModel

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError, describe_error
from h2hdb_ingest.komga.projection import copy_again
from h2hdb_ingest.model import Placement
from h2hdb_ingest.operations.damage import BookFile, KnownDamage
from h2hdb_ingest.operations.verify import restore_book
from h2hdb_ingest.resident.jobs import JobRecord, Outcome
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.words import counted
from h2hdb_ingest.store.artifacts import Store, read_store
from h2hdb_ingest.store.state import require_state

# A slice's share of the interval. Few enough slices that the disks can sleep in between.
_SLICE = 0.01
# After this long, the position is saved and the other jobs get their turn.
_MAX_SECONDS = 5


class _Round(BaseModel):
    """One walk through the books, in the order of their names."""

    after: str = ""
    checked: int = 0
    repaired: int = 0
    unrepaired: int = 0
    # The share of the books that should have been checked at the time `at`.
    share_due: float = _SLICE
    at: float = math.inf
    previous_result: str | None = None

    def result(self, total: int) -> str:
        damaged = self.repaired + self.unrepaired
        found = f"{counted(damaged, 'file')} damaged, {self.repaired:,} repaired"
        checked = f"Checked {self.checked:,} of {counted(total, 'book')}"
        return f"{checked}: {found if damaged else 'no damage'}"


async def verify_slice(catalog: Catalog, progress: Progress, record: JobRecord) -> Outcome:
    """Check the books that are due, with their copies. Only a repair writes to the store."""
    config, now = catalog.config, time.time()
    current = _Round.model_validate_json(record.position)
    current.share_due += max(0, now - current.at) / config.schedule.intervals["verify"]
    current.at = now
    async with read_store(config) as store:
        if store is None:
            return Outcome("There are no books to verify")
        total = current.checked + await store.count_published(current.after)
        due = math.ceil(total * min(1, current.share_due))
        progress.begin("verifying", max(0, due - current.checked), "books")
        try:
            await _check_books(config, store, progress, current, due)
        finally:
            record.position = current.model_dump_json()
        is_complete = not await store.count_published(current.after)
    result = current.result(total)
    if is_complete:
        record.position = _Round(previous_result=result).model_dump_json(exclude={"at"})
        return Outcome(result, pause=max(0, 1 - current.share_due))
    if current.previous_result:
        result += f". The round before: {current.previous_result.lower()}"
    return Outcome(result, pause=0 if current.checked < due else _SLICE, is_complete=False)


async def _check_books(
    config: Config, store: Store, progress: Progress, current: _Round, due: int
) -> None:
    known = await KnownDamage.load_or_empty(config)
    deadline = anyio.current_time() + _MAX_SECONDS
    if known.files:
        await known.refresh(store)
        await known.save(config)
    async for names in store.published(current.after):
        for name in names:
            if current.checked >= due:
                return
            await _check_book(config, store, progress, current, known, name)
            current.after, current.checked = name, current.checked + 1
            progress.advance()
            if anyio.current_time() > deadline:
                return


async def _check_book(
    config: Config, store: Store, progress: Progress, current: _Round, known: KnownDamage, name: str
) -> None:
    unrepaired = []
    for komga_path in (None, *await store.copies.paths_of(name)):
        file = BookFile(artifact=name, komga_path=komga_path)
        if not await file.is_damaged(store):
            continue
        if await _repair(config, store, progress, file):
            log.warning("Repaired a damaged file", path=file.path(store))
            current.repaired += 1
        else:
            log.error("Cannot repair a damaged file", path=file.path(store))
            unrepaired.append(file)
    others = [file for file in known.files if file.artifact != name]
    if unrepaired or others != known.files:
        known.files = others + unrepaired
        await known.save(config)
    current.unrepaired += len(unrepaired)


async def _repair(config: Config, read_only: Store, progress: Progress, file: BookFile) -> bool:
    try:
        require_state(read_only.root)  # Opening a store that has been unmounted would create one.
        async with Store.open(read_only.root, read_only.library) as store:
            if file.komga_path is None:
                return await restore_book(config, store, file.artifact, progress)
            async with store.lock():
                if not await file.is_tracked(store):  # Another publisher has just replaced it.
                    return True
                copy = Placement(file.komga_path, file.artifact)
                return await copy_again(store, copy, config.paths.copy_mode)
    except (IngestError, OSError) as error:  # One file must not keep the rest from being checked.
        log.warning("A repair failed", path=file.path(read_only), cause=describe_error(error))
        return False
