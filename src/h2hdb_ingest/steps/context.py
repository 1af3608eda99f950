"""What all steps of a pass share: its options, its open resources and its summary."""

import math
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from pydantic import BaseModel, Field

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.cluster.usage import ClusterUsage
from h2hdb_ingest.config import Config, Paths
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.policy.digests import digest_of
from h2hdb_ingest.policy.edits import Edits
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.policy.scope import planning_rules
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.store.artifacts import Store
from h2hdb_ingest.store.overrides import read_overrides
from h2hdb_ingest.store.state_file import StateFile


class PlanAgainError(Exception):
    """The plan cannot be published, but the scan still holds."""


class PlanOutdatedError(Exception):
    """The download folder or the deletion requests have changed since the scan."""


@dataclass(frozen=True)
class Options:
    allow_removals: bool = False
    accept_catalog: bool = False
    rebuild_store: bool = False
    instalments: bool = False
    # How long a folder must have been unchanged before it is read, in seconds.
    settle: float = 0
    # True only for passes that the service starts by itself.
    rate_limited: bool = False
    # The folders that a partial pass scans. None means the whole download folder.
    folders: frozenset[str] | None = None


class Waiting(BaseModel):
    """Changes that are ready, but that the catalog has yet to get."""

    added: int
    changed: int
    removed: int
    until: datetime
    in_komga: bool = False


class Summary(BaseModel):
    """What a pass did. Work adds up over its instalments, and the counts are the last ones."""

    revision: int = 0
    galleries: int = 0
    publications: int = 0
    added: int = 0
    changed: int = 0
    removed: int = 0
    held_back: int = 0
    # The most common cause and remedy among the held-back galleries.
    held_back_reason: str | None = None
    settling: int = 0
    not_imported: int = 0
    # Among those not imported, the folders with a gid but no galleryinfo.txt.
    incomplete: int = 0
    incomplete_examples: list[str] = []
    files_hashed: int = 0
    books_built: int = 0
    komga_changes: int = 0
    copy_errors: int = 0
    # Why Komga did not take the request to scan.
    komga_error: str | None = None
    seconds: float = 0
    finished: datetime | None = None
    waiting: Waiting | None = None

    # The rest tells the service when to make its next pass, and what to watch until then.
    next_work_at: float = Field(default=math.inf, exclude=True)
    rescan_at: float = Field(default=math.inf, exclude=True)
    should_retry: bool = Field(default=False, exclude=True)
    building_seconds: float = Field(default=0, exclude=True)
    settling_folders: list[str] = Field(default=[], exclude=True)
    folders_to_watch: list[str] = Field(default=[], exclude=True)

    def schedule(self, at: float) -> None:
        self.next_work_at = min(self.next_work_at, at)


@dataclass(frozen=True)
class Pass:
    catalog: Catalog
    index: Index
    store: Store | None
    progress: Progress
    options: Options
    overrides: Overrides
    state: StateFile
    cluster_usage: ClusterUsage = field(default_factory=ClusterUsage)
    # The steps only write to this, and never decide by it.
    summary: Summary = field(default_factory=Summary)

    @classmethod
    async def begin(
        cls,
        catalog: Catalog,
        index: Index,
        store: Store | None,
        progress: Progress,
        options: Options,
    ) -> Pass:
        state = await index.read_state_file(catalog.config)
        overrides = await read_overrides(
            catalog.config.overrides_path, required=state.had_overrides
        )
        state.had_overrides |= overrides != Overrides.none()
        return cls(catalog, index, store, progress, options, overrides, state)

    @property
    def config(self) -> Config:
        return self.catalog.config

    @property
    def paths(self) -> Paths:
        return self.config.paths

    @cached_property
    def rules(self) -> str:
        return planning_rules(self.config, self.overrides)

    @cached_property
    def edits(self) -> Edits:
        return Edits(self.overrides.edits())

    @cached_property
    def tree(self) -> Tree:
        return Tree.of(self.paths)

    @cached_property
    def protection(self) -> str:
        """The name that protects this index's finished books until a build does."""
        return f"prepared:{digest_of(self.config.index_path)[:16]}"

    def lock_store(self) -> AbstractAsyncContextManager[None]:
        return self.store.lock() if self.store else nullcontext()

    async def unindexed_gids(self) -> list[int]:
        """Return the gids that Komga has and the index lacks, as after losing it while ahead."""
        if not (self.store and self.state.is_komga_ahead):
            return []
        return await self.index.accepted.missing_gids(await self.store.copies.gids())

    async def save_state(self) -> None:
        await self.state.write(self.config.state_path)
        await self.index.set("migrated state", None)
