"""The estimates that a long pass reports, and the work that a short pass skips."""

import os
import signal

import h2hdb
import pytest

from h2hdb_ingest.runtime.progress import Progress
from support import let_files_age, wait_until


def test_the_time_left_follows_the_work_and_not_the_count(monkeypatch):
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    progress = Progress(later_galleries=1200)
    progress.begin("building books", 10, "books", work=1000)
    now[0] = 3600
    progress.advance(1, work=250)
    assert progress.amount == "1 of 10 books, 1,200 more galleries to follow, about 3 hours left"


@pytest.mark.slow
def test_status_shows_counts_and_space_and_the_log_warns_before_a_file_is_read(
    library, small_disk, in_every_process
):
    small_disk(library.store)
    for gid in (1, 2, 3):
        library.add(f"Book [{gid}]", {"film.bin": os.urandom(8 << 20)})
    in_every_process(
        "import time, h2hdb_ingest.scan.hashing as h; h._read_all = lambda _: time.sleep(3600)"
    )
    running = library.start("--once")
    assert running.wait_for("This pass may not fit on the disk")["path"] == str(library.store)
    wait_until(lambda: "reading 0 of 3 galleries" in library.call("status").stdout)
    assert f"{library.store}: needs about 6.3 MB of the" in library.call("status").stdout
    store, _ = library.answer("status")["running"]["once"]["space"]
    assert store["needed"] > store["free"]
    running.stop(signal.SIGKILL)


def test_a_downloader_does_not_wait_for_old_builds_to_be_pruned(library, strike):
    library.add_many(1)
    library.sync()
    library.add("New [2]")
    phases, state = [], library.core.get_gallery_ingest_state
    strike("h2hdb:H2HDB.prune_catalog_build", "before", lambda: phases.append(state().phase))
    library.sync()
    assert phases == [h2hdb.GalleryIngestPhase.ready]


def _lose_a_book(library):
    library.artifact(1).unlink()
    (library.komga / "Book [1].cbz").unlink()


@pytest.mark.parametrize(
    ("change", "plans"),
    [
        (lambda library: None, 0),
        (lambda library: library.add("New [3]"), 1),
        (lambda library: library.remove("Book [2]", queues=2), 1),
        (lambda library: library.configure("paths", max_image_short_side=8), 1),
        (_lose_a_book, 1),
    ],
)
def test_a_plan_is_reused_until_something_changes(library, strike, aged_files, change, plans):
    library.add_many(2)
    library.sync()
    change(library)
    drawn = []
    strike("h2hdb_ingest.index.plan:Plan.deduplicate", "before", lambda: drawn.append(1), None)
    library.sync()
    assert len(drawn) == plans


@pytest.mark.slow
def test_a_kill_in_a_bulk_scan_leaves_an_index_that_works(library, in_every_process):
    in_every_process("import h2hdb_ingest.index.scan as f; f._BULK_FILES = 0")
    library.add_many(2)
    let_files_age()
    library.start("--once", fault=["h2hdb_ingest.sync.scan_downloads", "after", 1, "SIGKILL"]).wait(
        60
    )
    query = "SELECT count(*) FROM sqlite_master WHERE name = 'files_by_hash'"
    assert library.query(library.config.index_path, query) == [(0,)]
    assert library.call("report", "--output", library.home / "report.html").returncode == 0
    assert library.sync().files_hashed == 0


def test_the_schema_is_checked_in_full_only_when_it_may_have_changed(library, strike):
    library.add_many(1)
    library.sync()
    checks = []
    strike("h2hdb:H2HDB.check_compatibility", "before", lambda: checks.append(1), None)
    assert [library.call("--once").returncode for _ in range(2)] == [0, 0]
    assert len(checks) == 1
    library.query(library.config.sqlite_path, "DROP TABLE catalog_source_galleries")
    assert library.call("--once").returncode == 2
