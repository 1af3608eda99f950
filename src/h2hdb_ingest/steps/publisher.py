"""Where a pass's plan goes: to the catalog and Komga, or in a dry run, into a list."""

from dataclasses import dataclass
from typing import Protocol

from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.index.findings import Findings
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.steps.cleanup import clean_up
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.publish import finish_interrupted, publish, require_room, tell_komga
from h2hdb_ingest.steps.results import Leftovers, Projection, Publication
from h2hdb_ingest.steps.stage import stage_plan


class Publisher(Protocol):
    async def finish_interrupted(self) -> Projection | None: ...

    async def publish(self, findings: Findings, plan: Plan, *, insist: bool) -> Publication | None:
        """None if the download folder has moved on from the plan.

        With `insist`, only a removal that is no longer true can stop it.
        """

    async def clean_up(self, findings: Findings, publication: Publication) -> Leftovers: ...


@dataclass(frozen=True)
class CatalogPublisher:
    run: Pass
    turn: Turn

    async def finish_interrupted(self) -> Projection | None:
        return await finish_interrupted(self.run, self.turn)

    async def publish(self, findings: Findings, plan: Plan, *, insist: bool) -> Publication | None:
        counts = await plan.counts()
        build = await stage_plan(self.run, self.turn, plan)
        projection = await publish(self.run, findings, plan, build, insist=insist)
        return Publication(counts, projection) if projection else None

    async def clean_up(self, findings: Findings, publication: Publication) -> Leftovers:
        told = await tell_komga(self.run)
        backlog = await clean_up(self.run, self.turn, findings)
        require_room(self.run, publication.projection)
        return Leftovers(backlog, komga_is_owed_a_scan=not told)
