"""How many new galleries one round of a pass takes in. The rest wait for the next round."""

import math
from dataclasses import dataclass, field, replace

from h2hdb_ingest.catalog.published import current_revision, deletion_requests
from h2hdb_ingest.policy.names import gid_of
from h2hdb_ingest.scan.folder import Folder
from h2hdb_ingest.steps.context import Pass

# Seconds of work on a server, and well under a minute on a NAS.
FIRST_BYTES = 256 << 20
# Each round restages all that went before, so together they cost the core a third more.
_GROWTH = 4
# Makes the first round 64 galleries at most, however small they are.
_GALLERY_BYTES = 4 << 20
# Building this much takes several times as long as restaging one published gallery.
_RESTAGING_BYTES = 2 << 20


@dataclass
class Instalment:
    size: float = math.inf
    # Left out, these would have their deletion requests consumed.
    sought: set[int] = field(default_factory=set)
    # Only with nothing to remove and nobody to look for.
    may_end_walk: bool = False
    # Is one of the sought gids not published, and so perhaps in any unopened archive?
    seeks_strangers: bool = False
    _taken: int = 0

    @property
    def is_full(self) -> bool:
        return self._taken >= self.size

    @property
    def is_empty(self) -> bool:
        return not self._taken

    def grown(self) -> Instalment:
        return replace(self, size=self.size * _GROWTH)

    def admits(self, newcomer: Folder) -> bool:
        weight = newcomer.bytes + _GALLERY_BYTES
        if (self.is_full or weight > self.size) and gid_of(newcomer.locator) not in self.sought:
            return False
        self._taken += weight
        return True


async def size_instalment(run: Pass, number: int) -> Instalment:
    """Rounds count from 0. Unless instalments are asked for, one takes everything."""
    if not run.options.instalments:
        return Instalment()
    published, _ = await run.index.published.size()
    if not published and await current_revision(run.catalog):
        return Instalment()  # An older program's galleries, which would be queued if left out.
    sought = set(await deletion_requests(run.catalog))
    size = max(FIRST_BYTES * _GROWTH**number, published * _RESTAGING_BYTES)
    return Instalment(
        size, sought, not (published or sought), bool(await run.index.published.lacking(sought))
    )
