"""A new catalog with its roots, on which one program is run as a whole process."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import corpus
from support.peers import RELEASES, peer_python, released_python
from support.processes import Process

RIVAL, NEWEST, RELEASE = "0.3.7", "0.30.4", "1.1.0"


class Cost(NamedTuple):
    """Of a process and all that it started."""

    seconds: float
    cpu_seconds: float
    written_mb: float

    def __str__(self):
        return "{:.2f} s ({:.2f} s CPU, {:,.0f} MB written)".format(*self)


class Site:
    exit_codes = (0,)

    def __init__(
        self, downloads, version=None, *, with_books=True, server=None, paths=None, **sections
    ):
        """Without a `version`, the program is this checkout's."""
        self._folder = tempfile.TemporaryDirectory(dir=corpus.HOME, prefix="site-")
        self._downloads = downloads
        self.home = home = Path(self._folder.name)
        install = released_python if version in RELEASES else peer_python
        self.python = install(version) if version else sys.executable
        self.komga, self.store, self.catalog = (
            home / "komga",
            home / "store",
            home / "catalog.sqlite3",
        )
        self.config_file = home / "ingest.json"
        sqlite = {"sql_type": "sqlite", "database": str(self.catalog)}
        core = {"database": server.new_database() if server else sqlite}
        paths = {"download_path": downloads, **(paths or {})}
        if version == NEWEST:
            paths["library_path"] = library = home / "library"
            for folder in ("current/acquisitions", "current/artwork", ".h2hdb-coordination"):
                (library / folder).mkdir(parents=True)
        elif with_books:
            paths |= {"cbz_path": self.komga, "artifact_store_path": self.store}
        else:
            paths |= {"cbz_path": None, "artifact_store_path": None}
        if version in (None, *RELEASES):
            paths["index_path"] = home / "index.sqlite3"
        self.config_file.write_text(
            json.dumps({"core": core, "paths": paths, **sections}, default=str)
        )
        (home / "core.json").write_text(json.dumps(core))
        self._run("-m", "h2hdb", "migrate", "--config", home / "core.json")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._folder.cleanup()

    def timed_pass(self):
        self._warm_cache()
        return self.command("--once")

    def command(self, *arguments):
        return self._run("-m", "h2hdb_ingest", *arguments, "--config", self.config_file)

    def answer(self, *arguments):
        command = ["-m", "h2hdb_ingest", *arguments, "--json", "--config", self.config_file]
        return json.loads(subprocess.check_output([self.python, *command]))

    @contextmanager
    def service(self, **sections):
        """Run the service, after replacing these sections of its configuration."""
        file = self.config_file
        file.write_text(json.dumps(json.loads(file.read_text()) | sections, default=str))
        command = [self.python, "-m", "h2hdb_ingest", "--config", file, "--log-json"]
        process = Process(command, self.home / "service.log")
        try:
            yield process
            process.stop()
        finally:
            process.destroy()

    def probed_pass(self):
        """A pass of ours with `probe.py` looking on. Returns its cost and the findings."""
        findings = self.home / "probe.json"
        probe = Path(__file__).with_name("probe.py")
        self._warm_cache()
        cost = self._run("-P", probe, findings, "--config", self.config_file, "--once")
        return cost, json.loads(findings.read_text())

    def _warm_cache(self):
        """So that the program that runs second has no advantage."""
        for folder, _, names in self._downloads.walk():
            for name in names:
                (folder / name).read_bytes()

    def _run(self, *arguments):
        os.sync()  # So that no run pays for the writes of the one before.
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        done = subprocess.run([self.python, *arguments], capture_output=True, text=True)
        seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        if done.returncode not in self.exit_codes:
            raise RuntimeError(f"{arguments} failed:\n{done.stderr[-2000:]}")
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return Cost(seconds, cpu, (after.ru_oublock - before.ru_oublock) * 512 / 1e6)
