"""What the tests share: synthetic galleries, a library to run on, its checker, and real servers."""

import os
import socket
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
SAMPLES = REPOSITORY.parent / "shared" / "samples"

needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the public samples are absent")
on_both_databases = pytest.mark.parametrize("backend", ["sqlite", "mariadb"], indirect=True)


def unavailable(reason):
    """Skip the test, except in CI, which installs everything and so must run everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def wait_until(condition, seconds=60, interval=0.05):
    """Poll until `condition` is true. The timeout only ends a hang; it does not test speed."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(interval)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def let_files_age():
    """Wait three seconds: a hash is cached only if its file was unchanged for that long."""
    time.sleep(3.1)
