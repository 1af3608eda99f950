"""Where in Komga's folder each book belongs."""

import os
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from dataclasses import dataclass

from anyio import to_thread

from h2hdb_ingest.config import Config
from h2hdb_ingest.model import LayoutInput, Placement
from h2hdb_ingest.policy.edits import Edits
from h2hdb_ingest.policy.layout import templated_folders
from h2hdb_ingest.policy.names import MAX_NAME, group_folder
from h2hdb_ingest.runtime.durable import nearest_folder
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.copies import Spellings


@dataclass(frozen=True)
class Layout:
    longest_name: int
    _config: Config
    _edits: Edits
    _spellings: Spellings | None

    @classmethod
    async def of(cls, store: Store, config: Config, edits: Edits) -> Layout:
        longest = await to_thread.run_sync(
            lambda: os.pathconf(nearest_folder(store.library), "PC_NAME_MAX")
        )
        spellings = await store.spellings() if config.paths.cbz_folders else None
        return cls(min(MAX_NAME, longest), config, edits, spellings)

    async def paths(self, books: Sequence[LayoutInput]) -> list[str]:
        template, grouping = self._config.paths.cbz_folders, self._config.paths.cbz_grouping
        if not (template and self._spellings):
            return [group_folder(grouping, book.uploaded) + book.name for book in books]
        profile = self._config.profile
        folders = [
            templated_folders(template, book, profile, self.longest_name, self._edits)
            for book in books
        ]
        normalized = await self._spellings.normalize(folders)
        return ["/".join([*f, book.name]) for f, book in zip(normalized, books, strict=True)]

    async def place(
        self, batches: AsyncIterable[dict[str, LayoutInput]]
    ) -> AsyncIterator[dict[Placement, LayoutInput]]:
        """Yield each batch of books keyed by placement instead of by artifact name."""
        async for batch in batches:
            paths = await self.paths(list(batch.values()))
            yield dict(zip(map(Placement, paths, batch, strict=True), batch.values(), strict=True))
