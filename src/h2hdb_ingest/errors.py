"""Expected errors. Each says what failed and where, and what to do about it."""

import os
import shlex
import traceback
from contextlib import suppress

__all__ = ["IngestError", "RefusedError"]

EXIT_HELD_BACK = 3


class IngestError(Exception):
    """The work failed; trying again may succeed."""

    exit_code = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}" if self.remedy else self.cause


class RefusedError(IngestError):
    """Continuing could do harm, so nothing was changed."""

    exit_code = 2


class LeaseBusyError(IngestError):
    exit_code = 4


class LeaseLostError(IngestError):
    def __init__(self, cause: str = "The ingest lease was lost", remedy: str = "") -> None:
        super().__init__(cause, remedy or "The next pass resumes the work.")


class CatalogError(IngestError):
    """A call into the core failed."""


class CatalogBusyError(CatalogError):
    """Another connection holds SQLite's lock; nothing was committed."""


class BuildConflictError(CatalogError):
    """The core will never accept this build as it stands."""


class StaleDeletionsError(CatalogError):
    """A deletion was requested after the build's operations were prepared."""


class IndexDamagedError(IngestError):
    """The index cannot be read, and must be rebuilt."""


class GalleryError(IngestError):
    """One gallery cannot be imported. It is held back, and the pass continues."""

    def __init__(self, cause: str, remedy: str = "", transient: bool = False) -> None:
        super().__init__(cause, remedy)
        # A transient error can clear with no change to the folder, so the gallery is retried.
        self.transient = transient

    @classmethod
    def unreadable(cls, name: str, error: OSError) -> GalleryError:
        return cls(
            f"Cannot read {name}: {error.strerror}",
            "Check its permissions and its disk; it is tried again on the next pass.",
            transient=True,
        )

    @classmethod
    def changed(cls, name: str) -> GalleryError:
        return cls(
            f"{name} changed during the pass",
            "Nothing to do; it is tried again on the next pass.",
            transient=True,
        )


class NotImportedError(GalleryError):
    """A folder or archive is not a gallery, or not yet.

    It is listed as not imported, and is held back only if it was published before.
    """

    def copy(self) -> NotImportedError:
        """Return a copy to raise, since a shared instance would accumulate tracebacks."""
        return NotImportedError(self.cause, self.remedy)


class NoSpaceError(GalleryError):
    def __init__(self, store: object) -> None:
        super().__init__(
            f"Its book does not fit in {store}",
            "Make room, or run `h2hdb-ingest prune --older-than 0`. It is then tried again.",
        )


def causes(error: BaseException) -> list[BaseException]:
    """Flatten nested exception groups into a list, in order."""
    if isinstance(error, BaseExceptionGroup):
        return [cause for inner in error.exceptions for cause in causes(inner)]
    return [error]


def as_ingest_error(error: BaseException) -> IngestError | None:
    """Convert `error` to a message for the user, or return None if it is a bug."""
    match causes(error)[0]:
        case IngestError() as known:
            return known
        case OSError() as failure:
            place = f"Cannot use {failure.filename}: " if failure.filename else ""
            return IngestError(
                f"{place}{failure.strerror or failure}",
                _ownership_remedy(failure)
                or "Check that the disk is mounted, writable by this user and not full.",
            )
        case _:
            return None


def _ownership_remedy(error: OSError) -> str | None:
    """Return the remedy if the error is about a file that root left in this user's folder."""
    if isinstance(error, PermissionError) and isinstance(error.filename, str | os.PathLike):
        folder, user = os.path.dirname(error.filename), os.geteuid()
        with suppress(OSError):
            if os.lstat(error.filename).st_uid == 0 != user == os.stat(folder).st_uid:
                command = shlex.join(["sudo", "chown", "-R", f"{user}:{os.getegid()}", folder])
                return f"It belongs to root. Take it back with `{command}`."
    return None


def traceback_if_bug(error: BaseException) -> dict[str, str]:
    """Return the log field that an unexpected error needs."""
    if as_ingest_error(error):
        return {}
    return {"traceback": "".join(traceback.format_exception(error))}


def describe_error(error: BaseException) -> str:
    return str(as_ingest_error(error) or repr(causes(error)[0]))
