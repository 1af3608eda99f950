"""The parts that one pass works with. None of them carries a result from step to step."""

from dataclasses import dataclass
from functools import cached_property

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.config import Config, Paths
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.policy.digests import digest_of
from h2hdb_ingest.policy.overrides import Overrides
from h2hdb_ingest.policy.scope import planning_rules
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.scan.walk import Tree
from h2hdb_ingest.store.artifacts import Store


@dataclass(frozen=True)
class Options:
    """What the caller of one pass decides."""

    allow_removals: bool = False
    accept_catalog: bool = False
    rebuild_store: bool = False
    instalments: bool = False
    settle: float = 0
    # Only the revisions that the service's own watching causes are.
    rate_limited: bool = False


@dataclass(frozen=True)
class Pass:
    catalog: Catalog
    index: Index
    store: Store | None
    progress: Progress
    options: Options
    overrides: Overrides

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
    def tree(self) -> Tree:
        return Tree(self.paths.download_path, self.paths.ignore, self.paths.other_formats)

    @cached_property
    def protection(self) -> str:
        """Holds this index's finished books until a build does, across restarts too."""
        return f"prepared:{digest_of(self.config.index_path)[:16]}"
