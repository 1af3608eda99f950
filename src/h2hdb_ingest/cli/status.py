"""`status`: the state of the library at a glance, in words or as JSON."""

from argparse import Namespace
from collections.abc import Iterator
from typing import get_args

from anyio import to_thread
from pydantic import BaseModel, ByteSize

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import current_revision, unfinished_scope
from h2hdb_ingest.cli.looking import existing_index, quiet_catalog
from h2hdb_ingest.cli.screen import counted, say
from h2hdb_ingest.index import findings
from h2hdb_ingest.index.database import LAST_PASS, recall
from h2hdb_ingest.index.findings import HeldBack, Listing, Notice
from h2hdb_ingest.resident.process import live_pulse
from h2hdb_ingest.runtime.progress import Progress, Role
from h2hdb_ingest.runtime.sqlite import Database, Row
from h2hdb_ingest.steps.context import Summary
from h2hdb_ingest.store.artifacts import Store, describe
from h2hdb_ingest.store.state import DATABASE

_SHOWN = 20
_SHOWN_IN_JSON = 10_000


class _Shelf(BaseModel):
    books: int = 0
    bytes: int = 0

    def __str__(self) -> str:
        size = ByteSize(self.bytes).human_readable(decimal=True, separator=" ")
        return f"{size} in {counted(self.books, 'book')}"


class _StoreSize(BaseModel):
    current: _Shelf = _Shelf()
    historical: _Shelf = _Shelf()


class _Status(BaseModel):
    revision: int
    has_index: bool
    has_unfinished_build: bool
    galleries: int = 0
    publications: int = 0
    duplicates: int = 0
    last_pass: Summary | None = None
    running: dict[Role, Progress] = {}
    held_back: Listing[HeldBack] = Listing(0, [])
    warnings: Listing[Notice] = Listing(0, [])
    store: _StoreSize | None = None


async def main(arguments: Namespace) -> int:
    catalog = quiet_catalog(arguments)
    status = await _gather(catalog, _SHOWN_IN_JSON if arguments.json else _SHOWN)
    if arguments.json:
        print(status.model_dump_json(indent=2, ensure_ascii=True))
    else:
        say(*_in_words(status))
    return 0


async def _gather(catalog: Catalog, limit: int) -> _Status:
    config = catalog.config
    await catalog.check_ready()
    status = _Status(
        revision=await current_revision(catalog),
        has_index=config.index_path.exists(),
        has_unfinished_build=await unfinished_scope(catalog) is not None,
    )
    for role in get_args(Role.__value__):
        if pulse := await live_pulse(config, role):
            status.running[role] = pulse.progress
    if status.has_index:
        async with existing_index(config) as index:
            await _read_index(status, index, limit)
    root, library = config.paths.artifact_store_path, config.paths.cbz_path
    if root and library and (root / DATABASE).exists():
        async with Store.peek(root, library) as store:
            status.store = await _measure(store)
    return status


async def _read_index(status: _Status, index: Database, limit: int) -> None:
    [counts] = await index.run("SELECT count(*), count(*) FILTER (WHERE selected) FROM published")
    status.galleries, status.publications = counts
    status.duplicates = status.galleries - status.publications
    if last_pass := await recall(index, LAST_PASS):
        status.last_pass = Summary.model_validate_json(last_pass)
    status.held_back = await findings.held_back(index, limit)
    status.warnings = await findings.warnings(index, limit)


async def _measure(store: Store) -> _StoreSize:
    size = _StoreSize()

    def add(rows: list[Row]) -> None:
        for name, is_current in rows:
            if artifact := describe(store.root, name):
                shelf = size.current if is_current else size.historical
                shelf.books += 1
                shelf.bytes += artifact.size

    async for rows in store.published():
        await to_thread.run_sync(add, rows)
    return size


def _in_words(status: _Status) -> Iterator[str]:
    yield f"Revision:   {status.revision or 'none yet'}"
    if not status.has_index:
        yield "Index:      missing, so the counts are 0 until the next pass"
    elif not status.running and (status.has_unfinished_build or not status.last_pass):
        yield "Unfinished: a pass was cut short; the next one resumes it"
    yield (
        f"Galleries:  {status.galleries:,} ({status.publications:,} in the library, "
        f"{counted(status.duplicates, 'duplicate')})"
    )
    if status.store:
        yield f"Store:      current {status.store.current}; historical {status.store.historical}"
    if (last := status.last_pass) and last.finished:
        yield (
            f"Last pass:  {last.finished.astimezone():%Y-%m-%d %H:%M %Z}, {last.seconds:,.1f} s: "
            f"{last.added:,} added, {last.changed:,} changed, {last.removed:,} removed"
        )
    if "service" not in status.running:
        yield "Service:    not running"
    for role, progress in status.running.items():
        label = "Service:" if role == "service" else "One pass:"
        yield f"{label:<12}{progress.phase} {progress.amount}".rstrip()
        if progress.failures:
            yield f"Failing:    {counted(progress.failures, 'time')}: {progress.last_error}"
    yield f"Held back:  {status.held_back.total:,}"
    for held in status.held_back.items:
        yield from (f"  {held.locator or '.'}", f"    {held.cause}. {held.remedy}")
    yield from _more(status.held_back.omitted)
    if last and last.incomplete:
        yield f"Incomplete: {last.incomplete:,} with a gid but no galleryinfo.txt"
        yield from (f"  {locator}" for locator in last.incomplete_examples)
    yield f"Warnings:   {status.warnings.total:,}"
    yield from (f"  {notice.locator}: {notice.warning}" for notice in status.warnings.items)
    yield from _more(status.warnings.omitted)


def _more(count: int) -> list[str]:
    return [f"  and {count:,} more, which --json lists"] if count else []
