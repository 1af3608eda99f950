"""A reading's file rows, as a CBZ worker pages through them. Workers import this module."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from h2hdb_ingest.errors import IndexDamagedError
from h2hdb_ingest.model import Member, Signature, SourceFile
from h2hdb_ingest.runtime.sqlite_files import BUSY_SECONDS, PAGE_ROWS, translate_errors, uri

FILE_COLUMNS = "files.name, files.disk_name, files.sha256, files.signature"

_PAGE = f"""
SELECT position, EXISTS (
    SELECT 1 FROM spam WHERE spam.sha256 = files.sha256 AND (? OR artists = 0)
), {FILE_COLUMNS} FROM files
WHERE reading = ? AND position > ? ORDER BY position LIMIT {PAGE_ROWS}
"""


def source_file(name: str, disk_name: bytes, sha256: bytes, signature: str) -> SourceFile:
    return SourceFile(name, os.fsdecode(disk_name), sha256.hex(), Signature.decode(signature))


@dataclass(frozen=True)
class IndexedMembers:
    index_path: Path
    reading: int
    drops_spam: bool = True

    def __iter__(self) -> Iterator[Member]:
        page = self._first_page
        while page:
            yield from (member for _, member in page)
            page = self._page(after=page[-1][0]) if len(page) == PAGE_ROWS else []

    @cached_property
    def _first_page(self) -> list[tuple[bytes, Member]]:
        # Kept, because a book goes through its members four times and most need one page.
        return self._page(after=b"")

    def _page(self, after: bytes) -> list[tuple[bytes, Member]]:
        # A connection for each page, so that no lock is held while images are encoded.
        with (
            translate_errors(self.index_path, IndexDamagedError),
            closing(sqlite3.connect(uri(self.index_path), uri=True, timeout=BUSY_SECONDS)) as index,
        ):
            rows = index.execute(_PAGE, (self.drops_spam, self.reading, after)).fetchall()
        return [
            (position, Member(source_file(*file), bool(spam))) for position, spam, *file in rows
        ]
