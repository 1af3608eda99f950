"""Reading an archive in place: the limits and checks that apply to every format."""

import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, ClassVar, cast

from h2hdb_ingest.errors import GalleryError
from h2hdb_ingest.model import Signature
from h2hdb_ingest.policy.formats import READABLE_FORMATS, archive_reader
from h2hdb_ingest.policy.names import as_text, leaf, stays_inside
from h2hdb_ingest.sources.stable import StableFile

MAX_MEMBERS = 100_000
MAX_NAME_BYTES = 1024
MAX_UNPACKED_BYTES = 64 << 30
# Pages hardly compress, so a ratio can bound the work that a small file causes.
BASE_UNPACKED_BYTES, MAX_RATIO = 1 << 30, 20
REPACK = f"Pack its pages into a plain {READABLE_FORMATS} again, or unpack it into a folder."


def open_archive(path: str) -> Archive:
    """Open a file for which `is_readable_archive` is true, with its format's reader."""
    reader: type[Archive] = pkgutil.resolve_name(cast(str, archive_reader(path)))
    return reader(path)


class Archive(ABC):
    """The base class of the readers in `policy.formats.CONTAINERS`.

    Several threads may read members at once. Any problem with the file raises GalleryError.
    """

    # The exceptions that the format's library raises for a damaged file.
    _damage_errors: ClassVar[tuple[type[Exception], ...]]

    def __init__(self, path: str) -> None:
        self.path = path
        self._name = as_text(leaf(path))
        # Each member's unpacked size, by its path.
        self.members: dict[str, int] = {}
        with ExitStack() as stack:
            self._file = stack.enter_context(StableFile(path))
            for name, size in self._list_members():
                if problem := "occurs twice" if name in self.members else self._problem(name):
                    raise GalleryError(f"{as_text(name[:200])} in {self._name} {problem}", REPACK)
                self.members[name] = size
            self._check_unpacked_size()
            stack.pop_all()

    def close(self) -> None:
        self._file.close()

    def signature_of(self, member: str) -> Signature:
        """Return the archive's signature, with the member's size in place of its own."""
        return self._file.signature._replace(size=self.members[member])

    @contextmanager
    def open(self, member: str) -> Iterator[IO[bytes]]:
        """Open a member. Its checksum is verified when its last byte is read."""
        if member not in self.members:
            raise self._file.changed()
        with self._translate_errors(member):
            content = self._open_member(member)
        with content:
            yield cast(IO[bytes], _MemberStream(self, member, content))
        self._file.require_unchanged()

    @abstractmethod
    def _list_members(self) -> Iterator[tuple[str, int]]:
        """Yield each file's path and unpacked size. Refuse more than `MAX_MEMBERS` entries."""

    @abstractmethod
    def _open_member(self, member: str) -> IO[bytes]: ...

    def _problem(self, member: str) -> str | None:
        """Return why a member is refused, as the end of a sentence, or None if it is not."""
        if not stays_inside(member):
            return "has a path that leads out of the archive"
        if len(os.fsencode(member)) > MAX_NAME_BYTES:
            return f"has a name of more than {MAX_NAME_BYTES:,} bytes"
        return None

    def _check_unpacked_size(self) -> None:
        unpacked = sum(self.members.values())
        limit = min(MAX_UNPACKED_BYTES, BASE_UNPACKED_BYTES + MAX_RATIO * self._file.signature.size)
        if unpacked > limit:
            cause = f"{self._name} unpacks to {unpacked:,} bytes, and its limit is {limit:,}"
            raise GalleryError(cause, REPACK)

    @contextmanager
    def _translate_errors(self, member: str) -> Iterator[None]:
        try:
            yield
        except self._damage_errors as error:
            self._file.require_unchanged()
            cause = f"{as_text(member)} in {self._name} is damaged: {as_text(str(error))}"
            raise GalleryError(cause, "Fetch it again.") from error


class _MemberStream:
    """Translates errors in `read` only, so that the caller's own are not reported as damage."""

    def __init__(self, archive: Archive, name: str, content: IO[bytes]) -> None:
        self._archive, self._name, self._content = archive, name, content

    def read(self, size: int = -1) -> bytes:
        with self._archive._translate_errors(self._name):
            return self._content.read(size)
