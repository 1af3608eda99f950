"""Noticing new and changed galleries between periodic scans.

Watching is not recursive, since a large library has more folders than inotify has watches.
An event only marks a folder; it is then looked at each second until it has been still.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import anyio
import watchfiles
from anyio import to_thread
from anyio.abc import TaskGroup

from h2hdb_ingest.errors import causes
from h2hdb_ingest.policy.formats import is_readable_archive
from h2hdb_ingest.policy.names import as_text, gid_of
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.scan.folder import Folder
from h2hdb_ingest.scan.walk import Tree

_LOOK_SECONDS = 1
# More activity than this is a bulk move, which a whole pass handles better.
_MAX_FOLLOWED = 256
# A download that has stalled for this long is left to the periodic scan.
_PATIENCE_SECONDS = 3600
_HANDOVER_SECONDS = 2


@dataclass
class _Followed:
    stamp: str | None = None
    since: float = field(default_factory=time.monotonic)


class Watcher:
    def __init__(self, tree: Tree, settle_seconds: float, tasks: TaskGroup) -> None:
        self.has_news = False
        self._tree = tree
        self._settle = settle_seconds
        self._tasks = tasks
        self._followed: dict[str, _Followed] = {}
        self._watched: set[str] = set()
        self._watching = anyio.CancelScope()
        self._warned = False
        tasks.start_soon(self._follow)

    def watch(self, locators: Sequence[str], since_ns: int) -> None:
        """Watch the root and these folders, which were last looked at after `since_ns`."""
        if (wanted := {"", *locators}) != self._watched:
            self._tasks.start_soon(self._catch_up, wanted - self._watched, since_ns)
            # The old watch outlasts the new one's start, so that no event falls between them.
            self._watching.deadline = anyio.current_time() + _HANDOVER_SECONDS
            self._watched, self._watching = wanted, anyio.CancelScope()
            self._tasks.start_soon(self._listen, wanted, self._watching)

    async def _catch_up(self, locators: set[str], since_ns: int) -> None:
        """Mark what changed after the walk had passed, but before its watch began."""

        def touched(locator: str) -> bool:
            return not (folder := self._tree.look(locator)) or folder.newest_ns >= since_ns

        await anyio.sleep(_HANDOVER_SECONDS)
        for locator in await to_thread.run_sync(lambda: list(filter(touched, locators))):
            self._mark(locator)

    async def _listen(self, locators: set[str], scope: anyio.CancelScope) -> None:
        with scope:
            paths = await to_thread.run_sync(self._existing, locators)
            # Should the kernel refuse that many, the root alone still sees most new galleries.
            for attempt in (paths, [str(self._tree.root)]):
                try:
                    await self._keep_watching(attempt)
                except* OSError as errors:
                    self._warn(causes(errors)[0])
            self._watched = set()

    async def _keep_watching(self, paths: list[str]) -> None:
        while True:
            try:
                await self._mark_on_events(paths)
            except* RuntimeError:  # An event for a name that is not UTF-8 does it.
                await anyio.sleep(_HANDOVER_SECONDS)
                self.has_news = True

    async def _mark_on_events(self, paths: list[str]) -> None:
        async for changes in watchfiles.awatch(
            *paths,
            watch_filter=None,
            recursive=False,
            step=250,
            rust_timeout=500,  # Its thread cannot be cancelled, so a stop waits this long.
            force_polling=False,
        ):
            for _, path in changes:
                locator = path.removeprefix(str(self._tree.root)).strip("/")
                if locator and os.path.basename(locator) not in self._tree.ignored:
                    self._mark(locator)

    def _mark(self, locator: str) -> None:
        if len(self._followed) < _MAX_FOLLOWED:
            self._followed.setdefault(locator, _Followed())
        else:
            self.has_news = True

    async def _follow(self) -> None:
        while True:
            await anyio.sleep(_LOOK_SECONDS)
            for locator in list(self._followed):
                await self._look_at(locator)

    async def _look_at(self, locator: str) -> None:
        followed = self._followed[locator]
        folder, subfolders = await to_thread.run_sync(self._inspect, locator)
        if folder is None:  # A file, or something removed: its parent is what changed.
            del self._followed[locator]
            was_gallery = gid_of(locator) is not None or is_readable_archive(locator)
            self.has_news |= locator in self._watched or was_gallery
            if parent := os.path.dirname(locator):
                self._mark(parent)
            return
        stamp = f"{folder.stamp}{subfolders}"
        if stamp != followed.stamp:
            followed.stamp, followed.since = stamp, time.monotonic()
            for subfolder in set(subfolders) - self._watched:
                self._mark(subfolder)
        still = time.monotonic() - followed.since
        if still >= (self._settle if folder.is_candidate or subfolders else _PATIENCE_SECONDS):
            del self._followed[locator]
            self.has_news |= folder.is_candidate or bool(subfolders)

    def _inspect(self, locator: str) -> tuple[Folder | None, list[str]]:
        return self._tree.look(locator), self._tree.children(locator, _MAX_FOLLOWED)

    def _existing(self, locators: set[str]) -> list[str]:
        paths = (self._tree.path(locator) for locator in locators if as_text(locator) == locator)
        return [path for path in paths if os.path.isdir(path)] or [str(self._tree.root)]

    def _warn(self, error: BaseException) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "Cannot watch the download folder",
                cause=str(error),
                effect="some changes wait for the periodic scan",
            )
