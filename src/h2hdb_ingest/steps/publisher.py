"""Where a pass's plan goes: to the catalog and Komga, or in a dry run, into a list."""

import math
from datetime import datetime
from typing import Protocol

from h2hdb_ingest.catalog.builds import Build
from h2hdb_ingest.catalog.lease import Turn
from h2hdb_ingest.index.findings import Findings
from h2hdb_ingest.index.plan import Counts, Plan
from h2hdb_ingest.policy.costs import revision_bytes
from h2hdb_ingest.policy.scope import build_scope
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.steps.cleanup import clean_up
from h2hdb_ingest.steps.context import Pass
from h2hdb_ingest.steps.downloads import withdraw_hidden_downloads
from h2hdb_ingest.steps.project import no_room_in_komga
from h2hdb_ingest.steps.publish import (
    finish_interrupted,
    level_komga,
    publish,
)
from h2hdb_ingest.steps.ration import next_revision_at, spend
from h2hdb_ingest.steps.rescan import tell_komga
from h2hdb_ingest.steps.results import Leftovers, Projection, Publication, Waiting
from h2hdb_ingest.steps.stage import existing_build, new_build


class Publisher(Protocol):
    async def finish_interrupted(self) -> Projection | None: ...

    async def publish(self, findings: Findings, plan: Plan, *, insist: bool) -> Publication | None:
        """None if the download folder has moved on from the plan.

        With `insist`, only a removal that is no longer true can stop it.
        """

    async def clean_up(self, findings: Findings, publication: Publication) -> Leftovers: ...


class CatalogPublisher:
    def __init__(self, run: Pass, turn: Turn) -> None:
        self._run = run
        self._turn = turn
        self._rate_limited = run.options.rate_limited

    async def finish_interrupted(self) -> Projection | None:
        return await finish_interrupted(self._run, self._turn)

    async def publish(self, findings: Findings, plan: Plan, *, insist: bool) -> Publication | None:
        run, turn = self._run, self._turn
        counts, digest = await plan.counts(), await plan.digest()
        if (build := await existing_build(run, turn, plan, digest)) is None:
            active = await Build.active(turn)
            if findings.postponed.galleries or not active or await self._rules_changed(active):
                self._rate_limited = False
            elif self._rate_limited and (until := await next_revision_at(run)):
                return await self._wait(active, counts, until)
            build = await new_build(run, turn, plan, digest)
        if (projection := await publish(run, findings, plan, build, insist=insist)) is None:
            return None
        named = {entry.gid for entry in run.overrides.galleries("hide")}  # Gone ones too.
        await withdraw_hidden_downloads(run.catalog, named | await plan.hidden_gids())
        await run.index.notes.remember("rules v1", run.rules)
        if self._rate_limited and not build.was_published:
            await spend(run, revision_bytes(await plan.snapshot.totals()))
        return Publication(counts, projection)

    async def clean_up(self, findings: Findings, publication: Publication) -> Leftovers:
        again_at = await tell_komga(self._run)
        backlog = await clean_up(self._run, self._turn, findings, publication)
        if publication.projection.copy_errors.disk_is_full and not findings.postponed.galleries:
            await self._turn.prune_spent_builds()  # The turn will not get as far as that.
            raise no_room_in_komga(self._run, publication.projection)
        return Leftovers(backlog, again_at is None, again_at or math.inf)

    async def _rules_changed(self, active: Build) -> bool:
        """A new setting or override is the user's doing, as an import is: it does not wait."""
        published_under = await self._run.index.notes.recall("rules v1")
        return active.scope != build_scope(self._run.config) or (
            published_under not in (None, self._run.rules)
        )

    async def _wait(self, active: Build, counts: Counts, until: datetime) -> Publication:
        waiting = Waiting(
            added=counts.added, changed=counts.changed, removed=counts.removed, until=until
        )
        log.info("Changes wait for resident.catalog_mb_per_day", **waiting.model_dump(mode="json"))
        as_published = Counts(*await self._run.index.published.size(), 0, 0, 0)
        return Publication(as_published, await level_komga(self._run, active), waiting)
