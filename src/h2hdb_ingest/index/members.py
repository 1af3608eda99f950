"""A reading's file rows, as a CBZ worker pages through them. Workers import this module."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from h2hdb_ingest.errors import IndexDamagedError
from h2hdb_ingest.model import Member, Signature, SourceFile
from h2hdb_ingest.runtime.sqlite_files import BUSY_SECONDS, PAGE_ROWS, explaining, uri

FILE_COLUMNS = "files.name, files.disk_name, files.sha256, files.signature"

_PAGE = f"""
SELECT position, sha256 IN (SELECT sha256 FROM spam), {FILE_COLUMNS} FROM files
WHERE reading = ? AND position > ? ORDER BY position LIMIT {PAGE_ROWS}
"""


def source_file(name: str, disk_name: bytes, sha256: bytes, signature: str) -> SourceFile:
    return SourceFile(name, os.fsdecode(disk_name), sha256.hex(), Signature.decode(signature))


@dataclass(frozen=True, slots=True)
class IndexedMembers:
    index_path: Path
    reading: int

    def __iter__(self) -> Iterator[Member]:
        rows = self._page(after=b"")
        while rows:
            for _, is_spam, *file in rows:
                yield Member(source_file(*file), bool(is_spam))
            rows = self._page(after=rows[-1][0]) if len(rows) == PAGE_ROWS else []

    def _page(self, after: bytes) -> list[sqlite3.Row]:
        # A connection for each page, so that no lock is held while images are encoded.
        with (
            explaining(self.index_path, IndexDamagedError),
            closing(sqlite3.connect(uri(self.index_path), uri=True, timeout=BUSY_SECONDS)) as index,
        ):
            return index.execute(_PAGE, (self.reading, after)).fetchall()
