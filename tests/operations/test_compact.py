"""`compact` keeps only the current revision, and is safe against kills and other writers."""

import json
import signal
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import h2hdb
import pytest

from support import wait_until
from support.checker import signatures
from support.disks import fill_disk
from support.galleries import page

CORE = "h2hdb:H2HDB"
COMPACTION = "h2hdb_ingest.catalog.compaction"


@pytest.fixture
def no_waits(monkeypatch):
    """Skip the wait for a downloader, since there is none."""
    monkeypatch.setattr("h2hdb_ingest.operations.compact._DOWNLOADER_POLL_SECONDS", 0)


@pytest.fixture
def with_history(library):
    """History, spam, a duplicate, a held-back gallery, both queues, and repeat downloads."""
    month_ago = f"{datetime.now(UTC) - timedelta(30):%Y-%m-%d %H:%M}"
    for gid in (1, 2, 3):
        info = {"tags": f"artist:{gid}", "uploaded": month_ago, "downloaded": month_ago}
        library.add(f"Book [{gid}]", [gid, "advert"], **info)
    library.add("A duplicate [4]", [3], title="")
    *_, broken = library.add_many(3, first=5)
    library.sync()
    library.remove("Book [5]", queues=5)
    (broken / "galleryinfo.txt").write_text("")
    (library.downloads / "Book [1]" / "1.jpg").write_bytes(page("newer"))
    library.sync()
    library.core.request_download(90, "https://example.invalid/g/90")
    library.expected_downloads.add(90)
    for gid in (6, 91):
        library.core.request_gallery_deletion(gid)
    library.core.record_accepted_submission(2)
    assert library.core.get_pending_redownload_gids() == [1, 3]
    return library


@pytest.fixture(params=["delete", "wal"])
def journal_mode(request, library):
    library.query(library.config.sqlite_path, f"PRAGMA journal_mode = {request.param}")
    return request.param


def current_state(library):
    return {
        "publications": library.publications(),
        "sources": library.sources(),
        "files": {name: library.files(name) for name in library.sources()},
        "downloads": {r.gid: r.url for r in library.core.get_download_requests()},
        "deletions": sorted(library.core.get_gallery_deletion_requests()),
        "due": sorted(library.core.get_pending_redownload_gids()),
        "komga": signatures(library.komga),
        "books": set(library.store.glob("*.cbz")),
    }


def into(library, other):
    (file := library.home / "core.json").write_text(json.dumps(other.settings["core"]))
    return "compact", "--into", file


def switch_to(library, other):
    library.settings["core"], library.core = other.settings["core"], other.core
    library.configure("core")


def leftovers(library):
    return {path.name for path in library.config.sqlite_path.parent.iterdir()} - {"catalog.sqlite3"}


@pytest.mark.slow
def test_the_current_revision_stays_and_the_old_file_is_kept(with_history, no_waits):
    catalog, before = with_history.config.sqlite_path, current_state(with_history)
    catalog.chmod(0o640)
    inode, revision = catalog.stat().st_ino, with_history.revision
    done = with_history.call("compact")
    assert (done.returncode, f"kept as {catalog}.old" in done.stdout) == (0, True), done.stderr
    assert (current_state(with_history), with_history.revision, leftovers(with_history)) == (
        before,
        1,
        {"catalog.sqlite3.old"},
    )
    assert catalog.stat().st_ino == inode
    old = with_history.config.with_sqlite(f"{catalog}.old")
    assert h2hdb.H2HDB(old.core).get_catalog_revision().revision == revision
    assert {stat.S_IMODE(path.stat().st_mode) for path in (catalog, old.sqlite_path)} == {0o640}
    sizes = with_history.answer("status")["catalog"]
    assert (sizes["history_bytes"], sizes["backup_bytes"] > sizes["bytes"]) == (0, True)

    assert with_history.call("compact").returncode == 0
    summary = with_history.sync()
    assert (summary.books_built, summary.komga_changes, with_history.revision) == (0, 0, 1)
    assert with_history.core.claim_download_turn(lease_seconds=5)


@pytest.mark.slow
def test_an_open_connection_reads_on_and_nothing_is_damaged(with_history, journal_mode, no_waits):
    catalog, view = with_history.config.sqlite_path, "SELECT * FROM todelete_rm_commands"
    with_history.query(catalog, "VACUUM")
    with closing(sqlite3.connect(catalog)) as reader:
        before = reader.execute(view).fetchall(), current_state(with_history)
        done = with_history.cli("compact", "--json")
        assert done.returncode == 0, done.stderr
        assert (reader.execute(view).fetchall(), current_state(with_history)) == before
        assert catalog.stat().st_size == json.loads(done.stdout)["bytes_after"]
        with_history.core.request_gallery_deletion(7)
        assert len(reader.execute(view).fetchall()) == len(before[0]) + 1
        with_history.add("New [8]")
        assert (with_history.sync().books_built, with_history.revision) == (1, 2)
        assert reader.execute("PRAGMA journal_mode").fetchone() == (journal_mode,)
    for path in (catalog, f"{catalog}.old"):
        assert with_history.query(path, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.slow
def test_the_last_requests_are_copied_under_a_lock_that_has_no_gap(
    with_history, journal_mode, no_waits, strike
):
    catalog, attempts = with_history.config.sqlite_path, []

    def request():
        with_history.core.request_download(92)
        with_history.core.request_gallery_deletion(93)

    def try_to_write():
        # From another process, which would get in if this one had dropped its POSIX locks.
        code = f"import sqlite3; sqlite3.connect({str(catalog)!r}, 0).execute('BEGIN IMMEDIATE')"
        attempts.append(subprocess.run([sys.executable, "-c", code], capture_output=True).stderr)

    strike(f"{COMPACTION}._overwrite", "before", request)
    strike(f"{COMPACTION}.copy_requests", "before", try_to_write, 2)
    strike(f"{COMPACTION}._write_backup", "after", try_to_write)
    assert with_history.call("compact").returncode == 0
    state = current_state(with_history)
    assert (92 in state["downloads"], 93 in state["deletions"]) == (True, True)
    assert [b"database is locked" in error for error in attempts] == [True, True]


@pytest.mark.slow
def test_a_catalog_in_wal_mode_may_have_any_page_size(with_history, no_waits):
    with closing(sqlite3.connect(with_history.config.sqlite_path)) as catalog:
        catalog.executescript("PRAGMA page_size = 8192; VACUUM; PRAGMA journal_mode = WAL")
    assert (with_history.call("compact").returncode, with_history.revision) == (0, 1)


@pytest.mark.slow
def test_a_reader_that_never_ends_leaves_the_old_catalog(
    with_history, no_waits, strike, monkeypatch
):
    monkeypatch.setattr(f"{COMPACTION}.BUSY_SECONDS", 0.1)
    catalog, revision = with_history.config.sqlite_path, with_history.revision
    with closing(sqlite3.connect(catalog, check_same_thread=False)) as reader:
        begin = "BEGIN; SELECT * FROM sqlite_master"
        strike(f"{COMPACTION}._write_backup", "after", lambda: reader.executescript(begin))
        strike(f"{COMPACTION}.remove_temporary_files", "before", reader.rollback, 2)
        done = with_history.call("compact")
    assert (done.returncode, "locked by another program" in done.stderr) == (1, True)
    assert (with_history.revision, leftovers(with_history)) == (revision, set())


def test_into_moves_the_catalog_to_mariadb_and_back(with_history, new_library, mariadb):
    before = current_state(with_history)
    for other in (new_library(mariadb), new_library()):
        done = with_history.call(*into(with_history, other))
        assert done.returncode == 0, done.stderr
        assert current_state(with_history) == before
        assert "not empty" in with_history.call(*into(with_history, other)).stderr
        switch_to(with_history, other)
        assert current_state(with_history) == before
        if with_history.config.sqlite_path is None:
            assert "--into" in with_history.call("compact").stderr
    assert (with_history.sync().books_built, with_history.revision) == (0, 1)


@pytest.mark.slow
def test_a_kept_book_and_a_lost_index_cost_no_build(library, no_waits):
    for downloaded in ("2024-01-01 00:00", "2025-01-01 00:00"):
        library.add("Book [1]", downloaded=downloaded)
        library.sync()
    for _ in range(2):
        library.config.index_path.unlink()
        assert library.call("compact").returncode == 0
    assert (library.sync().books_built, library.revision) == (0, 1)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("handed_over", [False, True])
def test_it_refuses_while_a_downloader_holds_or_awaits_a_turn(with_history, handed_over):
    turn = with_history.core.claim_download_turn(lease_seconds=300)
    if handed_over:
        with_history.core.finish_download_turn(turn, with_history.core.request_download(8))
    state, done = with_history.core.get_gallery_ingest_state(), with_history.call("compact")
    assert (done.returncode, "downloader" in done.stderr, leftovers(with_history)) == (
        4,
        True,
        set(),
    )
    assert with_history.core.get_gallery_ingest_state() == state


def test_it_refuses_what_it_cannot_do_safely(library, new_library):
    assert "No pass has published" in library.call("compact").stderr
    library.add_many(1)
    library.sync()
    assert "itself" in library.call(*into(library, library)).stderr
    (other := new_library()).core.request_download(7)
    assert "not empty" in library.call(*into(library, other)).stderr
    assert library.core.claim_download_turn(lease_seconds=5)


@pytest.mark.slow
def test_catalogs_that_differ_are_not_switched(with_history):
    before = current_state(with_history), with_history.revision
    with_history.query(
        with_history.config.index_path, "UPDATE published SET friendly_name = gid || '.cbz'"
    )
    done = with_history.call("compact")
    assert (done.returncode, "publications of the new catalog differ" in done.stderr) == (1, True)
    assert ((current_state(with_history), with_history.revision), leftovers(with_history)) == (
        before,
        set(),
    )


@pytest.mark.slow
def test_no_request_is_lost_beside_the_service_and_a_busy_writer(with_history, journal_mode):
    with_history.configure("resident", poll_seconds=0.2, settle_seconds=0)
    service = with_history.start()
    service.wait_for("Pass done")
    compacting, accepted, errors = with_history.start("compact"), set(), set()

    def request_all_the_while():
        for gid in range(1000, 1_000_000):
            try:
                accepted.add(with_history.core.request_download(gid).gid)
            except sqlite3.OperationalError as error:
                errors.add(str(error))
            if stop.wait(0.05):
                return

    stop, writer = threading.Event(), threading.Thread(target=request_all_the_while)
    writer.start()
    try:
        assert compacting.wait(120) == 0, compacting.log.read_text()
    finally:
        stop.set()
        writer.join()
    assert errors <= {"database is locked"}
    with_history.expected_downloads |= accepted
    with_history.add("New [8]")
    wait_until(lambda: "New [8].cbz" in with_history.komga_names())
    service.wait_for("Pass done", 2)
    assert (service.stop(), service.logged("Pass failed")) == (0, [])
    with_history.sync()


@pytest.mark.parametrize(
    "fault",
    [
        [f"{CORE}.seal_catalog_build", "after", 1],
        ["h2hdb_ingest.store.copies:Copies.forget_revision", "after", 1],
        [f"{COMPACTION}._write_backup", "after", 1],
        [f"{COMPACTION}._overwrite", "after", 1],
    ],
    ids=["staged", "store let go", "old one kept", "overwritten"],
)
@pytest.mark.slow
def test_a_kill_leaves_one_whole_catalog(with_history, journal_mode, no_waits, fault):
    before = current_state(with_history)
    assert with_history.start("compact", fault=[*fault, "SIGKILL"]).wait(60) == -signal.SIGKILL
    assert current_state(with_history) == before
    with_history.add("New [8]")
    assert with_history.sync().books_built == 1
    assert (with_history.call("compact").returncode, leftovers(with_history)) == (
        0,
        {"catalog.sqlite3.old"},
    )


@pytest.mark.slow
@pytest.mark.parametrize("step", ["seal_catalog_build", "request_gallery_deletion"])
def test_a_killed_into_can_be_run_again(with_history, new_library, step):
    before, command = current_state(with_history), into(with_history, other := new_library())
    assert (
        with_history.start(*command, fault=[f"{CORE}.{step}", "after", 1, "SIGKILL"]).wait(60) < 0
    )
    assert with_history.call(*command).returncode == 0
    switch_to(with_history, other)
    assert current_state(with_history) == before


@pytest.mark.slow
def test_an_unfinished_builds_books_are_not_held_for_ever(with_history, no_waits):
    with_history.add("New [8]")
    with_history.start("--once", fault=[f"{CORE}.seal_catalog_build", "after", 1, "SIGKILL"]).wait(
        60
    )
    assert with_history.call("compact").returncode == 0
    assert (with_history.sync().books_built, with_history.state("SELECT * FROM protections")) == (
        0,
        [],
    )


@pytest.mark.slow
@pytest.mark.parametrize("step", ["create_temporary_catalog", "_overwrite", "_write_backup"])
def test_a_full_disk_leaves_the_old_catalog(library, journal_mode, small_disk, strike, step):
    empty = (catalog := library.config.sqlite_path).read_bytes()
    small_disk(catalog.parent, "12m")
    catalog.write_bytes(empty)
    library.add_many(1)
    library.sync()
    ballast, when = catalog.with_name("ballast"), "after" if step == "_write_backup" else "before"
    strike(f"{COMPACTION}.{step}", when, lambda: fill_disk(ballast, spare=100_000))
    done = library.call("compact")
    assert (done.returncode, "full" in done.stderr, leftovers(library)) == (1, True, {"ballast"})
    ballast.unlink()
    assert library.query(catalog, "PRAGMA integrity_check") == [("ok",)]
    assert library.sync().publications == 1
    assert library.core.get_gallery_ingest_state().phase is h2hdb.GalleryIngestPhase.ready
