"""Rehashing the published books and their Komga copies, and repairing damaged ones."""

import os
import zipfile
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from anyio import to_thread
from pydantic import BaseModel

from h2hdb_ingest.cbz.job import BookJob, BuiltBook
from h2hdb_ingest.cbz.pool import build_one
from h2hdb_ingest.config import Config
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.komga.projection import copy_again
from h2hdb_ingest.model import GALLERYINFO, Placement
from h2hdb_ingest.policy.manifests import book_manifest, digests_in
from h2hdb_ingest.policy.names import artifact_sha256, as_text
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.tasks import map_in_threads
from h2hdb_ingest.steps.build_books import job_for
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.files import holds_artifact
from h2hdb_ingest.store.state import require_state
from h2hdb_ingest.workers.memory import PageBudget


class Damage(BaseModel):
    """One damaged file. `repaired` is None if no repair was asked for."""

    path: str
    fault: Literal["damaged", "missing"]
    repaired: bool | None = None


class Verification(BaseModel):
    checked: int = 0
    damaged: int = 0
    repaired: int = 0
    findings: list[Damage] = []


async def verify(
    config: Config, progress: Progress, *, repair: bool, on_damage: Callable[[Damage], None]
) -> Verification:
    """Check every file. This can take hours, so each finding also goes to `on_damage` at once."""
    root, library = config.paths.artifact_store_path, config.paths.cbz_path
    result = Verification()
    if root and library:
        require_state(root)
        async with (Store.open if repair else Store.open_read_only)(root, library) as store:
            verifier = _Verifier(config, store, progress, repair, on_damage, result)
            await verifier.check_books()
            await verifier.check_copies()
    return result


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
        async for copies in store.copies.pages():
            for copy in await self._failing(store.library, copies):
                async with store.lock() if self.repair else nullcontext():
                    if await store.copies.is_still_wanted(copy):
                        damage = _damage(store.library / copy.path)
                        if self.repair:
                            damage.repaired = await copy_again(store, copy)
                        self._report(damage)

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
    if not config.index_path.exists():
        return False
    async with Index.open_read_only(config) as index:
        spec = await index.books.spec_of(name)
    if spec is None:
        return False
    damaged_files = [store.library / path for path in await store.copies.paths_of(name)]
    with PageBudget.open(config.paths.page_memory_mb, workers=1) as budget:
        job = job_for(spec, config, store, budget)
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
        # What zipfile raises on a damaged archive.
        with (
            suppress(OSError, EOFError, LookupError, ValueError, RuntimeError, zipfile.BadZipFile),
            zipfile.ZipFile(path) as book,
        ):
            source, content = digests_in(stored := book.comment.decode("ascii"))
            if stored == book_manifest(job.profile, source, content):
                info = book.read(GALLERYINFO) if GALLERYINFO in book.namelist() else None
                return replace(job, manifest=stored, galleryinfo=info)
    return job
