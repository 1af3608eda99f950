"""`health`, `status`, the API, the metrics and the overview agree, and name the real cause."""

import os
import re
import signal
import threading
import time
from contextlib import suppress

import pytest

from h2hdb_ingest.runtime import tasks
from support import REPOSITORY, free_port, let_files_age, wait_until
from support.disks import fill_disk
from support.galleries import galleryinfo
from support.mariadb import MariaDB
from support.web import Web, text_of

slow = pytest.mark.slow


def serve(library, **resident):
    library.configure("resident", **{"poll_seconds": 0.2, "settle_seconds": 0} | resident)
    service = library.start()
    service.wait_for("Pass done")
    return service


def conditions(web):
    return web.client.get("/api/status").json()["health"]["conditions"]


def assert_all_say(web, level, name, words):
    """Wait until the worst condition is this one, then check that every view shows it."""

    def has_come():
        worst = conditions(web)[:1]
        return [(each["level"], each["name"], words in str(each)) for each in worst] == [
            (level, name, True)
        ]

    wait_until(has_come)
    probe, status = web.library.call("health"), web.library.call("status")
    assert (probe.returncode, probe.stdout.count("\n")) == (level == "unhealthy", 1)
    assert words in probe.stdout and words in status.stdout + status.stderr
    if name != "catalog":
        health = web.library.answer("status")["health"]
        assert (health["healthy"], health["conditions"][0]["name"]) == (level != "unhealthy", name)
    metrics = web.client.get("/metrics").text
    assert f"h2hdb_ingest_healthy {float(level != 'unhealthy')}" in metrics
    assert f'h2hdb_ingest_condition{{level="{level}",name="{name}"}} 1.0' in metrics
    [verdict] = web.page("/").find_class("verdict")
    assert words.lower() in text_of(verdict).lower() and "All is well" not in text_of(verdict)


def assert_all_is_well(web):
    wait_until(lambda: not conditions(web) and "All is well" in text_of(web.page("/")))
    assert web.library.call("health").returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["download_folder", "store", "catalog"])
def test_what_goes_away_under_an_idle_service_is_named(library, name):
    library.add_many(1)
    service, web = serve(library), Web(library)
    assert_all_is_well(web)
    paths = {"download_folder": library.downloads, "store": library.store}
    path = paths.get(name, library.config.sqlite_path)
    away = path.rename(library.home / "away")
    service.wait_for("Pass failed")
    assert_all_say(web, "unhealthy", name, str(path))
    assert "not running" not in text_of(web.page("/")) + library.call("status").stdout
    away.rename(path)
    assert_all_is_well(web)


@slow
def test_a_folder_that_comes_back_ends_the_back_off_and_is_watched(library, in_every_process):
    in_every_process(
        "import h2hdb_ingest.resident.service as s\n"
        "back_off = s._Service._back_off\n"
        "async def for_long(self, error):\n"
        "    self._progress.failures = 16; await back_off(self, error)\n"
        "s._Service._back_off = for_long"
    )
    library.add_many(1)
    service = serve(library)
    away = library.downloads.rename(library.home / "away")
    assert service.wait_for("Pass failed")["retry_in_seconds"] == 300
    wait_until(lambda: "passes in a row" in library.call("status").stdout)
    library.downloads.mkdir()
    (away / "Book [1]").rename(library.downloads / "Book [1]")
    service.wait_for("Recovered")
    library.add("New [2]")
    wait_until(lambda: "New [2].cbz" in library.komga_names())


@slow
def test_a_lost_komga_folder_is_named_until_a_pass_fills_it_again(library):
    library.add_many(1)
    service, web = serve(library), Web(library)
    service.send_signal(signal.SIGSTOP)
    library.komga.rename(library.home / "away")
    assert_all_say(web, "unhealthy", "komga_folder", str(library.komga))
    service.send_signal(signal.SIGCONT)
    assert_all_is_well(web)
    assert library.komga_names() == {"Book [1].cbz"}


@slow
def test_a_store_too_full_for_the_heartbeat_is_named(library, small_disk):
    small_disk(library.store)
    library.add_many(1)
    library.sync()
    with suppress(OSError):
        (library.store / "ballast").write_bytes(bytes(5 << 20))
    library.configure("resident", poll_seconds=0.2)
    library.start().wait_for("Pass failed")
    assert_all_say(web := Web(library), "unhealthy", "store", "No space left")
    (library.store / "ballast").unlink()
    assert_all_is_well(web)


@slow
def test_a_store_that_fills_up_is_named_before_the_heartbeat_is_stale(library, small_disk):
    small_disk(library.store)
    library.add_many(1)
    serve(library)
    assert_all_is_well(web := Web(library))
    fill_disk(library.store / "ballast")
    assert "No space left" in library.call("health").stdout
    (library.store / "ballast").unlink()
    assert_all_is_well(web)


@slow
def test_a_refused_start_is_named_until_a_good_one(library):
    library.add_many(1)
    library.sync()
    web, away = Web(library), library.downloads.rename(library.home / "away")
    assert library.start().wait(60) == 2
    assert_all_say(web, "unhealthy", "download_folder", str(library.downloads))
    away.rename(library.downloads)
    assert_all_say(web, "unhealthy", "start", "Cannot read the download folder")
    service = serve(library)
    assert_all_is_well(web)
    service.stop(signal.SIGKILL)
    assert_all_say(web, "unhealthy", "service", "the service is not running")
    library.configure("paths", unknown=1)
    wait_until(lambda: "paths.unknown" in text_of(web.page("/").find_class("verdict")[0]))


@slow
def test_a_frozen_mariadb_is_named_and_every_command_exits(new_library, request):
    server = MariaDB("--innodb-flush-log-at-trx-commit=0")
    request.addfinalizer(server.close)
    request.addfinalizer(lambda: server.send_signal(signal.SIGCONT))
    library = new_library(server)
    library.add_many(1)
    serve(library)
    assert_all_is_well(web := Web(library))
    server.send_signal(signal.SIGSTOP)
    commands = ["--once"], ["status"], ["health"], ["prune", "--older-than", "0"], ["abandon"]
    processes = [library.start(*command) for command in commands]
    verify = library.start("verify")
    new_web = Web(library)
    for each in (web, new_web):
        wait_until(lambda: "h2hdb_ingest_healthy 0.0" in each.client.get("/metrics").text)  # noqa: B023
        assert f"{server.port}" in text_of(each.page("/").find_class("verdict")[0])
    for process in processes:
        assert process.wait(60) == 1
        assert "has not answered" in process.log.read_text()
    verify.wait(60)
    assert "has not answered" in verify.log.read_text()
    server.send_signal(signal.SIGCONT)
    assert_all_is_well(new_web)


async def test_probes_that_hang_do_not_pile_up():
    calls, thaw = [], threading.Event()

    def hang():
        calls.append(1)
        thaw.wait()

    for count in range(1, tasks._MAX_STUCK_PROBES + 5):
        with pytest.raises(TimeoutError):
            await tasks.probe(hang, hang, 0.001)
        wait_until(lambda: len(calls) == min(count, tasks._MAX_STUCK_PROBES))  # noqa: B023
    thaw.set()
    wait_until(lambda: not tasks._probes[hang])
    await tasks.probe(hang, hang, 60)


def test_a_folder_that_hangs_is_named(library, monkeypatch, request):
    request.addfinalizer((thaw := threading.Event()).set)
    monkeypatch.setattr("h2hdb_ingest.operations.health.has_entries", lambda _: thaw.wait())
    monkeypatch.setattr("h2hdb_ingest.operations.health._FOLDER_SECONDS", 0.01)
    assert f"unhealthy: {library.downloads} does not answer" in library.call("health").stdout


@slow
def test_a_komga_that_cannot_be_asked_to_scan_needs_attention(library):
    library.add_many(1)
    library.configure("komga", url=f"http://127.0.0.1:{free_port()}", library_id="a", api_key="b")
    serve(library)
    assert_all_say(Web(library), "attention", "komga_scan", "Komga cannot be asked to scan")


@slow
@pytest.mark.parametrize("is_mounted", [False, True])
def test_a_subfolder_that_lost_its_galleries_needs_attention(library, bind, is_mounted):
    library.add_many(1)
    shelf, disk = library.downloads / "shelf", library.home / "disk"
    shelf.mkdir(), disk.mkdir()
    if is_mounted:
        bind(shelf, disk)
    for gid in range(2, 12):
        library.add(f"shelf/Book [{gid}]", 1)
    service = serve(library)
    if is_mounted:
        bind(shelf)
    else:
        service.send_signal(signal.SIGSTOP)
        for folder in list(shelf.iterdir()):
            folder.rename(disk / folder.name)
        service.send_signal(signal.SIGCONT)
    assert_all_say(Web(library), "attention", "held_back", "has lost all its galleries")


@slow
@pytest.mark.parametrize("seen_by", ["the watch", "a pass"])
def test_an_edited_gallery_that_settles_is_waiting(library, seen_by):
    [folder] = library.add_many(1)
    library.sync()
    if seen_by == "the watch":
        let_files_age()
        library.sync()
        serve(library, settle_seconds=600)
    (folder / "galleryinfo.txt").write_text(galleryinfo(title="Edited"))
    if seen_by == "a pass":
        serve(library, settle_seconds=600)
    assert_all_say(Web(library), "waiting", "settling", "1 changed gallery waiting to settle")


@slow
def test_an_import_with_rounds_to_come_is_waiting(library, in_every_process):
    in_every_process(
        "import anyio, h2hdb_ingest.sync as sync, h2hdb_ingest.steps.instalments as i\n"
        "i.FIRST_BYTES, sync.clean_up = 5 << 20, lambda *_: anyio.sleep_forever()"
    )
    library.add_many(3)
    library.configure("resident", instalments=True, settle_seconds=0)
    library.start()
    assert_all_say(Web(library), "waiting", "instalments", "more rounds to come")


@slow
@pytest.mark.parametrize("name", [b"\x83A [2]", b"Book [1]/\x83A"])
def test_a_folder_whose_name_is_not_utf_8_causes_no_passes(library, name):
    library.add_many(1)
    library.add(os.fsdecode(name))
    service = serve(library)
    time.sleep(12)  # Only waiting can show that nothing happens.
    assert len(service.logged("Pass done")) <= 2
    library.add("New [3]")
    wait_until(lambda: "New [3].cbz" in library.komga_names())


def test_compose_passes_on_the_proxy_address_that_the_manual_names():
    compose = (REPOSITORY / "docker" / "compose.yaml").read_text()
    web = re.search(r"^  web:\n(.+\n)+", compose, re.M)[0]
    assert "FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-127.0.0.1}" in web
