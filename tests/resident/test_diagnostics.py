"""The service reports the real cause of a problem, and recovers from it."""

import math
import signal
import socket
import sqlite3
import threading
import time
from contextlib import closing, suppress

import pytest

from support import wait_until
from support.galleries import page

pytestmark = pytest.mark.slow


def test_a_gallery_that_keeps_changing_waits_longer_each_time(library, monkeypatch):
    folder, start, books = library.add("Book [1]", 1), time.time(), []
    for number in range(2, 8):
        # The page before came 12 s ago, as far as the pass can tell.
        monkeypatch.setattr("h2hdb_ingest.steps.scan.time.time", lambda: time.time_ns() / 1e9 + 12)
        summary = library.sync(settle=5)
        books.append(summary.books_built)
        (folder / f"{number}.jpg").write_bytes(page(number))
    assert (books, summary.next_work_at < math.inf) == ([1, 0, 0, 0, 0, 0], True)
    assert summary.next_work_at > start + 20
    monkeypatch.setattr("h2hdb_ingest.steps.scan.time.time", lambda: time.time_ns() / 1e9 + 21)
    assert (library.sync(settle=5).books_built, len(library.members(1))) == (1, 9)


@pytest.mark.parametrize("mount_point", [False, True])
def test_health_follows_a_store_that_is_mounted_later(library, mount_point):
    library.add_many(1)
    library.sync()
    disk = library.store.rename(library.home / "disk")
    if mount_point:
        library.store.mkdir()
    library.configure("resident", poll_seconds=0.2)
    service = library.start()
    assert "state is not in" in service.wait_for("Pass failed")["cause"]
    assert library.store.exists() == mount_point
    if mount_point:
        library.store.rename(library.home / "hidden")
    disk.rename(library.store)
    service.wait_for("Recovered")
    wait_until(lambda: library.call("health").returncode == 0)


def test_a_readers_lock_is_not_called_another_ingest(library):
    library.add_many(1)
    with closing(sqlite3.connect(library.config.sqlite_path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM sqlite_master").fetchone()
        done = library.call("--once")
    assert (done.returncode, "locked by another program" in done.stderr) == (4, True)


def test_a_downloader_that_keeps_the_lease_is_mentioned(library, in_every_process):
    in_every_process("import h2hdb_ingest.resident.service as s; s._BLOCKED_SECONDS = 0")
    library.add_many(1)
    library.sync()
    library.core.claim_download_turn(lease_seconds=300)
    library.configure("resident", poll_seconds=0.2)
    cause = library.start().wait_for("Changes are waiting for the lease")["cause"]
    assert cause.startswith("A downloader holds")
    assert "a downloader has held it since" in library.call("status").stdout
    wait_until(lambda: "healthy: A downloader holds" in library.call("health").stdout)


@pytest.mark.parametrize("backend", ["mariadb"], indirect=True)
def test_maintenance_may_outlast_the_lease_on_mariadb(library, strike):
    library.add_many(1)
    library.configure("resident", lease_seconds=3, heartbeat_seconds=1)
    state = library.core.get_gallery_ingest_state
    outlast = lambda: wait_until(lambda: state().lease_expires_at + 1 < time.time())  # noqa: E731
    strike("h2hdb:H2HDB.run_scheduled_database_maintenance", "after", outlast)
    library.sync()
    assert library.core.claim_download_turn(lease_seconds=5)


class Relay:
    """Passes loopback connections on to a port. Those open while it is silent stay so for good."""

    def __init__(self, port):
        self.silent, self._port, self._sockets = (
            False,
            port,
            [socket.create_server(("127.0.0.1", 0))],
        )
        self.port = self._sockets[0].getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while client := self._sockets[0].accept()[0]:
                self._sockets += [
                    client,
                    server := socket.create_connection(("127.0.0.1", self._port)),
                ]
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.silent:
                sink.sendall(data)
            if not data:
                sink.shutdown(socket.SHUT_WR)


# The schema check is one call, and on a loaded machine it alone outlasts the short patience.
IMPATIENT_ONCE_STARTED = """
import h2hdb, h2hdb_ingest.catalog.core as core
def check_compatibility(self, check=h2hdb.H2HDB.check_compatibility):
    result, core._MIN_TIMEOUT_SECONDS = check(self), 8
    return result
core._MIN_TIMEOUT_SECONDS, h2hdb.H2HDB.check_compatibility = 600, check_compatibility
"""


@pytest.mark.parametrize("backend", ["mariadb"], indirect=True)
@pytest.mark.parametrize("call", ["seal_catalog_build", "claim_gallery_ingest"])
def test_a_server_that_goes_silent_fails_the_pass_and_no_more(library, in_every_process, call):
    in_every_process(IMPATIENT_ONCE_STARTED)
    library.add_many(1)
    library.sync()
    library.add("New [2]")
    with closing(Relay((database := library.settings["core"]["database"])["port"])) as relay:
        library.configure("core", database=database | {"port": relay.port})
        library.configure(
            "resident", lease_seconds=6, heartbeat_seconds=1, settle_seconds=0, poll_seconds=1
        )
        service = library.start(fault=[f"h2hdb:H2HDB.{call}", "before", 1, "SIGSTOP"])
        service.wait_until_paused()
        relay.silent = True
        service.send_signal(signal.SIGCONT)
        service.wait_for("Pass failed")
        relay.silent = False
        service.wait_for("Recovered")
        assert service.stop() == 0
    assert set(library.publications()) == {1, 2}
