"""The suite on finding the galleries that a longer one contains."""

import tempfile
import time
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from statistics import median

import anyio

from benchmarks import corpus
from h2hdb_ingest.config import Deduplication
from h2hdb_ingest.index import dedup
from h2hdb_ingest.index.affected import Affected
from h2hdb_ingest.index.database import open_database
from h2hdb_ingest.index.plan import Plan
from h2hdb_ingest.index.scan import ScanRecorder, ScanResult
from h2hdb_ingest.index.superseded import leave_out_superseded
from h2hdb_ingest.model import GalleryChunk, Header, Seal, Signature, SourceFile
from h2hdb_ingest.policy.overrides import Overrides


def superseded():
    """Finding superseded galleries in an index of 2,000 and of 20,000."""
    seconds = {}
    for count in (2000, 20_000):
        seconds[count], found = anyio.run(_measure, count)
        assert found == count // 5
        yield f"{count:,} galleries, median of 5: {found:,} found in {seconds[count]:.3f} s of CPU"
    ratio = seconds[20_000] / seconds[2000]
    yield f"  {ratio:.1f}x the time for 10x the galleries (target: about 10x)"


async def _measure(count):
    with tempfile.TemporaryDirectory(dir=corpus.HOME) as home:
        async with open_database(Path(home, "index.sqlite3")) as database:
            await (scan := ScanRecorder(database)).begin("")
            await Affected(database).begin()
            chunks = [_gallery(gid) for gid in range(1, count + 1)]
            await scan.record([ScanResult(c.locator, "", gid=c.header.gid) for c in chunks], chunks)
            times = []
            for _ in range(5):
                plan = await Plan.from_scan(database)
                await plan.leave_out_spam(Deduplication(), Overrides.none())
                await dedup.deduplicate(database, Deduplication(), Overrides.none())
                started = time.process_time()
                await leave_out_superseded(database)
                times.append(time.process_time() - started)
            return median(times), count - (await plan.snapshot.size())[0]


def _gallery(gid):
    """Of each ten galleries, three are versions of one work. All end in the same credits page."""
    work, length = (gid - gid % 10, 8 * (gid % 10)) if gid % 10 in (1, 2, 3) else (-gid, 24)
    labels = [*(f"{work} {number}" for number in range(length)), "credits"]
    files = tuple(
        SourceFile(f"{n}.jpg", f"{n}.jpg", sha256(label.encode()).hexdigest(), Signature(*[1] * 5))
        for n, label in enumerate(labels)
    )
    header = Header(gid, "Title", "", "", *[datetime(2020, 1, 1, tzinfo=UTC)] * 3, ())
    return GalleryChunk(f"Volume [{gid}]", header, files, Seal(len(files), "00", "00"), ())
