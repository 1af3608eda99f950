"""When the service's next pass is due, and whether a partial one will do."""

import math
import time

import anyio

from h2hdb_ingest.config import Config
from h2hdb_ingest.model import Signature
from h2hdb_ingest.resident.process import is_pass_requested
from h2hdb_ingest.resident.turn import Signatures, signatures
from h2hdb_ingest.resident.watch import Watcher
from h2hdb_ingest.steps.context import Summary
from h2hdb_ingest.store.files import signature_at

_FIRST_RETRY_SECONDS = 15


class Schedule:
    """Decides when the next full or partial pass is due, by the event loop's clock."""

    def __init__(self, config: Config, watcher: Watcher) -> None:
        # The files as the last pass left them, if a partial pass may follow it.
        self.signatures: Signatures | None = None
        self._config = config
        self._watcher = watcher
        self._is_outdated = True
        self._scan_at = self._paused_until = -math.inf
        self._publish_at = self._rescan_at = math.inf
        # The folders that a partial pass left to settle, and when the first of them has.
        self._settling: list[str] = []
        self._settled_at = math.inf
        self._overrides_seen: Signature | None = None
        self._retry_seconds: float = _FIRST_RETRY_SECONDS

    def partial_pass_is_due(self) -> bool:
        return self._partial_pass_will_do() and (self._overrides_changed() or self._has_work())

    def full_pass_is_due(self) -> bool:
        now = anyio.current_time()
        if self._is_outdated or is_pass_requested(self._config):
            return True
        if now >= min(self._scan_at, self._publish_at):
            return True
        if self._partial_pass_will_do():
            return False
        return self._overrides_changed() or (self._has_work() and now >= self._paused_until)

    def require_full_pass(self) -> None:
        self._is_outdated, self.signatures = True, None

    def begin_pass(self) -> frozenset[str]:
        """Return the changed folders. Unless the pass ends well, a full one is due after it."""
        self.require_full_pass()
        self._overrides_seen = signature_at(self._config.overrides_path)
        folders = frozenset([*self._watcher.changed, *self._settling])
        self._watcher.changed, self._settling, self._settled_at = set(), [], math.inf
        return folders

    def end_full_pass(self, summary: Summary) -> None:
        self._end_pass(summary)
        # Every build restages the whole library, so pause for as long as that took.
        pause = summary.seconds - summary.building_seconds
        longest = self._config.resident.periodic_scan_seconds
        wait = min(longest, max(pause, summary.next_work_at - time.time()))
        if summary.should_retry:
            wait = min(wait, max(pause, self._retry_seconds))
            self._retry_seconds = min(2 * self._retry_seconds, longest)
        else:
            self._retry_seconds = _FIRST_RETRY_SECONDS
        now = anyio.current_time()
        self._scan_at, self._paused_until = now + wait, now + pause

    def end_partial_pass(self, summary: Summary) -> None:
        self._end_pass(summary)
        self._settling = summary.settling_folders
        self._settled_at = _loop_time(summary.next_work_at)
        if summary.should_retry:
            self._scan_at = min(self._scan_at, anyio.current_time() + self._retry_seconds)
        if summary.waiting:
            self._publish_at = _loop_time(summary.waiting.until.timestamp())

    def _end_pass(self, summary: Summary) -> None:
        self._is_outdated = False
        self._rescan_at, self._publish_at = _loop_time(summary.rescan_at), math.inf
        # Only a full pass finds the copies that are left to make.
        if self._config.is_komga_first and not summary.copy_errors:
            self.signatures = signatures(self._config)

    def _partial_pass_will_do(self) -> bool:
        return self.signatures is not None and "" not in self._watcher.changed

    def _overrides_changed(self) -> bool:
        return signature_at(self._config.overrides_path) != self._overrides_seen

    def _has_work(self) -> bool:
        """True if changed folders have settled, or Komga is to be asked to scan again."""
        is_time = anyio.current_time() >= min(self._settled_at, self._rescan_at)
        return is_time or bool(self._watcher.changed)


def _loop_time(timestamp: float) -> float:
    return anyio.current_time() + timestamp - time.time()
