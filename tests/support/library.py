"""One download folder with its catalog and both roots, and the ways to run the product on it."""

import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import anyio
import h2hdb
from structlog.testing import capture_logs

from h2hdb_ingest.catalog.core import Catalog
from h2hdb_ingest.catalog.lease import leased_turn
from h2hdb_ingest.cli.main import main
from h2hdb_ingest.config import load_config
from h2hdb_ingest.errors import causes
from h2hdb_ingest.resident.turn import run_partial_pass, run_pass
from h2hdb_ingest.resident.turn import signatures as pass_signatures
from h2hdb_ingest.runtime.progress import Progress
from h2hdb_ingest.steps.context import Options
from support.checker import check_invariants, signatures
from support.galleries import write_gallery
from support.processes import Process

STATE = ".h2hdb-cbz-state.sqlite3"


class Library:
    def __init__(self, home, database):
        self.home = home
        self.downloads, self.komga, self.store = home / "downloads", home / "komga", home / "store"
        self.downloads.mkdir(parents=True)
        self.config_file = home / "ingest.json"
        self.settings = {
            "core": {"database": database},
            "paths": {
                "download_path": str(self.downloads),
                "cbz_path": str(self.komga),
                "artifact_store_path": str(self.store),
            },
        }
        self.configure("paths")
        self.core = h2hdb.H2HDB(h2hdb.CoreConfig.model_validate(self.settings["core"]))
        self.events = []
        self.processes = []
        # What the checker expects.
        self.operator_files = {}
        self.expected_downloads = set()
        self.ever_published = {}

    def configure(self, section, **settings):
        self.settings.setdefault(section, {}).update(settings)
        self.config_file.write_text(json.dumps(self.settings, default=str))

    def without_books(self):
        index = self.home / "index.sqlite3"
        self.configure("paths", cbz_path=None, artifact_store_path=None, index_path=index)
        return self

    @property
    def config(self):
        return load_config(self.config_file)

    def add(self, locator, pages=2, **info):
        return write_gallery(self.downloads / locator, pages, **info)

    def add_many(self, count, first=1):
        return [self.add(f"Book [{gid}]", 1) for gid in range(first, first + count)]

    def remove(self, locator, *, queues=None):
        shutil.rmtree(self.downloads / locator)
        self.expected_downloads |= {queues} - {None}

    def put_operator_file(self, name, content=b"the operator's own"):
        (self.komga / name).parent.mkdir(parents=True, exist_ok=True)
        (self.komga / name).write_bytes(content)
        self.operator_files[name] = content

    def sync(self, **options):
        """Run one pass in this process, then check the invariants."""
        with self._untouched_downloads():
            summary = self.run(**options)
        self.check()
        return summary

    def run(self, **options):
        async def take_turn():
            config = self.config
            config.index_path.parent.mkdir(exist_ok=True)
            async with leased_turn(Catalog(config), Progress()) as turn:
                return await run_pass(turn, Options(**options))

        return self._run(take_turn)

    def run_partial(self, *folders):
        """Run the pass that the service makes when it knows these folders to have changed."""
        catalog, options = Catalog(self.config), Options(folders=frozenset(folders))
        return self._run(
            run_partial_pass, catalog, Progress(), options, pass_signatures(self.config)
        )

    def _run(self, function, *arguments):
        with capture_logs() as self.events:
            try:
                return anyio.run(function, *arguments)
            except ExceptionGroup as group:
                raise causes(group)[0] from None

    def check(self):
        check_invariants(self)

    def cli(self, *arguments, program=("-m", "h2hdb_ingest"), python=sys.executable, env=None):
        command = [python, *program, *map(str, arguments), "--config", self.config_file]
        with self._untouched_downloads():
            return subprocess.run(
                command, capture_output=True, text=True, timeout=120, env=os.environ | (env or {})
            )

    def call(self, *arguments, main=main):
        """Like `cli`, but in this process, which is quicker and sees injected faults."""
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            code = main([*map(str, arguments), "--config", str(self.config_file)])
        return subprocess.CompletedProcess(arguments, code, out.getvalue(), err.getvalue())

    def answer(self, *arguments):
        done = self.call(*arguments, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def start(self, *arguments, fault=None, python=sys.executable):
        """Start the real command in the background, optionally with a `support.faults` fault."""
        program = ["-m", "h2hdb_ingest"]
        if fault:
            program = [Path(__file__).with_name("faults.py"), json.dumps(fault)]
        command = [python, *program, "--config", self.config_file, "--log-json", *arguments]
        self.processes.append(Process(command, self.home / f"log-{len(self.processes)}"))
        return self.processes[-1]

    def logged(self, event):
        return [entry for entry in self.events if entry["event"] == event]

    @property
    def revision(self):
        return self.core.get_catalog_revision().revision

    def sources(self):
        page = self.core.list_catalog_sources(limit=200)
        return {gallery.gallery_name: gallery for gallery in page.galleries}

    def files(self, name):
        build = self.core.get_active_catalog_build().build_id
        return {f.name: f for f in self.core.list_catalog_build_files(build, name, limit=200).files}

    def publications(self):
        page = self.core.list_publications(limit=200)
        return {publication.gid: publication for publication in page.publications}

    def winners(self):
        return {publication.source_gallery_name for publication in self.publications().values()}

    def artifact(self, gid):
        return self.publications()[gid].artifacts[0].location

    def members(self, gid):
        with zipfile.ZipFile(self.artifact(gid)) as book:
            return {name: book.read(name) for name in book.namelist()}

    def komga_names(self):
        return {str(path.relative_to(self.komga)) for path in self.komga.rglob("*.cbz")}

    def held_back(self):
        return dict(
            self.query(
                self.config.index_path,
                "SELECT locator, cause FROM galleries WHERE problem = 'held back'",
            )
        )

    def state(self, sql, *values):
        return self.query(self.store / STATE, sql, *values)

    @staticmethod
    def query(path, sql, *values):
        with closing(sqlite3.connect(path, autocommit=True)) as database:
            return database.execute(sql, values).fetchall()

    @contextmanager
    def _untouched_downloads(self):
        before = signatures(self.downloads)
        yield
        assert signatures(self.downloads) == before
