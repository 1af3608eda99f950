"""The workers that can be used now. They may join and leave, and so may the scheduler."""

from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup

from h2hdb_ingest.cbz.shares import ClusterUsage
from h2hdb_ingest.cluster.helper import Helper, UnfitWorkerError
from h2hdb_ingest.cluster.link import ClusterError, Link, Sighting
from h2hdb_ingest.cluster.proof import Proof
from h2hdb_ingest.config import Cluster
from h2hdb_ingest.errors import causes
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.runtime.tasks import Bell

_LOOK_SECONDS, _RETRY_SECONDS = 0.5, 5
# Dask's heartbeats are up to 5 s apart, and its own patience is five minutes.
_SILENT_SECONDS = 15
# No book is begun until then, so that the cluster can have the largest.
_FIRST_ANSWER_SECONDS = 15


@dataclass
class _Post:
    """A worker that the scheduler lists."""

    helper: Helper
    last_seen: float = 0
    heard_at: float = 0
    # When to try it, if it is not in use.
    vet_at: float = 0
    is_being_vetted: bool = False


class Roster:
    def __init__(self, settings: Cluster, shares: ClusterUsage, bell: Bell) -> None:
        # Has the first attempt to find workers come to an end?
        self._is_known = False
        self._settings, self._shares, self._bell = settings, shares, bell
        self._posts: dict[str, _Post] = {}

    @property
    def ready(self) -> list[Helper]:
        return [post.helper for post in self._posts.values() if post.helper.is_ready]

    async def keep(self, proof: Proof) -> None:
        """Runs until it is cancelled."""
        while True:
            try:
                async with Link.open(self._settings) as link, anyio.create_task_group() as tasks:
                    while True:
                        await self._look(link, proof, tasks)
                        await anyio.sleep(_LOOK_SECONDS)
            except* ClusterError as errors:
                for post in self._posts.values():
                    post.helper.dismiss()
                self._posts.clear()
                self.report(str(causes(errors)[0]))
            await anyio.sleep(_RETRY_SECONDS)

    async def first_answer(self) -> None:
        """Waits to learn whether any worker can be used, but not for long."""
        with anyio.move_on_after(_FIRST_ANSWER_SECONDS):
            await self._bell.until(lambda: self._is_known)
        if not self._is_known:
            self.report("its workers do not answer")

    def set_aside(self, helper: Helper, error: ClusterError) -> None:
        helper.dismiss()
        shares, is_unfit = self._shares, isinstance(error, UnfitWorkerError)
        if is_unfit and helper.address not in shares.unfit_addresses:
            shares.unfit_addresses.add(helper.address)
            log.warning("A worker is not used", worker=helper.name, cause=str(error))
        # One that fails after good work has mostly just left, which is no news.
        if is_unfit or helper.name not in shares.workers:
            shares.unused.setdefault(helper.name, str(error))
        if post := self._posts.get(helper.address):
            post.vet_at = anyio.current_time() + _RETRY_SECONDS
        self._take_stock(f"its last worker failed: {error}")

    def report(self, trouble: str | None) -> None:
        shares = self._shares
        if trouble and not shares.had_trouble:
            shares.had_trouble = True
            log.warning(
                "Cannot use the cluster",
                address=self._settings.address,
                cause=trouble,
                effect="pages are encoded here until it can be used",
            )
        elif not trouble and (shares.trouble or not (self._is_known or shares.pages)):
            log.info("Using the cluster", address=self._settings.address)
        shares.trouble, self._is_known = trouble, True
        self._bell.ring()

    async def _look(self, link: Link, proof: Proof, tasks: TaskGroup) -> None:
        sightings = await link.workers()
        for address in self._posts.keys() - sightings.keys():
            self._posts.pop(address).helper.dismiss()
        for address, sighting in sightings.items():
            post = self._posts.setdefault(
                address, _Post(Helper(link, address, sighting.name, sighting.threads))
            )
            is_unfit = address in self._shares.unfit_addresses
            if self._is_silent(post, sighting) or not sighting.is_running or is_unfit:
                post.helper.dismiss()
            elif (
                not (post.helper.is_ready or post.is_being_vetted)
                and anyio.current_time() >= post.vet_at
            ):
                post.is_being_vetted = True
                tasks.start_soon(self._vet, post, proof)
        self._take_stock()

    def _is_silent(self, post: _Post, sighting: Sighting) -> bool:
        if sighting.last_seen != post.last_seen:
            post.last_seen, post.heard_at = sighting.last_seen, anyio.current_time()
        return anyio.current_time() - post.heard_at > _SILENT_SECONDS

    async def _vet(self, post: _Post, proof: Proof) -> None:
        try:
            await post.helper.vet(proof)
        except ClusterError as error:
            self.set_aside(post.helper, error)
        else:
            post.helper.is_ready = True
            self._shares.workers[post.helper.name] += 0
            self._shares.unused.pop(post.helper.name, None)
        post.is_being_vetted = False
        self._take_stock()

    def _take_stock(self, cause: str = "none of its workers is usable") -> None:
        if self.ready:
            self.report(None)
        elif not any(post.is_being_vetted for post in self._posts.values()):
            self.report(cause if self._posts else "it has no workers")
        self._bell.ring()
