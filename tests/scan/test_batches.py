"""The public scanner: batch limits, seals and the hash cache."""

import os
import threading
import time

import pytest

from h2hdb_ingest.errors import RefusedError
from h2hdb_ingest.scan import MemoryHashCache, ScanOptions, Signature, scan, scan_batches
from support.checker import sha256
from support.galleries import write_gallery

READ = "h2hdb_ingest.scan.hashing:ListedFile.read"


@pytest.fixture
def no_racy_window(monkeypatch):
    monkeypatch.setattr("h2hdb_ingest.scan.hashing.RACY_NS", 0)


@pytest.fixture
def reads(strike):
    calls = []
    strike(READ, "before", lambda: calls.append(1), None)
    return calls


async def batches(root, **options):
    return [batch async for batch in scan_batches(root, options=ScanOptions(**options))]


async def test_scan_returns_every_gallery_with_all_its_files(tmp_path):
    folder = write_gallery(tmp_path / "a/b/Nested [1-1280x]", 5, title="Nested")
    write_gallery(tmp_path / "2")
    write_gallery(tmp_path / "No gid")
    result = await scan(str(tmp_path), options=ScanOptions(batch_files=2))
    bare, nested = result.galleries
    assert (bare.header.gid, nested.locator, nested.header.title) == (
        2,
        "a/b/Nested [1-1280x]",
        "Nested",
    )
    assert {f.name: f.sha256 for f in nested.files} == {p.name: sha256(p) for p in folder.iterdir()}
    assert [(held.locator, "no gid" in held.cause) for held in result.held_back] == [
        ("No gid", True)
    ]


async def test_a_missing_root_is_refused(tmp_path):
    with pytest.raises(RefusedError, match="Cannot read the download folder"):
        await scan(tmp_path / "absent")


@pytest.mark.parametrize(
    ("galleries", "files", "sizes"), [(3, 100, [3, 3, 1]), (9, 7, [2, 2, 2, 1])]
)
async def test_either_limit_ends_a_batch(tmp_path, galleries, files, sizes):
    for gid in range(1, 8):
        write_gallery(tmp_path / f"Book [{gid}]")
    found = await batches(tmp_path, batch_galleries=galleries, batch_files=files)
    assert [len(batch.galleries) for batch in found] == sizes


async def test_a_large_gallery_is_split_and_only_its_last_chunk_has_the_seal(tmp_path):
    write_gallery(tmp_path / "Giant [1]", 9)
    chunks = [
        chunk for batch in await batches(tmp_path, batch_files=4) for chunk in batch.galleries
    ]
    [whole] = (await scan(tmp_path)).galleries
    assert [(len(chunk.files), chunk.seal) for chunk in chunks] == [
        (4, None),
        (4, None),
        (2, whole.seal),
    ]


async def test_the_first_batch_comes_before_the_walk_ends(tmp_path, strike, monkeypatch):
    monkeypatch.setattr("h2hdb_ingest.scan.batches.FOLDERS_PER_BATCH", 2)
    for gid in range(1, 21):
        write_gallery(tmp_path / f"Book [{gid}]", 0)
    walked = []
    strike("h2hdb_ingest.scan.walk:Tree.walk", "before", lambda: walked.append(1), None)
    await anext(scan_batches(tmp_path))
    assert len(walked) < 5


async def test_hashing_is_parallel_and_bounded(tmp_path, strike, monkeypatch):
    monkeypatch.setattr("h2hdb_ingest.scan.hashing._FILES_PER_TASK", 1)
    write_gallery(tmp_path / "Book [1]", 40)
    running, counts = set(), []

    def begin():
        running.add(threading.get_ident())
        counts.append(len(running))
        time.sleep(0.01)

    strike(READ, "before", begin, None)
    strike(READ, "after", lambda: running.remove(threading.get_ident()), None)
    await batches(tmp_path, hash_workers=3)
    assert 1 < max(counts) <= 2 * 3


async def test_a_cache_hit_reads_no_page(tmp_path, no_racy_window, reads):
    write_gallery(tmp_path / "Book [1]", 5)
    first = await scan(tmp_path)
    reads.clear()
    assert await scan(tmp_path) == first
    assert len(reads) == 1  # galleryinfo.txt, for its header


@pytest.mark.parametrize("field", Signature._fields)
async def test_a_change_to_any_signature_field_is_a_cache_miss(tmp_path, field):
    file = write_gallery(tmp_path / "Book [1]", 1) / "1.jpg"
    signature, cache = Signature.of(file.stat()), MemoryHashCache()

    async def hash_with(cached):
        await cache.record({str(file): (cached, "0" * 64)})
        return (await scan(tmp_path, cache=cache)).galleries[0].files[0].sha256

    assert await hash_with(signature) == "0" * 64
    assert await hash_with(signature._replace(**{field: 1})) == sha256(file)


async def test_the_hash_of_a_file_written_just_now_is_not_cached(tmp_path):
    file, cache = write_gallery(tmp_path / "Book [1]", 1) / "1.jpg", MemoryHashCache()
    await scan(tmp_path, cache=cache)
    assert await cache.lookup([str(file)]) == {}


@pytest.mark.parametrize(
    ("target", "call"),
    [(READ, 2), ("anyio.from_thread.check_cancelled", 1)],
    ids=["before", "during"],
)
async def test_a_file_that_changes_before_or_during_its_read_is_held_back(
    tmp_path, strike, target, call
):
    file = write_gallery(tmp_path / "Book [1]", {"1.jpg": bytes(3 << 20)}) / "1.jpg"
    strike(target, "before", lambda: os.utime(file, (1, 1)), call)
    result = await scan(tmp_path)
    assert (result.galleries, result.held_back[0].cause) == ([], "1.jpg changed during the pass")


async def test_the_memory_cache_evicts_the_least_recently_used():
    cache, entry = MemoryHashCache(capacity=2), (Signature(0, 0, 0, 0, 0), "hash")
    await cache.record({"a": entry, "b": entry})
    await cache.lookup(["a"])
    await cache.record({"c": entry})
    assert set(await cache.lookup(["a", "b", "c"])) == {"a", "c"}


async def test_a_callers_cache_is_used_even_while_it_is_empty(tmp_path, no_racy_window):
    class Cache(dict):
        async def lookup(self, paths):
            return {path: self[path] for path in paths if path in self}

        async def record(self, hashes):
            self.update(hashes)

    file, cache = write_gallery(tmp_path / "Book [1]", 1) / "1.jpg", Cache()
    await scan(tmp_path, cache=cache)
    assert cache[str(file)][1] == sha256(file)
