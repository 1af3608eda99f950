"""A command running in the background, with its JSON log."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from support import wait_until


class Process(subprocess.Popen):
    def __init__(self, command, log):
        self.log = log
        with log.open("w") as file:
            super().__init__(command, stdout=file, stderr=file, start_new_session=True)

    def logged(self, event):
        lines = self.log.read_text().split("\n")[:-1]
        entries = (json.loads(line) for line in lines if line.startswith("{"))
        return [entry for entry in entries if entry["event"] == event]

    def wait_for(self, event, count=1):
        def has_come():
            ended = self.poll() is not None
            found = self.logged(event)[count - 1 :]
            assert found or not ended, self.log.read_text()
            return found

        return wait_until(has_come)[0]

    def wait_until_paused(self):
        wait_until(lambda: _processes().get(self.pid, "?")[0] == "T")

    def family(self):
        """The ids of all living processes that this one started, directly or not."""
        return [
            pid
            for pid, (state, session) in _processes().items()
            if session == self.pid != pid and state != "Z"
        ]

    def workers(self):
        return [pid for pid in self.family() if b"spawn_main" in _read(f"/proc/{pid}/cmdline")]

    def stop(self, signal_number=signal.SIGTERM):
        self.send_signal(signal_number)
        return self.wait(60)

    def destroy(self):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()


def _read(path):
    with suppress(OSError):
        return Path(path).read_bytes()
    return b""


def _processes():
    stats = {int(p): _read(f"/proc/{p}/stat") for p in os.listdir("/proc") if p.isdigit()}
    fields = {pid: stat.rpartition(b")")[2].split() for pid, stat in stats.items() if stat}
    return {pid: (rest[0].decode(), int(rest[3])) for pid, rest in fields.items()}
