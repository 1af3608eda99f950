"""What all containers share: their list of members, its limits, and the causes for refusing one."""

import lzma
import os
import time
import zlib
from abc import ABC, abstractmethod
from compression import zstd
from contextlib import AbstractContextManager
from typing import IO

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import Signature
from h2hdb_ingest.policy.formats import HEAD_BYTES, ZIP, Container, container_of
from h2hdb_ingest.policy.names import as_text, leaf, stays_inside
from h2hdb_ingest.sources.stable import StableFile

MAX_MEMBERS = 100_000
MAX_NAME_BYTES = 1024
MAX_UNPACKED_BYTES = 64 << 30
# Pages hardly compress, so a ratio can bound the work that a small file causes.
BASE_UNPACKED_BYTES, MAX_RATIO = 1 << 30, 20
# What decompressors raise on damaged data. For gzip and bz2 that is OSError, whereas a failed read
# has already become a GalleryError in StableStream.
DECOMPRESSION_ERRORS = (
    *(zlib.error, lzma.LZMAError, zstd.ZstdError),
    *(OSError, EOFError, ValueError, OverflowError),
)
REPACK = "Pack its pages into a plain ZIP again, or unpack it into a folder."


def detect_container(path: str) -> Container:
    """Return a file's format. Raises GalleryError if the file cannot be read."""
    with StableFile(path) as file:
        return container_of(path, file.read(HEAD_BYTES)) or ZIP


class Archive(ABC):
    """The members of a container. Several threads may read them at once.

    Any problem with the file raises GalleryError.
    """

    comment = b""

    def __init__(self, path: str, signature: Signature) -> None:
        self.path, self.signature = path, signature
        self.opened_ns = time.time_ns()
        self.name = as_text(leaf(path))
        # Each member's unpacked size, by its path.
        self.members: dict[str, int] = {}
        # Each member's SHA-256, if listing the members has already read them.
        self.hashes: dict[str, str] = {}
        self._unpacked_bytes = 0

    @abstractmethod
    def open(self, member: str) -> AbstractContextManager[IO[bytes]]:
        """Open a member. Its checksum is verified by the time its last byte is read."""

    @abstractmethod
    def close(self) -> None: ...

    def signature_of(self, member: str) -> Signature:
        """Return the archive's signature, with the member's size in place of its own."""
        return self.signature._replace(size=self.members[member])

    def _add_member(self, name: str, size: int) -> None:
        if problem := self._problem(name):
            raise GalleryError(f"{member_label(name, self.name)} {problem}", REPACK)
        self.members[name] = size
        self._unpacked_bytes += size
        limit = min(MAX_UNPACKED_BYTES, BASE_UNPACKED_BYTES + MAX_RATIO * self.signature.size)
        if self._unpacked_bytes > limit:
            raise GalleryError(f"{self.name} unpacks to more than {limit:,} bytes", REPACK)

    def _problem(self, member: str) -> str | None:
        """Return why a member is refused, as the end of a sentence, or None if it is not."""
        if member in self.members:
            return "occurs twice"
        if not stays_inside(member):
            return "has a path that leads out of the archive"
        if len(os.fsencode(member)) > MAX_NAME_BYTES:
            return f"has a name of more than {MAX_NAME_BYTES:,} bytes"
        return None


def member_label(member: str, archive_name: str) -> str:
    return f"{as_text(member[:200])} in {archive_name}"


def member_path(stated: str) -> str:
    """Return a path without a leading slash, doubled slashes or `.` folders."""
    return "/".join(part for part in stated.split("/") if part not in ("", "."))


def too_many_members(limit: int) -> GalleryError:
    return GalleryError(f"The archive has more than {limit:,} members", "Split it.")


def damaged(name: str, detail: object) -> GalleryError:
    return GalleryError(f"{name} is damaged: {as_text(str(detail))[:300]}", "Fetch it again.")


def cut_short(name: str, kind: str, detail: object) -> GalleryError:
    cause = f"{name} is cut short, still growing or no {kind}: {as_text(str(detail))[:300]}"
    return GalleryError(cause, "Let it finish, or fetch it again.")


def encrypted(name: str) -> GalleryError:
    return GalleryError(f"{name} is encrypted", "Replace it with a copy that has no password.")


def not_a_file(label: str) -> GalleryError:
    return GalleryError(f"{label} is a link or a special file", REPACK)


def unknown_method(label: str, method: object) -> GalleryError:
    return GalleryError(f"{label} has compression method {method}, which is not read", REPACK)


def multi_volume(name: str) -> GalleryError:
    return GalleryError(f"{name} is one volume of a multi-volume archive", REPACK)
