"""What kept Komga's folder from being brought level. None of it stops another book."""

import errno
from dataclasses import dataclass, field
from pathlib import Path

from h2hdb_ingest.policy.names import as_text
from h2hdb_ingest.runtime.durable import FULL_ERRORS
from h2hdb_ingest.runtime.logs import log
from h2hdb_ingest.store.files import LINK_REMEDY

_NAMED = 20
_PERMISSIONS = "Let this user write to the file and its folder, with chown perhaps."
_REMEDIES = {
    **dict.fromkeys(FULL_ERRORS, "Make room, or remove galleries."),
    **dict.fromkeys((errno.EACCES, errno.EPERM), _PERMISSIONS),
    errno.EROFS: "Mount Komga's folder writable for this program.",
    errno.ELOOP: LINK_REMEDY,
    errno.EEXIST: "Nothing to do; the book gets another name on the next pass.",
    errno.ENOMEDIUM: "Mount it. If it is no longer meant to be a mount, put any file into it.",
}


@dataclass(frozen=True, slots=True)
class Obstacle:
    path: str
    cause: str
    remedy: str


@dataclass
class Shortfall:
    """The next projection tries these files again. Only the first few are named."""

    count: int = 0
    disk_is_full: bool = False
    obstacles: list[Obstacle] = field(default_factory=list)

    def add(self, event: str, path: Path, error: OSError, count: int = 1) -> None:
        self.count += count
        self.disk_is_full |= error.errno in FULL_ERRORS
        if len(self.obstacles) < _NAMED:
            cause = as_text(error.strerror or str(error))
            remedy = _REMEDIES.get(error.errno or 0, "It is tried again on the next pass.")
            self.obstacles.append(Obstacle(as_text(str(path)), f"{event}: {cause}", remedy))
            log.warning(event, path=path, cause=cause, remedy=remedy)
