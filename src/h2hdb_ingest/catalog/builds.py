"""The life cycle of a build: begin or resume, stage, seal, publish, acknowledge and prune."""

from typing import NamedTuple

import h2hdb

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import PRUNE_ROWS, Turn
from h2hdb_ingest.catalog.requests import withdraw_local_downloads
from h2hdb_ingest.catalog.staging import discover, stage_decisions, stage_selections, stage_sources
from h2hdb_ingest.errors import CatalogError, StaleDeletionsError
from h2hdb_ingest.model import Snapshot

_Phase = h2hdb.CatalogBuildPhase
_OPERATION_ROWS = 1000


class Receipt(NamedTuple):
    revision: int
    acknowledged: bool


class Build:
    def __init__(self, turn: Turn, build: h2hdb.CatalogBuild) -> None:
        self.id = build.build_id
        self.scope = build.scope_key
        self.snapshot_digest = build.discovery_tree_sha256
        self.was_published = build.phase is _Phase.published
        self._turn = turn
        self._core = turn.core
        self._build = build

    @classmethod
    async def begin(cls, turn: Turn, scope: str) -> Build:
        return cls(turn, await turn.write(turn.core.begin_catalog_build, scope_key=scope))

    @classmethod
    async def unfinished(cls, turn: Turn) -> Build | None:
        build = await turn.catalog.call(turn.core.get_working_catalog_build)
        return cls(turn, build) if build else None

    @classmethod
    async def active(cls, turn: Turn) -> Build | None:
        build = await turn.catalog.call(turn.core.get_active_catalog_build)
        return cls(turn, build) if build else None

    @classmethod
    async def obsolete(cls, turn: Turn) -> list[Build]:
        builds = await turn.catalog.call(
            turn.core.list_catalog_build_cleanup_candidates, limit=1000
        )
        return [cls(turn, build) for build in builds]

    async def resume(self) -> None:
        await self._turn.write(self._core.resume_catalog_build, scope_key=self.scope)

    async def abandon(self) -> None:
        await self.resume()  # The core abandons only a build that is bound to this turn.
        await self._turn.write(self._core.abandon_catalog_build, self._build)

    async def stage(self, snapshot: Snapshot, digest: str) -> None:
        """Run the staging phases that remain, and seal the build."""
        turn, build, self.snapshot_digest = self._turn, self._build, digest
        if build.phase is _Phase.discovering:
            build = await discover(turn, build, snapshot, digest)
        if build.phase is _Phase.staging:
            build = await stage_sources(turn, build, snapshot)
        if build.phase is _Phase.analyzing:
            build = await stage_decisions(turn, build, snapshot)
        if build.phase is _Phase.artifacts:
            await stage_selections(turn, build, snapshot)
            await turn.write(self._core.seal_catalog_build, build)

    async def prepare_operations(self) -> int:
        """Prepare the effects of publishing, and return how many downloads it will queue."""
        prepare = self._core.prepare_catalog_build_operations
        while True:
            state = await self._turn.write(prepare, self._build, max_rows=_OPERATION_ROWS)
            if state.complete:
                return state.removed_gid_request_count

    async def publish(self) -> None:
        try:
            await self._turn.write(self._core.publish_catalog_build_with_projection, self._build)
        except StaleDeletionsError:
            raise
        except CatalogError:
            # The commit may have succeeded, and only its reply been lost.
            if await receipt_of(self._turn.catalog, self.id) is None:
                raise
        self._turn.has_published = True
        await withdraw_local_downloads(self._turn.catalog)

    async def acknowledge(self, revision: int) -> None:
        self._turn.has_published = True
        await self._turn.write(
            self._core.acknowledge_catalog_projection_finalized,
            self._build,
            catalog_revision=revision,
        )

    async def retire(self) -> None:
        """Delete the build's projection rows and queue the rest for pruning. Its revision stays."""
        turn, prune = self._turn, self._core.prune_catalog_build_projection
        while not (await turn.write(prune, self._build, max_rows=PRUNE_ROWS)).complete:
            pass
        turn.builds_to_prune.append(self.id)


async def receipt_of(catalog: Catalog, build_id: str) -> Receipt | None:
    receipt = await catalog.call(catalog.core.get_catalog_projection_publication_receipt, build_id)
    if receipt is None:
        return None
    return Receipt(receipt.catalog_revision.revision, receipt.finalized_at is not None)
