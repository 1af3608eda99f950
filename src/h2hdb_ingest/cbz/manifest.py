"""Reading a finished book's recipe from its ZIP comment."""

import os
from contextlib import suppress
from pathlib import Path

_TAIL_BYTES = 4096
_END_RECORD, _END_RECORD_BYTES = b"PK\5\6", 22


def read_manifest(book: Path) -> str:
    """Reads only the file's tail. Empty if the book is cut short or cannot be read."""
    tail = b""
    with suppress(OSError), book.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        tail = file.read()
    end = tail[tail.rfind(_END_RECORD) :]
    length, comment = end[_END_RECORD_BYTES - 2 : _END_RECORD_BYTES], end[_END_RECORD_BYTES:]
    return comment.decode("latin-1") if int.from_bytes(length, "little") == len(comment) else ""
