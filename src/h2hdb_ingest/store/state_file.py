"""The state file: what passes remember that neither the catalog nor the downloads could tell."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

import anyio
from anyio import to_thread
from pydantic import AwareDatetime, BaseModel, ValidationError

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.runtime.locks import lock_folder
from h2hdb_ingest.store.files import replace_file

EDIT_INSTEAD = "To correct a book for good, use `h2hdb-ingest override edit`."
_CHANGED_COPIES_KEPT = timedelta(days=7)


@dataclass(frozen=True, slots=True)
class Removed:
    gid: int
    locator: str
    removed_at: str


class StateFile(BaseModel):
    """Only a pass writes it, except to set `had_overrides`."""

    version: Literal[1] = 1
    # The galleries that left the catalog because their folders were gone, by gid.
    removed: dict[int, Removed] = {}
    # The download requests that those removals caused. A token is None until it has been seen.
    queued_downloads: dict[int, str | None] = {}
    # The folders in the download folder that are or were mount points.
    download_mounts: list[str] = []
    # Komga's folder, the mount point that it was on, and the filesystem that was mounted there.
    komga_mount: tuple[str, str, str] | None = None
    # The `paths.cbz_mode` that all of Komga's copies have.
    copy_mode: int | None = None
    # True while Komga's folder has changes that the catalog lacks.
    is_komga_ahead: bool = False
    # Once true, it stays so, and a missing overrides file is a lost one.
    had_overrides: bool = False
    # When a pass replaced or removed a Komga copy that someone had changed, by its path.
    changed_copies: dict[str, AwareDatetime] = {}

    @classmethod
    async def read(cls, path: Path) -> StateFile:
        try:
            return cls.model_validate_json(await anyio.Path(path).read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError as error:
            raise RefusedError(
                f"Cannot use {path}: {error.errors()[0]['msg']}",
                "Restore it from a backup, or delete it, which forgets the removed galleries.",
            ) from error

    async def write(self, path: Path) -> None:
        if self != await self.read(path):
            async with lock_folder(path.parent):
                self.had_overrides |= (await self.read(path)).had_overrides
                await self._replace(path)

    @classmethod
    async def note_overrides(cls, path: Path) -> None:
        """Set `had_overrides`. This needs no lease."""
        async with lock_folder(path.parent):
            if not (state := await cls.read(path)).had_overrides:
                state.had_overrides = True
                await state._replace(path)

    def merge(self, newer: StateFile) -> None:
        self.removed |= newer.removed
        self.queued_downloads |= newer.queued_downloads
        self.download_mounts = sorted({*self.download_mounts, *newer.download_mounts})
        self.komga_mount = newer.komga_mount or self.komga_mount

    def latest_removed(self) -> list[Removed]:
        by_gid = [self.removed[gid] for gid in sorted(self.removed)]
        return sorted(by_gid, key=lambda removed: removed.removed_at, reverse=True)

    def note_changed_copies(self, paths: set[str]) -> None:
        self.changed_copies = dict.fromkeys(sorted(paths), datetime.now(UTC)) | {
            path: at for path, at in self.recent_changed_copies().items() if path not in paths
        }

    def recent_changed_copies(self) -> dict[str, datetime]:
        """Return those that have not expired, the latest first."""
        since = datetime.now(UTC) - _CHANGED_COPIES_KEPT
        return {path: at for path, at in self.changed_copies.items() if at > since}

    async def _replace(self, path: Path) -> None:
        await to_thread.run_sync(replace_file, path, self.model_dump_json(indent=1).encode())
