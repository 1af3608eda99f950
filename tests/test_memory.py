"""Memory use does not grow with the library or a gallery."""

import tracemalloc

import anyio
import pytest

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import leased_turn
from h2hdb_ingest.resident.turn import run_pass
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.steps.context import Options

pytestmark = pytest.mark.slow


def peak_bytes(library):
    """Return a pass's peak memory in Python objects, which can be counted exactly."""

    async def take_turn():
        async with leased_turn(catalog, Progress()) as turn:
            await run_pass(turn, Options())

    library.without_books()
    (catalog := Catalog(library.config)).silence_logging()
    tracemalloc.start()
    try:
        anyio.run(take_turn)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def growth(peak_with, few, many):
    peak_with(1)  # So that what is loaded on first use is not counted.
    return peak_with(many) - peak_with(few)


def test_no_pass_holds_all_headers(new_library):
    def peak_with(galleries):
        library = new_library()
        for gid in range(1, galleries + 1):
            library.add(f"Book [{gid}]", {"1.jpg": b"%d" % gid}, comment="x" * comment)
        return peak_bytes(library)

    # Both are past the largest batch of headers.
    comment, few, many = 50_000, 260, 520
    assert growth(peak_with, few, many) < (many - few) * comment / 4


def test_no_pass_holds_all_of_a_gallerys_file_records(new_library):
    def peak_with(files):
        library = new_library()
        library.configure("paths", scan_batch_files=256)
        library.add("Book [1]", {f"{n}.jpg": b"%d" % n for n in range(files)})
        return peak_bytes(library)

    # Both are past two batches of rows, which can overlap. A record takes over 500 bytes.
    few, many = 4200, 8400
    assert growth(peak_with, few, many) < (many - few) * 250
