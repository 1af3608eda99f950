"""Who encoded the pages of the latest pass that called on the cluster."""

from collections import Counter
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from h2hdb_ingest.config import Config
from h2hdb_ingest.runtime.status_files import StatusFile


class ClusterUsage(StatusFile):
    version: Literal[1] = 1
    begun: datetime = Field(default_factory=lambda: datetime.now(UTC))
    # Pages, by the workers' names.
    workers: Counter[str] = Field(default_factory=Counter)
    # Pages that this machine encoded, copied or reused.
    here: int = 0
    # Why, by the workers' names.
    unused: dict[str, str] = Field(default_factory=dict)
    # Why the cluster could not be used when it was last tried.
    trouble: str | None = None
    # What the log has been told in this pass.
    had_trouble: bool = Field(default=False, exclude=True)
    unfit_addresses: set[str] = Field(default_factory=set, exclude=True)

    @property
    def pages(self) -> int:
        return self.here + self.workers.total()

    @classmethod
    async def last(cls, config: Config) -> ClusterUsage | None:
        return await cls.read(config.beside_index("cluster.json"))

    async def keep(self, config: Config) -> None:
        await self.write(config.beside_index("cluster.json"))
