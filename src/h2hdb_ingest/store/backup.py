"""The backup file: gzipped JSON, whose checksum shows any damage."""

import gzip
import json
import zlib
from pathlib import Path

from pydantic import AwareDatetime, BaseModel

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.policy.overrides import Gid, Overrides
from h2hdb_ingest.store.files import replace_file
from h2hdb_ingest.store.local_ids import LocalBook
from h2hdb_ingest.store.state_file import Removed

_FORMAT, _VERSION = "h2hdb-ingest backup", 1


class Backup(BaseModel):
    """All that cannot be rebuilt from the downloads."""

    made: AwareDatetime
    overrides: Overrides
    local_books: list[LocalBook]
    # The catalog's download queue, with the URL of each gid, and its deletion requests.
    downloads: dict[Gid, str]
    deletions: list[Gid]
    # From the state file.
    removed: list[Removed]
    queued_by_removals: list[Gid]
    # These depend on what came first: each winner's file name by locator, and Komga's folders.
    books: dict[str, str | None]
    folders: list[str]

    @classmethod
    def read(cls, path: Path) -> Backup:
        """Read and validate the file. Does blocking I/O."""
        try:
            document = json.loads(gzip.decompress(path.read_bytes()))
            if document["format"] == _FORMAT and document["version"] > _VERSION:
                raise RefusedError(f"{path} is from a later release", "Upgrade h2hdb-ingest.")
            return cls.model_validate(document)
        except gzip.BadGzipFile, zlib.error, EOFError, ValueError, LookupError, TypeError:
            raise RefusedError(f"{path} is damaged, or is no backup", "Name another.") from None
        except OSError as error:
            raise RefusedError(
                f"Cannot read {path}: {error.strerror}", "Check its path."
            ) from error

    def write(self, path: Path) -> None:
        """Replace the file atomically. Does blocking I/O."""
        document = {"format": _FORMAT, "version": _VERSION, **self.model_dump(mode="json")}
        replace_file(path, gzip.compress(json.dumps(document).encode(), compresslevel=6))
