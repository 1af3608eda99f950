"""Rehashing books and their Komga copies, comparing them with the catalog, and repairing them."""

import os
import zipfile
from collections.abc import Callable
from contextlib import AsyncExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from anyio import to_thread
from pydantic import BaseModel

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.published import (
    CatalogBook,
    active_build_id,
    is_unacknowledged,
    published_books,
)
from h2hdb_ingest.cbz.book import BookJob, BuiltBook
from h2hdb_ingest.cbz.pool import build_one
from h2hdb_ingest.cbz.stored import UNREADABLE
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.index.books import BookSpec
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.komga.projection import copy_again
from h2hdb_ingest.model import GALLERYINFO, Placement
from h2hdb_ingest.operations.untracked import delete_untracked, find_untracked
from h2hdb_ingest.policy.edits import Edits
from h2hdb_ingest.policy.manifests import book_manifest, digests_in
from h2hdb_ingest.policy.names import artifact_gid, artifact_sha256, as_text, leaf
from h2hdb_ingest.resident.history import next_revision_due
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.tasks import map_in_threads
from h2hdb_ingest.steps.build_books import job_for
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.files import holds_artifact
from h2hdb_ingest.store.state import require_state
from h2hdb_ingest.store.state_file import StateFile
from h2hdb_ingest.workers.memory import PageBudget


class Damage(BaseModel):
    """One faulty file. An outdated one is a Komga copy of a book that is no longer current."""

    path: str
    fault: Literal["damaged", "missing", "outdated"]
    # None if no repair was asked for.
    repaired: bool | None = None
    # Set if a pass, and not `--repair`, puts it right.
    needs_pass: bool = False


class Verification(BaseModel):
    checked: int = 0
    damaged: int = 0
    repaired: int = 0
    findings: list[Damage] = []
    # Why the store and Komga's folder could not be compared with the catalog.
    not_compared: str | None = None
    # The books in which Komga's folder is ahead of the catalog, and when that is to catch up.
    catalog_behind: int = 0
    catalog_due: datetime | None = None
    # These are no damage, since the user may have put them there.
    untracked: list[str] = []
    untracked_deleted: list[str] = []


async def verify(
    catalog: Catalog,
    progress: Progress,
    on_damage: Callable[[Damage], None],
    *,
    repair: bool = False,
    delete: bool = False,
) -> Verification:
    """Check every file. This can take hours, so each finding also goes to `on_damage` at once.

    With `delete`, the untracked copies that the store has too are deleted.
    """
    config, result = catalog.config, Verification()
    root, library = config.paths.artifact_store_path, config.paths.cbz_path
    if root and library:
        require_state(root)
        async with (Store.open if repair else Store.open_read_only)(root, library) as store:
            verifier = _Verifier(config, store, progress, repair, on_damage, result)
            await verifier.check_books()
            await verifier.check_copies()
            await verifier.compare_with(catalog)
            untracked = await find_untracked(store)
            deleted = await delete_untracked(store, untracked) if delete else set()
        for path in untracked:
            paths = result.untracked_deleted if path in deleted else result.untracked
            paths.append(as_text(str(library / path)))
    return result


async def _current_books(catalog: Catalog) -> tuple[str | None, dict[str, CatalogBook]]:
    """Return the active build's ID, and its books by file name, which outlasts a moved store."""
    await catalog.check_ready()
    if (build_id := await active_build_id(catalog)) is None:
        return None, {}
    pages = published_books(catalog, build_id)
    return build_id, {book.location.name: book async for books in pages for book in books}


@dataclass(frozen=True)
class _Verifier:
    config: Config
    store: Store
    progress: Progress
    repair: bool
    on_damage: Callable[[Damage], None]
    result: Verification

    async def check_books(self) -> None:
        store = self.store
        self.progress.begin("verifying the store", await store.count_published(), "books")
        async for names in store.published():
            for name, _ in await self._failing(store.root, [Placement(n, n) for n in names]):
                if not await store.is_published(name):  # It was pruned meanwhile.
                    continue
                damage = _damage(store.root / name)
                if self.repair:
                    damage.repaired = await restore_book(self.config, store, name, self.progress)
                self._report(damage)

    async def check_copies(self) -> None:
        store = self.store
        self.progress.begin("verifying Komga", await store.copies.count(), "books")
        async for copies in store.copies.batches():
            for copy in await self._failing(store.library, copies):
                async with store.lock() if self.repair else nullcontext():
                    if await store.copies.is_still_wanted(copy):
                        damage = _damage(store.library / copy.path)
                        if self.repair:
                            damage.repaired = await copy_again(
                                store, copy, self.config.paths.copy_mode
                            )
                        self._report(damage)

    async def compare_with(self, catalog: Catalog) -> None:
        """Check, without the index, that the store and Komga's folder have the catalog's books."""
        self.progress.begin("comparing with the catalog")
        try:
            build_id, current = await _current_books(catalog)
            was_projected = not await is_unacknowledged(catalog)
            findings = await self._differences(current) if build_id else []
            if not (was_projected and build_id == await active_build_id(catalog)):
                raise IngestError(
                    "A pass is publishing, or was cut short", "Verify after the next."
                )
        except IngestError as error:
            self.result.not_compared = str(error)
            return
        for damage in findings:
            damage.needs_pass, damage.repaired = True, False if self.repair else None
            self._report(damage)

    async def _differences(self, current: dict[str, CatalogBook]) -> list[Damage]:
        store, findings = self.store, []
        not_stored, not_copied = set(current), set(current)
        async for names in store.published():
            not_stored -= set(map(leaf, names))
        for name in sorted(not_stored):
            if not await to_thread.run_sync(holds_artifact, current[name].location, name):
                findings.append(_damage(current[name].location))
        other_copies: dict[str, str] = {}
        async for copies in store.copies.batches():
            not_copied -= {leaf(artifact) for _, artifact in copies}
            other_copies |= {path: name for path, name in copies if leaf(name) not in current}
        # Read last, since a pass saves it before it changes a copy.
        if (await StateFile.read(self.config.state_path)).is_komga_ahead:
            self.result.catalog_behind = len(
                {*map(artifact_gid, [*not_copied, *other_copies.values()])}
            )
            self.result.catalog_due = await next_revision_due(self.config)
            return findings
        # Its folder follows from the index, so a missing copy is named by its file name alone.
        missing = sorted(current[name].friendly_name for name in not_copied)
        return [
            *findings,
            *(Damage(path=as_text(str(store.library / p)), fault="outdated") for p in other_copies),
            *(Damage(path=as_text(str(store.library / p)), fault="missing") for p in missing),
        ]

    async def _failing(self, root: Path, files: list[Placement]) -> list[Placement]:
        def is_intact(file: Placement) -> bool:
            self.progress.advance()
            return holds_artifact(root / file.path, file.artifact)

        intact = await map_in_threads(is_intact, files, workers=self.config.paths.hash_workers)
        self.result.checked += len(files)
        return [file for file, ok in zip(files, intact, strict=True) if not ok]

    def _report(self, damage: Damage) -> None:
        self.result.damaged += 1
        self.result.repaired += bool(damage.repaired)
        self.result.findings.append(damage)
        self.on_damage(damage)


def _damage(path: Path) -> Damage:
    return Damage(path=as_text(str(path)), fault="damaged" if os.path.lexists(path) else "missing")


async def restore_book(config: Config, store: Store, name: str, progress: Progress) -> bool:
    """Restore a book's exact bytes from its Komga copy, or else from its gallery."""
    async with store.lock():
        if await store.restore_from_library(name):
            return True
    async with AsyncExitStack() as stack:
        try:
            index = await stack.enter_async_context(Index.open_read_only(config))
            spec, edits = await index.books.spec_of(name), await index.books.applied_edits()
        except IngestError:  # The index may be missing or damaged until the next pass.
            return False
        # The index stays open, since the worker reads the book's members from it.
        return spec is not None and await _build_again(config, store, name, spec, edits, progress)


async def _build_again(
    config: Config, store: Store, name: str, spec: BookSpec, edits: Edits, progress: Progress
) -> bool:
    damaged_files = [store.library / path for path in await store.copies.paths_of(name)]
    with PageBudget.open(config.paths.page_memory_mb, workers=1) as budget:
        job = job_for(spec, config, edits, store, budget)
        job = await to_thread.run_sync(_as_first_built, job, [store.file_of(name), *damaged_files])
        book = await build_one(job, progress)
    if not isinstance(book, BuiltBook) or book.sha256 != artifact_sha256(name):
        job.temporary.unlink(missing_ok=True)
        return False
    async with store.lock():
        await store.restore(name, job.temporary)
    return True


def _as_first_built(job: BookJob, damaged_files: list[Path]) -> BookJob:
    """Take the manifest and galleryinfo.txt from a damaged file, since the source may be newer."""
    for path in damaged_files:
        with suppress(*UNREADABLE), zipfile.ZipFile(path) as book:
            source, content = digests_in(stored := book.comment.decode("ascii"))
            if stored == book_manifest(job.profile, source, content):
                info = book.read(GALLERYINFO) if GALLERYINFO in book.namelist() else None
                return replace(job, manifest=stored, galleryinfo=info)
    return job
