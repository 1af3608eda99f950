"""`verify`: rehash the published books and their Komga copies, and with `--repair`, mend them."""

import os
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from anyio import to_thread

from h2hdb_ingest.cbz.job import BuiltBook
from h2hdb_ingest.cbz.pool import build_one
from h2hdb_ingest.cli.looking import existing_index, quiet_catalog
from h2hdb_ingest.cli.screen import bar, counted, say
from h2hdb_ingest.config import Config
from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.index.books import need_behind
from h2hdb_ingest.komga.journal import record_copies
from h2hdb_ingest.komga.projection import place_copy
from h2hdb_ingest.policy.names import artifact_sha256
from h2hdb_ingest.runtime import durable
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.tasks import map_in_threads
from h2hdb_ingest.steps.prepare import job_for
from h2hdb_ingest.store.artifacts import Store, holds_artifact
from h2hdb_ingest.store.state import has_state

_COPIES = "SELECT path_name, artifact_name FROM current_projection WHERE path_name > ? ORDER BY 1"


async def main(arguments: Namespace) -> int:
    config = quiet_catalog(arguments).config
    root, library = config.paths.artifact_store_path, config.paths.cbz_path
    if root is None or library is None:
        say("There are no books to verify: paths.artifact_store_path is not set.")
        return 0
    if not has_state(root):
        raise RefusedError(
            f"{root} holds no store", "Check that it is mounted, or run a pass first."
        )
    progress = Progress()
    async with (
        (Store.open if arguments.repair else Store.peek)(root, library) as store,
        bar(progress),
    ):
        audit = _Audit(config, store, progress, arguments.repair)
        await audit.check_books()
        await audit.check_copies()
    repaired = f", {audit.repaired:,} repaired" if arguments.repair else ""
    say(f"Checked {counted(audit.checked, 'file')}: {audit.damaged:,} damaged{repaired}.")
    if audit.damaged and not arguments.repair:
        say("--repair restores what has an intact copy or source; the rest needs a backup.")
    return int(audit.damaged > audit.repaired)


@dataclass
class _Audit:
    config: Config
    store: Store
    progress: Progress
    repair: bool
    checked: int = 0
    damaged: int = 0
    repaired: int = 0

    async def check_books(self) -> None:
        store = self.store
        total = await store.state.value("SELECT count(*) FROM artifacts WHERE published")
        self.progress.begin("verifying the store", total, "books")
        async for rows in store.published():
            for name, _ in await self._failing(store.root, [(name, name) for name, _ in rows]):
                self._note(store.root / name, await self._restore(name) if self.repair else None)

    async def check_copies(self) -> None:
        store = self.store
        total = await store.state.value("SELECT count(*) FROM current_projection")
        self.progress.begin("verifying Komga", total, "books")
        async for rows in store.state.pages(_COPIES):
            for path, name in await self._failing(
                store.library, [(row[0], row[1]) for row in rows]
            ):
                async with store.lock() if self.repair else nullcontext():
                    if await self._is_still_wanted(path, name):
                        mended = await self._copy_again(path, name) if self.repair else None
                        self._note(store.library / path, mended)

    async def _failing(self, root: Path, files: list[tuple[str, str]]) -> list[tuple[str, str]]:
        def is_sound(file: tuple[str, str]) -> bool:
            self.progress.advance()
            return holds_artifact(root / file[0], file[1])

        sound = await map_in_threads(is_sound, files, workers=self.config.paths.hash_workers)
        self.checked += len(files)
        return [file for file, ok in zip(files, sound, strict=True) if not ok]

    async def _is_still_wanted(self, path: str, name: str) -> bool:
        """False if the service is replacing or removing this copy, or has done so meanwhile."""
        return bool(
            await self.store.state.value(
                """SELECT 1 FROM current_projection, projection_revision
                WHERE path_name = ?1 AND artifact_name = ?2 AND (pending_revision IS NULL
                    OR (?1, ?2) IN (SELECT path_name, artifact_name FROM pending_projection))""",
                path,
                name,
            )
        )

    async def _restore(self, name: str) -> bool:
        async with self.store.lock():
            if await self.store.restore_from_library(name):
                return True
        if not self.config.index_path.exists():
            return False
        async with existing_index(self.config) as index:
            need = await need_behind(index, name)
        if need is None:
            return False
        job = job_for(need, self.config.paths, self.config.index_path, self.store.root)
        book = await build_one(job, self.progress)
        if not isinstance(book, BuiltBook) or book.sha256 != artifact_sha256(name):
            job.draft.unlink(missing_ok=True)
            return False
        async with self.store.lock():
            await self.store.restore(name, job.draft)
        return True

    async def _copy_again(self, path: str, name: str) -> bool:
        store = self.store
        if copy := await to_thread.run_sync(lambda: place_copy(store, path, name, ours=True)):
            await to_thread.run_sync(durable.sync_folders, [(store.library / path).parent])
            await record_copies(store, [copy])
        return copy is not None

    def _note(self, path: Path, repaired: bool | None) -> None:
        self.damaged += 1
        self.repaired += bool(repaired)
        if repaired is None:
            say(f"{'Damaged' if os.path.lexists(path) else 'Missing'}: {path}")
        elif repaired:
            say(f"Repaired: {path}")
        else:
            say(
                f"Cannot restore: {path}",
                "  No intact copy is left, and no rebuild gives the same bytes. Use a backup.",
            )
