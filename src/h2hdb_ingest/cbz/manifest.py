"""Recognising a finished book by the recipe in its ZIP comment."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_TAIL_BYTES = 4096


def matching_recipe(book: Path, recipes: Iterable[str]) -> str | None:
    """Reads only the file's tail, where the comment stands after its own length."""
    tail = b""
    with suppress(OSError), book.open("rb") as file:  # What cannot be read is built again.
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        tail = file.read()
    return next(
        (r for r in recipes if tail.endswith(len(r).to_bytes(2, "little") + r.encode())), None
    )
