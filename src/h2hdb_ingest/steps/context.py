"""What the steps of one pass share, and the summary that they fill in."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from pydantic import BaseModel, Field

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.config import Config, Paths
from h2hdb_ingest.komga.projection import Shortfall
from h2hdb_ingest.policy.digests import digest_of
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.sqlite import Database
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.store.artifacts import Store


class Summary(BaseModel):
    revision: int = 0
    galleries: int = 0
    publications: int = 0
    added: int = 0
    changed: int = 0
    removed: int = 0
    held_back: int = 0
    # Folders with a gid and files but no galleryinfo.txt, which is how a running download looks.
    incomplete: int = 0
    incomplete_examples: list[str] = []
    files_hashed: int = 0
    books_built: int = 0
    komga_changes: int = 0
    seconds: float = 0
    finished: datetime | None = None

    # For the resident loop alone.
    more_to_do: bool = Field(default=False, exclude=True)
    worth_retrying: bool = Field(default=False, exclude=True)
    building_seconds: float = Field(default=0, exclude=True)
    folders_to_watch: list[str] = Field(default=[], exclude=True)


@dataclass
class Pass:
    catalog: Catalog
    index: Database
    store: Store | None
    progress: Progress
    allow_removals: bool = False
    settle_seconds: float = 0
    summary: Summary = field(default_factory=Summary)
    shortfall: Shortfall = field(default_factory=Shortfall)

    @property
    def config(self) -> Config:
        return self.catalog.config

    @property
    def paths(self) -> Paths:
        return self.config.paths

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.paths.download_path, self.paths.ignore)

    @cached_property
    def protection(self) -> str:
        """Holds this index's finished books until a build does, across restarts too."""
        return f"prepared:{digest_of(self.config.index_path)[:16]}"
