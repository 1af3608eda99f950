"""A costly answer that all visitors share, so that their number does not add to the work."""

import math
from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import TaskGroup

# It is found again after so many times as long as that took, within these limits.
_REST = 20
_YOUNGEST_SECONDS, _OLDEST_SECONDS = 1, 60


class Latest[T]:
    """Found on demand alone, so that an unvisited page lets the disks sleep."""

    def __init__(
        self, find: Callable[[], Awaitable[T]], stamp: Callable[[], object], tasks: TaskGroup
    ) -> None:
        """When `stamp` changes, the answer is out of date whatever its age."""
        self._find, self._stamp, self._tasks = find, stamp, tasks
        self._outcome: T | Exception | None = None
        self._seen: object = None
        self._good_until = -math.inf
        self._finding: anyio.Event | None = None

    async def get(self, patience: float) -> T:
        """If a fresh one takes longer than `patience` seconds, the one before will do."""
        if self._finding is None and (
            anyio.current_time() > self._good_until or self._stamp() != self._seen
        ):
            self._finding = anyio.Event()
            self._tasks.start_soon(self._refresh, self._finding)
        if self._finding:
            with anyio.move_on_after(math.inf if self._outcome is None else patience):
                await self._finding.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome

    async def _refresh(self, done: anyio.Event) -> None:
        started, self._seen = anyio.current_time(), self._stamp()
        try:
            self._outcome = await self._find()
        except Exception as error:  # A bug fails the requests that ask, and not the server.
            self._outcome = error
        rest = _REST * (anyio.current_time() - started)
        self._good_until = anyio.current_time() + min(max(rest, _YOUNGEST_SECONDS), _OLDEST_SECONDS)
        self._finding = None
        done.set()
