"""A new catalog with its roots, on which one program is run as a whole process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import corpus
from support.peers import peer_python

RIVAL, NEWEST = "0.3.7", "0.30.4"


class Site:
    def __init__(self, downloads, version=None, *, books=True, server=None):
        """Without a `version`, the program is this checkout's."""
        self._folder = tempfile.TemporaryDirectory(dir=corpus.HOME, prefix="site-")
        self._downloads = downloads
        self.home = home = Path(self._folder.name)
        self.python = peer_python(version) if version else sys.executable
        self.komga, self.catalog = home / "komga", home / "catalog.sqlite3"
        self.config_file = home / "ingest.json"
        sqlite = {"sql_type": "sqlite", "database": str(self.catalog)}
        core = {"database": server.new_database() if server else sqlite}
        paths = {"download_path": downloads}
        if version == NEWEST:
            paths["library_path"] = library = home / "library"
            for folder in ("current/acquisitions", "current/artwork", ".h2hdb-coordination"):
                (library / folder).mkdir(parents=True)
        elif books:
            paths |= {"cbz_path": self.komga, "artifact_store_path": home / "store"}
        else:
            paths |= {"cbz_path": None, "artifact_store_path": None}
        if not version:
            paths["index_path"] = home / "index.sqlite3"
        self.config_file.write_text(json.dumps({"core": core, "paths": paths}, default=str))
        (home / "core.json").write_text(json.dumps(core))
        self._run("-m", "h2hdb", "migrate", "--config", home / "core.json")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._folder.cleanup()

    def timed_pass(self):
        self._warm_cache()
        return self._run("-m", "h2hdb_ingest", "--config", self.config_file, "--once")

    def probed_pass(self):
        """A pass of ours with `probe.py` looking on."""
        findings = self.home / "probe.json"
        probe = Path(__file__).with_name("probe.py")
        self._warm_cache()
        seconds = self._run("-P", probe, findings, "--config", self.config_file, "--once")
        return {"seconds": seconds, **json.loads(findings.read_text())}

    def _warm_cache(self):
        """So that the program that runs second has no advantage."""
        for file in self._downloads.glob("*/*"):
            file.read_bytes()

    def _run(self, *arguments):
        os.sync()  # So that no run pays for the writes of the one before.
        started = time.perf_counter()
        done = subprocess.run([self.python, *arguments], capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{arguments} failed:\n{done.stderr[-2000:]}")
        return time.perf_counter() - started
