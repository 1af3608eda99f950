"""Asking Komga to scan, against a stand-in on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import REPOSITORY

KEY = "a-secret-key"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append((self.path, self.headers["X-API-Key"]))
        if self.server.status is None:
            self.rfile.read()  # Until the client gives up.
            return
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def komga(library):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status = [], 202
        url = f"http://127.0.0.1:{server.server_port}/base/"
        library.configure("komga", url=url, library_id="0A/B", api_key=KEY)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_komga_is_asked_only_after_a_change(library, komga):
    library.add_many(1)
    library.sync()
    library.sync()
    assert komga.requests == [("/base/api/v1/libraries/0A%2FB/scan", KEY)]


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(("status", "cause"), [(401, "401"), (307, "307"), (None, "no answer")])
def test_a_failure_is_a_warning_and_is_retried(library, komga, monkeypatch, status, cause):
    library.add_many(1)
    komga.status = status
    with monkeypatch.context() as patch:
        if status is None:
            patch.setattr("h2hdb_ingest.komga.api.TIMEOUT_SECONDS", 2)
        assert library.sync().should_retry
    assert cause in library.logged("Cannot ask Komga to scan")[0]["cause"]
    assert KEY not in str(library.events)
    komga.status = 202
    assert not library.sync().should_retry
    assert len(komga.requests) == 2


@pytest.mark.slow
def test_the_service_asks_once_more_later(library, komga, in_every_process):
    in_every_process("import h2hdb_ingest.steps.project as p; p.RESCAN_SECONDS = 1")
    library.add_many(1)
    library.configure("resident", settle_seconds=0)
    service = library.start()
    service.wait_for("Asked Komga to scan", 2)
    assert service.stop() == 0
    library.sync()
    assert len(komga.requests) == 2


def test_compose_passes_the_key_that_the_manual_names():
    assert "${KOMGA_API_KEY}" in (REPOSITORY / "docs" / "configuration.md").read_text()
    ingest = (REPOSITORY / "docker" / "compose.yaml").read_text().partition("  ingest:")[2]
    assert "KOMGA_API_KEY: ${KOMGA_API_KEY" in ingest.partition("\n\n")[0]
