"""The damaged files that the scheduled verify could not repair."""

from pathlib import Path
from typing import Literal

from anyio import to_thread
from pydantic import BaseModel, Field

from h2hdb_ingest.model import Placement, Signature
from h2hdb_ingest.runtime.status_files import LibraryStatusFile
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.files import holds_artifact, signature_at


class BookFile(BaseModel):
    """A book in the store, or its copy at `komga_path`."""

    artifact: str
    komga_path: str | None = None
    # As it was when the file was last hashed.
    signature: Signature | None = None

    def path(self, store: Store) -> Path:
        return store.library / self.komga_path if self.komga_path else store.file_of(self.artifact)

    async def is_tracked(self, store: Store) -> bool:
        if self.komga_path:
            return await store.copies.is_still_wanted(Placement(self.komga_path, self.artifact))
        return await store.is_published(self.artifact)

    async def is_damaged(self, store: Store) -> bool:
        """Hash the file. One that has been pruned or replaced is not damaged."""

        def is_intact() -> bool:
            self.signature = signature_at(self.path(store))
            return holds_artifact(self.path(store), self.artifact)

        # A large book must not keep a pass waiting.
        if await to_thread.run_sync(is_intact, abandon_on_cancel=True):
            return False
        return await self.is_tracked(store)


class KnownDamage(LibraryStatusFile):
    suffix, flush = "damage.json", True

    version: Literal[1] = 1
    files: list[BookFile] = Field(default_factory=list)

    async def refresh(self, store: Store) -> None:
        """Drop the files that have been dealt with. Only those that have changed are hashed."""
        remaining = []
        for file in self.files:
            is_unchanged = file.signature == signature_at(file.path(store))
            if await (file.is_tracked(store) if is_unchanged else file.is_damaged(store)):
                remaining.append(file)
        self.files = remaining
