"""The overview's verdict, figures and advice, and the page that the service serves itself."""

import os
import signal
import socket
import subprocess

import httpx
import pytest

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.resident.process import heartbeat_file
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.runtime.words import byte_size
from support import wait_until
from support.web import TOKEN, Web, text_of


def verdict(web):
    return web.page("/").find_class("verdict")[0]


def run_as_printed(web, word):
    [command] = wait_until(lambda: web.page("/").xpath("//code[contains(., $w)]/text()", w=word))
    done = subprocess.run(["sh", "-c", command], env={}, cwd="/", capture_output=True, text=True)
    assert done.returncode == 0, (command, done.stderr)


async def test_an_import_without_the_service_is_no_fault(library):
    library.add_many(1)
    library.store.mkdir()
    web, progress = Web(library), Progress()
    progress.begin("reading", 30, "galleries")
    async with heartbeat_file(Catalog(library.config), progress, "once"):
        running = verdict(web)
    assert (running.findtext(".//h1"), "good" in running.classes) == ("A scan is running", True)
    assert "bad" in verdict(web).classes


def test_a_long_error_has_a_short_headline_and_its_commands_are_code(library):
    library.add_many(1)
    library.sync()
    library.config.sqlite_path.write_bytes(b"")
    shown = verdict(Web(library))
    assert len(shown.findtext(".//h1")) <= 60
    assert str(library.config.sqlite_path) in text_of(shown) and "`" not in text_of(shown)


@pytest.mark.slow
def test_the_advice_on_disk_space_works_as_printed(library):
    library.add_many(40)
    for number in range(4):
        library.add("Changing [99]", number + 1)
        library.sync()
    library.config_file = library.config_file.rename(library.home / "it's a name.json")
    web, catalog = Web(library), library.config.sqlite_path
    run_as_printed(web, " prune ")
    assert library.answer("status")["store"]["historical"]["books"] == 0
    run_as_printed(web, " compact")
    old = catalog.with_name(f"{catalog.name}.old")
    both = byte_size(catalog.stat().st_size + old.stat().st_size)
    wait_until(lambda: f"Catalog {both}" in text_of(web.page("/")))
    run_as_printed(web, "rm ")
    assert not old.exists()


@pytest.mark.slow
def test_scan_now_takes_a_gallery_that_has_not_settled(library):
    library.configure("resident", settle_seconds=600)
    library.add("Book [1]")
    web = Web(library, command=["--web"])
    wait_until(lambda: "waiting to settle" in text_of(web.page("/")))
    web.click(web.page("/"), "Scan now")
    wait_until(lambda: "1 added" in text_of(web.page("/")))
    assert len(library.komga_names()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_the_service_restarts_its_page_and_takes_it_along_when_it_ends(library, stop):
    library.add_many(1)
    library.sync()
    web = Web(library, command=["--web"])
    assert "good" in verdict(web).classes
    web.process.wait_for("Pass done")
    [server] = web.process.workers()
    os.kill(server, signal.SIGKILL)
    web.process.wait_for("The web page stopped, and is started again")
    assert web.stranger().get("/sign-in").status_code == 200
    web.client.post("/sign-in", data={"token": TOKEN})
    [cover] = web.page("/library").xpath("//a[@class='cover']//img/@src")
    assert web.client.get(cover).headers["Content-Type"] == "image/jpeg"
    assert web.process.stop(stop) == (0 if stop == signal.SIGTERM else -stop)
    wait_until(lambda: not web.process.family())
    assert stop == signal.SIGKILL or "leaked" not in web.process.log.read_text()
    with pytest.raises(httpx.ConnectError):
        web.stranger().get("/")


@pytest.mark.slow
def test_the_service_refuses_an_address_that_is_in_use(library):
    library.add_many(1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = library.cli("--web", f"127.0.0.1:{taken.getsockname()[1]}")
    assert (done.returncode, "Cannot listen" in done.stderr) == (2, True)
    assert library.cli("--web", "--once").returncode == 2
