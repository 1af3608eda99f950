"""The resident service as a real process: it picks work up, stops cleanly, and does not die."""

import fcntl
import math
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
from PIL import Image

from support import let_files_age, wait_until
from support.downloaders import info_json, pages, write, zipped
from support.galleries import encoded, galleryinfo
from support.mariadb import MariaDB


def serve(library, **resident):
    library.configure("resident", **{"poll_seconds": 0.2, "settle_seconds": 0} | resident)
    return library.start()


def add_slow_gallery(library, name):
    slow = encoded(Image.new("RGB", (3000, 4000), "teal"), "PNG")
    return library.add(name, {f"{number}.png": slow + b"%d" % number for number in range(25)})


def has_temporary_file(library):
    return list(library.store.glob(".h2hdb-ingest-artifact-*"))


@pytest.mark.slow
def test_it_picks_up_what_is_added_changed_and_removed(library):
    library.add("shelf/First [1]")
    service = serve(library, settle_seconds=0.5)
    wait_until(lambda: library.komga_names() == {"First [1].cbz"})
    library.add("shelf/new/Second [2]")
    wait_until(lambda: "Second [2].cbz" in library.komga_names())
    (library.downloads / "shelf/First [1]/galleryinfo.txt").write_text(galleryinfo(title="Edited"))
    wait_until(lambda: library.publications()[1].title == "Edited")
    library.remove("shelf/new", queues=2)
    wait_until(lambda: library.komga_names() == {"First [1].cbz"})
    assert service.workers() == []
    assert service.stop() == 0
    assert service.logged("Pass failed") == []


@pytest.mark.slow
def test_it_sees_a_gallery_being_emptied_in_place(library):
    _, emptied = library.add_many(2)
    let_files_age()
    service = serve(library)
    service.wait_for("Pass done")
    for file in list(emptied.iterdir()):
        file.unlink()
    wait_until(lambda: library.komga_names() == {"Book [1].cbz"})
    assert service.stop() == 0


@pytest.mark.slow
def test_it_sees_an_unwatched_gallery_leave_whatever_its_name(library, in_every_process):
    in_every_process("import h2hdb_ingest.steps.scan as s; s.WATCHED_FOLDERS = 2")
    library.configure("paths", other_formats=True)
    library.add("shelf/Stays [1]")
    leaves = write(library.downloads / "shelf/Leaves", {"info.json": info_json(2)} | pages(1, 2))
    service = serve(library)
    service.wait_for("Pass done")
    let_files_age()
    leaves.rename(library.home / "away")
    wait_until(lambda: library.komga_names() == {"Stays [1].cbz"})
    assert service.stop() == 0


@pytest.mark.slow
def test_a_folder_that_is_replaced_under_its_name_is_watched_again(library):
    library.configure("paths", local_books=True)
    write(library.downloads, {"Saga/Old/One.cbz": zipped(pages(1))})
    write(library.home, {"Saga/Old/Two.cbz": zipped(pages(2))})
    serve(library).wait_for("Pass done")
    let_files_age()
    (library.downloads / "Saga").rename(library.home / "away")
    (library.home / "Saga").rename(library.downloads / "Saga")
    wait_until(lambda: library.komga_names() == {"Two.cbz"})
    let_files_age()
    write(library.downloads, {"Saga/Old/Three.cbz": zipped(pages(3))})
    wait_until(lambda: library.komga_names() == {"Two.cbz", "Three.cbz"})


@pytest.mark.slow
def test_a_file_that_is_not_imported_is_listed_while_it_is_there(library):
    library.add_many(1)
    serve(library).wait_for("Pass done")
    let_files_age()
    (novel := library.downloads / "Novel.epub").write_bytes(b"PK")
    wait_until(lambda: library.answer("status")["not_imported"]["total"] == 1)
    novel.unlink()
    wait_until(lambda: library.answer("status")["not_imported"]["total"] == 0)


@pytest.mark.slow
def test_a_name_that_is_not_utf_8_does_not_end_the_watch(library):
    library.add_many(1)
    service = serve(library)
    service.wait_for("Pass done")
    (library.downloads / os.fsdecode(b"\x83A.txt")).touch()
    service.wait_for("Pass done", 2)
    library.add("New [2]")
    wait_until(lambda: "New [2].cbz" in library.komga_names())
    assert service.stop() == 0


@pytest.mark.slow
def test_removing_a_page_restarts_the_settling_time(library):
    folder = library.add("Book [1]")
    let_files_age()
    library.sync()
    (folder / "1.jpg").unlink()
    summary = library.sync(settle=600)
    assert summary.books_built == 0
    assert summary.next_work_at == pytest.approx(folder.stat().st_mtime + 600, abs=1)


@pytest.mark.slow
def test_a_stop_while_books_wait_for_the_lock_keeps_them(library):
    library.add_many(1)
    fault = ["h2hdb_ingest.steps.build_books:_Builder.record", "before", 1, "SIGSTOP"]
    process = library.start("--once", fault=fault)
    process.wait_until_paused()
    with (library.store / ".h2hdb-cbz-state.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
        process.wait_for("Stopping")
    assert process.wait(60) == 1
    assert library.sync().books_built == 0


def test_a_gallery_waits_until_it_stops_changing(library):
    library.add("Restless [1]")
    assert library.sync(settle=60).next_work_at < math.inf
    assert (library.publications(), library.held_back()) == ({}, {})
    assert library.sync().publications == 1


@pytest.mark.slow
def test_the_periodic_scan_carries_on_where_watching_fails(library, in_every_process):
    in_every_process(
        "import watchfiles.main\n"
        "def refuse(*_): raise OSError('OS file watch limit reached')\n"
        "watchfiles.main.RustNotify = refuse"
    )
    library.add_many(1)
    service = serve(library, periodic_scan_seconds=0.5)
    service.wait_for("Pass done")
    library.add("New [2]")
    wait_until(lambda: "New [2].cbz" in library.komga_names())
    assert len(service.logged("Cannot watch the download folder")) == 1


def test_watches_do_not_grow_with_the_library(library, monkeypatch):
    monkeypatch.setattr("h2hdb_ingest.steps.scan.WATCHED_FOLDERS", 4)
    library.without_books().add_many(10)
    library.add("shelf/Newest [99]")
    watched = library.sync().folders_to_watch
    assert len(watched) == 4
    assert {"", "shelf", "shelf/Newest [99]"} < set(watched)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "flags", "exit_code"), [(signal.SIGTERM, [], 0), (signal.SIGINT, ["--once"], 1)]
)
def test_a_signal_stops_it_mid_book_and_frees_the_lease(library, stop, flags, exit_code):
    add_slow_gallery(library, "Slow [1]")
    library.add("Quick [2]")
    library.configure("resident", settle_seconds=0)
    library.configure("paths", cbz_workers=2)
    process = library.start(*flags)
    process.wait_for("Book built")
    os.killpg(process.pid, stop)
    assert process.wait(60) == exit_code
    assert "Traceback" not in process.log.read_text()
    wait_until(lambda: not process.family())
    assert not has_temporary_file(library)
    assert wait_until(
        lambda: library.core.claim_gallery_ingest(lease_seconds=1, periodic_scan=True)
    )
    assert library.state("SELECT gid FROM artifacts") == [(2,)]


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(("grace", "signals"), [(0.1, 1), (3600, 2)])
def test_a_stuck_call_ends_with_the_grace_or_a_second_signal(
    library, in_every_process, tmp_path, grace, signals
):
    stuck = tmp_path / "stuck"
    in_every_process(
        "import time, h2hdb, h2hdb_ingest.resident.process as process\n"
        f"process._GRACE_SECONDS = {grace}\n"
        f"def stick(*_, **__): open('{stuck}', 'w'); time.sleep(3600)\n"
        "h2hdb.H2HDB.claim_gallery_ingest = stick"
    )
    library.add_many(1)
    service = serve(library)
    wait_until(stuck.exists)
    for _ in range(signals):
        service.send_signal(signal.SIGTERM)
        service.wait_for("Stopping")
    assert service.wait(60) == 0


@pytest.mark.slow
def test_no_worker_outlives_a_killed_service(library):
    add_slow_gallery(library, "Slow [1]")
    service = serve(library)
    wait_until(lambda: has_temporary_file(library))
    assert service.workers()
    service.kill()
    wait_until(lambda: not service.family())
    assert not list(library.store.glob("*.cbz"))


@pytest.mark.slow
def test_a_killed_worker_costs_one_book_until_the_next_pass(library):
    add_slow_gallery(library, "Slow [1]")
    library.add("Quick [2]")
    library.configure("paths", cbz_workers=1)
    service = serve(library, periodic_scan_seconds=1)
    wait_until(lambda: has_temporary_file(library))
    os.kill(service.workers()[0], signal.SIGKILL)
    assert "worker died" in service.wait_for("Gallery held back")["cause"]
    for number in range(1, 25):
        (library.downloads / "Slow [1]" / f"{number}.png").unlink()
    first = service.wait_for("Pass done")
    assert (first["publications"], first["held_back"]) == (1, 1)
    assert service.wait_for("Pass done", 2)["publications"] == 2
    assert not has_temporary_file(library)


@pytest.mark.slow
def test_a_new_service_is_healthy_before_its_first_turn(library):
    library.add_many(1)
    first_turn = "h2hdb_ingest.resident.service._Service._take_turn"
    library.start(fault=[first_turn, "before", 1, "SIGSTOP"]).wait_until_paused()
    assert library.cli("health").stdout == "healthy: idle\n"


@pytest.mark.slow
def test_it_survives_a_lost_mount_and_health_reports_it(library):
    library.add_many(1)
    assert library.cli("health").stdout == "unhealthy: the service is not running\n"
    service = serve(library, periodic_scan_seconds=0.5)
    service.wait_for("Pass done")
    assert library.cli("health").returncode == 0
    away = (library.downloads / "Book [1]").rename(library.home / "away")
    failures = [service.wait_for("Pass failed", count) for count in (1, 2, 3)]
    assert "There is no gallery" in failures[0]["cause"]
    assert [failure["retry_in_seconds"] for failure in failures] == [0.2, 0.4, 0.8]
    wait_until(lambda: "passes in a row failed" in library.cli("status").stdout)
    assert library.cli("health").returncode == 1
    away.rename(library.downloads / "Book [1]")
    service.wait_for("Recovered")
    library.check()


@pytest.mark.slow
@pytest.mark.parametrize("disk", ["store", "komga", "catalog", "index"])
def test_it_survives_a_full_disk(library, small_disk, empty_catalog, disk):
    small_disk(library.home / disk)
    shutil.copy(empty_catalog, library.config.sqlite_path)
    library.configure("paths", index_path=library.home / "index" / "index.sqlite3")
    library.add_many(1)
    library.sync()
    ballast = library.home / disk / "ballast"
    with pytest.raises(OSError, match="No space"):
        ballast.write_bytes(bytes(5 << 20))
    library.add("New [2]")
    service = serve(library)
    cause = service.wait_for("Pass failed")["cause"]
    assert str(library.home / disk) in cause
    assert "full" in cause
    assert "Book [1].cbz" in library.komga_names()
    ballast.unlink()
    service.wait_for("Recovered")
    library.check()
    assert set(library.publications()) == {1, 2}


@pytest.mark.slow
def test_it_waits_out_a_locked_sqlite(library):
    library.add_many(1)
    service = serve(library)
    service.wait_for("Pass done")
    with closing(sqlite3.connect(library.config.sqlite_path, timeout=30)) as reader:
        reader.execute("BEGIN EXCLUSIVE")
        library.add("New [2]")
        assert library.cli("health").returncode == 0
    wait_until(lambda: "New [2].cbz" in library.komga_names())
    assert service.poll() is None


def test_it_survives_a_restart_of_mariadb(new_library, request):
    server = MariaDB("--innodb-flush-log-at-trx-commit=0")
    request.addfinalizer(server.close)
    library = new_library(server)
    library.add_many(1)
    service = serve(library)
    service.wait_for("Pass done")
    server.stop()
    library.add("New [2]")
    assert f"127.0.0.1:{server.port}" in service.wait_for("Pass failed")["cause"]
    assert library.cli("health").returncode == 1
    server.start()
    service.wait_for("Recovered")
    library.check()
    assert set(library.publications()) == {1, 2}


@pytest.mark.slow
def test_it_survives_a_lost_lease(library):
    library.add_many(1)
    library.configure(
        "resident", lease_seconds=3, heartbeat_seconds=1, poll_seconds=0.2, settle_seconds=0
    )
    service = library.start(fault=["h2hdb:H2HDB.seal_catalog_build", "after", 1, "SIGSTOP"])
    service.wait_until_paused()
    wait_until(lambda: library.core.claim_gallery_ingest(lease_seconds=1, periodic_scan=True))
    service.send_signal(signal.SIGCONT)
    assert "lease" in service.wait_for("Pass failed")["cause"]
    service.wait_for("Recovered")
    library.check()


@pytest.mark.slow
def test_the_heartbeat_carries_a_pass_beyond_the_lease(library, strike):
    library.add_many(1)
    library.configure("resident", lease_seconds=3, heartbeat_seconds=0.2)
    renewals = []
    strike("h2hdb:H2HDB.renew_gallery_ingest", "after", lambda: renewals.append(1), None)
    linger = lambda: wait_until(lambda: len(renewals) > 18)  # noqa: E731
    strike("h2hdb_ingest.komga.projection.place_copy", "before", linger)
    assert library.sync().publications == 1
