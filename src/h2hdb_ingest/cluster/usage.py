"""The status file that says which workers encoded the pages of the latest offloaded pass."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from h2hdb_ingest.runtime.status_files import LibraryStatusFile
from h2hdb_ingest.runtime.words import counted


class ClusterUsage(LibraryStatusFile):
    suffix, mode = "cluster.json", 0o666

    version: Literal[1] = 1
    begun: datetime = Field(default_factory=lambda: datetime.now(UTC))
    # Pages encoded, by worker name.
    workers: Counter[str] = Field(default_factory=Counter)
    # Pages that this machine encoded, copied or reused.
    here: int = 0
    # The reason that each unused worker is not used, by worker name.
    unused: dict[str, str] = Field(default_factory=dict)
    # Why the cluster could not be used when it was last tried.
    trouble: str | None = None
    # These two make sure that each warning is logged once in a pass.
    has_warned: bool = Field(default=False, exclude=True)
    rejected_addresses: set[str] = Field(default_factory=set, exclude=True)

    @property
    def pages(self) -> int:
        return self.here + self.workers.total()

    def sentences(self) -> Iterator[str]:
        """Say who encoded how many pages, for the terminal and the web page."""
        if self.trouble:
            yield f"Not usable when it was last tried: {self.trouble}"
        for name, pages in [*sorted(self.workers.items()), ("This machine", self.here)]:
            yield f"{name}: {counted(pages, 'page')}, {pages / (self.pages or 1):.0%}"
        yield from (f"{name} is not used: {why}" for name, why in sorted(self.unused.items()))
