"""Noticing new and changed galleries between periodic scans.

Watching is not recursive, since a large library has more folders than inotify has watches. An event
only marks a folder as pending. It is then polled each second until it stops changing.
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
from h2hdb_ingest.policy.formats import is_archive
from h2hdb_ingest.policy.names import as_text, gid_of
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.scan.folder import Folder
from h2hdb_ingest.scan.walk import Tree

_POLL_SECONDS = 1
# More pending folders than this means a bulk move, which a whole pass handles better.
_MAX_PENDING = 256
# A download that has stalled for this long is left to the periodic scan.
_STALLED_SECONDS = 3600
_OVERLAP_SECONDS = 2
# Twice this many, during a handover, is within the 8,192 watches that many NAS kernels allow.
_MAX_WATCHED = 3072
# watchfiles gathers events for up to 1.6 s, and an error loses those that it has.
_LOST_EVENTS_NS = 3 * 10**9


@dataclass
class _PendingFolder:
    stamp: str | None = None
    is_candidate: bool = False
    # The entries that have changed, if they are all known. Then no others need a scan.
    entries: set[str] | None = field(default_factory=set)
    since: float = field(default_factory=time.monotonic)


class Watcher:
    def __init__(self, tree: Tree, settle_seconds: float, tasks: TaskGroup) -> None:
        # The places whose changes have settled. The root, "", stands for anywhere.
        self.changed: set[str] = set()
        self._tree = tree
        self._settle = settle_seconds
        self._tasks = tasks
        self._pending: dict[str, _PendingFolder] = {}
        self._watched: set[str] = set()
        self._watching = anyio.CancelScope()
        self._warned = False
        self._scanned_ns = 0
        tasks.start_soon(self._poll_pending)

    @property
    def settling(self) -> int:
        """The number of changed galleries that have not settled yet."""
        return sum(pending.is_candidate for pending in self._pending.values())

    def forget_watches(self) -> None:
        """Make the next `watch` start afresh, since watches stay with a folder that has moved."""
        self._watched = set()

    def watch(self, locators: Sequence[str], since_ns: int) -> None:
        """Watch the root and these folders, which were last scanned after `since_ns`."""
        self._scanned_ns = since_ns
        self._watch({"", *locators}, since_ns)

    def watch_too(self, locators: Sequence[str], since_ns: int) -> None:
        """Add the folders that a partial pass has scanned, as far as there is room."""
        room = max(0, _MAX_WATCHED - len(self._watched))
        self._watch({"", *self._watched, *locators[:room]}, since_ns)

    def _watch(self, wanted: set[str], since_ns: int) -> None:
        if wanted != self._watched:
            self._tasks.start_soon(self._catch_up, wanted - self._watched, since_ns)
            # The old watch outlasts the new one's start, so that no event falls between them.
            self._watching.deadline = anyio.current_time() + _OVERLAP_SECONDS
            self._watched, self._watching = wanted, anyio.CancelScope()
            self._tasks.start_soon(self._listen, wanted, self._watching)

    async def _catch_up(self, locators: set[str], since_ns: int) -> None:
        """Mark the folders that changed after they were scanned but before their watch began."""

        def touched(locator: str) -> bool:
            return not (folder := self._tree.inspect(locator)) or folder.newest_ns >= since_ns

        await anyio.sleep(_OVERLAP_SECONDS)
        since_ns = max(since_ns, self._scanned_ns)  # A pass may have ended meanwhile.
        ordered = sorted(locators, reverse=True)  # The root changes most, so it is seen last.
        for locator in await to_thread.run_sync(list, filter(touched, ordered)):
            self._mark(locator)

    async def _listen(self, locators: set[str], scope: anyio.CancelScope) -> None:
        with scope:
            paths = await to_thread.run_sync(self._existing, locators)
            # If the kernel refuses that many watches, the root alone still shows most new
            # galleries.
            for attempt in (paths, [str(self._tree.root)]):
                try:
                    await self._keep_watching(attempt, locators)
                except* OSError as errors:
                    self._warn(causes(errors)[0])
            self._watched = set()

    async def _keep_watching(self, paths: list[str], locators: set[str]) -> None:
        while True:
            try:
                await self._mark_on_events(paths)
            except* RuntimeError:  # Raised for an event whose file name is not UTF-8.
                # Merely reading such a file is an event, so look for a real change. The watch is
                # off meanwhile, or looking could raise the error again.
                with anyio.CancelScope(shield=True):  # A newer watch has missed those events too.
                    await self._catch_up(locators, time.time_ns() - _LOST_EVENTS_NS)

    async def _mark_on_events(self, paths: list[str]) -> None:
        async for changes in watchfiles.awatch(
            *paths,
            watch_filter=None,
            recursive=False,
            step=250,
            rust_timeout=500,  # Its thread cannot be cancelled, so a stop waits this long.
            force_polling=False,
        ):
            for change, path in changes:
                locator = path.removeprefix(str(self._tree.root)).strip("/")
                if change is watchfiles.Change.added and locator in self._watched:
                    # The watches stayed with the folder that had this name before.
                    self._watched = {
                        other
                        for other in self._watched
                        if not f"{other}/".startswith(f"{locator}/")
                    }
                if locator and os.path.basename(locator) not in self._tree.ignored:
                    self._mark(locator)

    def _mark(self, locator: str, entry: str | None = None) -> None:
        if len(self._pending) >= _MAX_PENDING:
            self.changed.add("")
            return
        pending = self._pending.setdefault(locator, _PendingFolder())
        if entry and pending.entries is not None and locator in self._watched:
            pending.entries.add(entry)
        else:
            pending.entries = None

    async def _poll_pending(self) -> None:
        while True:
            await anyio.sleep(_POLL_SECONDS)
            for locator in list(self._pending):
                await self._poll(locator)

    async def _poll(self, locator: str) -> None:
        pending = self._pending[locator]
        folder, subfolders = await to_thread.run_sync(self._inspect, locator)
        if folder is None:  # A file, or something removed: its parent is what changed.
            del self._pending[locator]
            was_gallery = gid_of(locator) is not None or is_archive(locator)
            if was_gallery or locator in self._watched:
                self.changed.add(locator)
            if parent := os.path.dirname(locator):
                self._mark(parent, locator)
            return
        entries = None if folder.is_candidate else pending.entries
        stamp, pending.is_candidate = f"{folder.stamp}{subfolders}", folder.is_candidate
        if stamp != pending.stamp:
            pending.stamp, pending.since = stamp, time.monotonic()
            for subfolder in () if entries else set(subfolders) - self._watched:
                self._mark(subfolder)
        unchanged_seconds = time.monotonic() - pending.since
        was_emptied = bool(locator) and locator in self._watched and not folder.file_count
        needs_scan = folder.is_candidate or folder.is_archive or subfolders or was_emptied
        if unchanged_seconds >= (self._settle if needs_scan else _STALLED_SECONDS):
            del self._pending[locator]
            if needs_scan:
                self.changed.update(entries or [locator])

    def _inspect(self, locator: str) -> tuple[Folder | None, list[str]]:
        return self._tree.inspect(locator), self._tree.children(locator, _MAX_PENDING)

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
