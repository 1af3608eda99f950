"""How many new galleries one instalment takes. The rest wait for the next."""

import math
from dataclasses import dataclass, field, replace

from h2hdb_ingest.catalog.published import current_revision
from h2hdb_ingest.catalog.requests import deletion_requests
from h2hdb_ingest.policy.names import gid_of
from h2hdb_ingest.scan.folder import Folder
from h2hdb_ingest.steps.context import Pass

# Seconds of work on a server, and well under a minute on a NAS.
FIRST_BYTES = 256 << 20
# Each instalment restages all earlier ones, so together they cost the core a third more.
_GROWTH = 4
# Limits the first instalment to 64 galleries, however small they are.
_GALLERY_BYTES = 4 << 20
# Building this much takes several times as long as restaging one published gallery.
_RESTAGING_BYTES = 2 << 20


@dataclass
class Quota:
    """The bytes of new galleries that one scan may take. By default there is no limit."""

    size: float = math.inf
    # These are always taken, since leaving one out would lose its deletion request or book.
    required_gids: set[int] = field(default_factory=set)
    # True if nothing is published or required, so that the rest of the walk cannot matter.
    may_end_walk: bool = False
    # True if a required gid is not published, and so could be in any unopened archive.
    requires_new_gid: bool = False
    _taken: int = 0

    @property
    def is_full(self) -> bool:
        return self._taken >= self.size

    @property
    def is_unused(self) -> bool:
        return not self._taken

    def grown(self) -> Quota:
        return replace(self, size=self.size * _GROWTH)

    def take(self, folder: Folder) -> bool:
        """Count a new gallery against the quota. Return False if it has to wait."""
        weight = folder.bytes + _GALLERY_BYTES
        is_over = self.is_full or weight > self.size
        if is_over and gid_of(folder.locator) not in self.required_gids:
            return False
        self._taken += weight
        return True


async def quota_for(run: Pass, instalment: int) -> Quota:
    """Return the quota of an instalment, which counts from 0."""
    if not run.options.instalments:
        return Quota()
    published, _ = await run.index.published.size()
    if not published and await current_revision(run.catalog):
        return Quota()  # An older program's galleries would be queued for download if left out.
    required = {*await deletion_requests(run.catalog), *await run.unindexed_gids()}
    return Quota(
        size=max(FIRST_BYTES * _GROWTH**instalment, published * _RESTAGING_BYTES),
        required_gids=required,
        may_end_walk=not (published or required),
        requires_new_gid=bool(await run.index.published.missing_gids(required)),
    )
