"""Reading a source's files in batches. Workers import this module, so it stays light."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from h2hdb_ingest.errors import IndexDamagedError
from h2hdb_ingest.model import Member, Signature, SourceFile
from h2hdb_ingest.runtime.sqlite_files import BATCH_ROWS, BUSY_SECONDS, translate_errors, uri

FILE_COLUMNS = "files.name, files.disk_name, files.sha256, files.signature"

type SpamTable = Literal["planned_spam", "spam", "published_spam"]


def source_file(name: str, disk_name: bytes, sha256: bytes, signature: str) -> SourceFile:
    return SourceFile(name, os.fsdecode(disk_name), sha256.hex(), Signature.decode(signature))


@dataclass(frozen=True)
class IndexedMembers:
    """A source's files in reading order, each marked if the book leaves it out."""

    index_path: Path
    source: int
    spam_table: SpamTable
    keeps_spam: bool

    def __iter__(self) -> Iterator[Member]:
        batch = self._first_batch
        while batch:
            yield from (member for _, member in batch)
            batch = self._batch(after=batch[-1][0]) if len(batch) == BATCH_ROWS else []

    @cached_property
    def _first_batch(self) -> list[tuple[bytes, Member]]:
        # Cached, because a book goes through its members several times and most need one batch.
        return self._batch(after=b"")

    def _batch(self, after: bytes) -> list[tuple[bytes, Member]]:
        query = f"""SELECT position, EXISTS (
            SELECT 1 FROM {self.spam_table} WHERE sha256 = files.sha256 AND (NOT ? OR artists = 0)
        ), {FILE_COLUMNS} FROM files
        WHERE source = ? AND position > ? ORDER BY position LIMIT {BATCH_ROWS}"""
        # One connection for each batch, so that no lock is held while images are encoded.
        with (
            translate_errors(self.index_path, IndexDamagedError),
            closing(sqlite3.connect(uri(self.index_path), uri=True, timeout=BUSY_SECONDS)) as index,
        ):
            rows = index.execute(query, (self.keeps_spam, self.source, after)).fetchall()
        return [
            (position, Member(source_file(*file), bool(excluded)))
            for position, excluded, *file in rows
        ]
