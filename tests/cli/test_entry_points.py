"""Starting the program: quickstart, bootstrap, the start-up checks and the log."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import h2hdb
import httpx
import pytest

from h2hdb_ingest import __version__, bootstrap
from h2hdb_ingest.config import load_config
from support import on_both_databases, wait_until
from support.checker import signatures
from support.galleries import page
from support.processes import Process

BOOTSTRAP = ("-m", "h2hdb_ingest.bootstrap")


def installed(name, *arguments):
    command = [Path(sys.executable).with_name(name), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def assert_refused(done, cause):
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert len([line for line in done.stderr.splitlines() if "[INFO]" not in line]) <= 2


@pytest.mark.parametrize("name", ["h2hdb-ingest", "h2hdb-ingest-bootstrap"])
def test_the_installed_commands_run(name):
    assert installed(name, "--version").stdout == f"{name} {__version__}\n"
    assert installed(name).returncode == 2


def test_the_flag_comes_before_the_environment(library, monkeypatch):
    monkeypatch.setenv("H2HDB_INGEST_CONFIG", str(library.home / "absent.json"))
    assert_refused(installed("h2hdb-ingest-bootstrap"), "absent.json")
    assert library.call("status").returncode == 0


class TestQuickstart:
    @pytest.mark.slow
    def test_it_publishes_samples_and_a_second_run_overwrites_nothing(self, tmp_path):
        first = installed("h2hdb-ingest", "quickstart", "--into", tmp_path / "a home")
        home = tmp_path / "a home"
        assert first.returncode == 0
        assert sorted(len(os.listdir(series)) for series in home.glob("komga/*")) == [1, 1, 1, 2]
        assert (home / "komga" / "Lighthouse Log" / "Lighthouse Log.cbz").exists()
        config = load_config(home / "ingest.json")
        assert config.paths.local_books and config.is_komga_first
        assert config.deduplication.prefer_complete and config.retention.history_days == 90
        assert all(dict(config.schedule).values()) and config.schedule.backup_path.is_dir()
        for name in ("local_books", "komga_first", "prefer_complete", "history_days", "schedule"):
            assert name in first.stdout
        edited = (home / "ingest.json").read_text() + "\n\n"
        (home / "ingest.json").write_text(edited)
        before = signatures(home / "komga"), signatures(home / "downloads")
        again = installed("h2hdb-ingest", "quickstart", "--into", home)
        assert (again.returncode, "turned on" in again.stdout) == (0, False)
        assert (signatures(home / "komga"), signatures(home / "downloads")) == before
        assert (home / "ingest.json").read_text() == edited

    @pytest.mark.slow
    def test_it_says_what_it_left_out_and_its_last_lines_can_be_pasted(self, tmp_path):
        (home := tmp_path / "it's a home").mkdir()
        command = [Path(sys.executable).with_name("h2hdb-ingest"), "quickstart"]
        bare = {"PATH": os.defpath}
        said = subprocess.check_output(command, cwd=home, env=bare, text=True)
        assert "Left out 1 duplicate and 1 spam page" in said
        lines = said.partition("such as status:\n")[2].partition("\n\n")[0]
        assert "5 in the library" in subprocess.check_output(
            ["sh", "-ec", lines], env=bare, text=True
        )
        core = h2hdb.H2HDB(h2hdb.load_config(home / "library" / "core.json"))
        assert core.get_catalog_revision().revision == 1
        config_file = home / "library" / "ingest.json"
        assert (
            installed("h2hdb-ingest", "--config", config_file, "similar", "--json").stdout == "[]\n"
        )

        service = Process([*shlex.split(said.splitlines()[-1]), "127.0.0.1:0"], tmp_path / "log")
        try:
            link = wait_until(lambda: re.search(r"http://\S+", service.log.read_text()))[0]
            first_view = httpx.get(link, follow_redirects=True, timeout=60, trust_env=False)
            assert "verdict good" in first_view.text
        finally:
            service.destroy()

    @pytest.mark.slow
    def test_it_takes_a_folder_of_ones_own_and_refuses_a_wrong_one(self, library, tmp_path):
        def quickstart(downloads, home, side=8):
            flags = ["--into", home, "--short-side", side]
            return installed("h2hdb-ingest", "quickstart", downloads, *flags)

        assert_refused(quickstart(tmp_path / "absent", tmp_path / "new"), "No such file")
        assert_refused(quickstart(library.downloads, tmp_path / "new"), "no gallery")
        library.add_many(1)
        assert_refused(quickstart(library.downloads, library.downloads / "x"), "never written to")
        assert_refused(quickstart(tmp_path / "new/komga/raw", tmp_path / "new"), "needs for books")
        assert quickstart(library.downloads, tmp_path / "new").returncode == 0
        assert os.listdir(tmp_path / "new" / "komga") == ["Book [1].cbz"]
        assert_refused(quickstart(tmp_path, tmp_path / "new"), "already set up")
        assert_refused(quickstart(library.downloads, tmp_path / "new", 9), "max_image_short_side")

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("layout", "folders"), [("books", "Book [1]"), ("artists", "someone/Book [1]")]
    )
    def test_it_offers_layouts_and_formats(self, library, tmp_path, layout, folders):
        library.add_many(1)
        command = ["h2hdb-ingest", "quickstart", library.downloads, "--into", tmp_path / "new"]
        assert (
            "Komga or Kavita" in installed(*command, "--layout", layout, "--format", "webp").stdout
        )
        with zipfile.ZipFile(tmp_path / "new" / "komga" / folders / "Book [1].cbz") as book:
            assert (b"<Series>" in book.read("ComicInfo.xml"), book.namelist()[1]) == (
                True,
                "0001.webp",
            )
        assert_refused(installed(*command, "--layout", "flat"), "paths.cbz_folders")

    @pytest.mark.slow
    def test_the_series_layout_groups_a_collection_that_has_no_gid(self, library, tmp_path):
        for chapter in "Chapter 1", "Chapter 2":
            (library.add(f"Salt Road/{chapter}") / "galleryinfo.txt").unlink()
        command = ["h2hdb-ingest", "quickstart", library.downloads, "--into", tmp_path / "new"]
        for _ in range(2):
            assert installed(*command, "--layout", "series").returncode == 0
        books = (tmp_path / "new" / "komga").rglob("*.cbz")
        assert [book.parent.name for book in books] == ["Salt Road", "Salt Road"]


class TestBootstrap:
    @pytest.mark.slow
    @on_both_databases
    def test_it_publishes_once_and_only_once(self, library):
        (library.downloads / "stray.txt").touch()
        assert_refused(library.call(main=bootstrap.main), "no gallery")
        library.add_many(1)
        assert library.cli(program=BOOTSTRAP).returncode == 0
        library.add("New [2]")
        assert_refused(library.call(main=bootstrap.main), "already has revision")
        assert set(library.publications()) == {1}
        assert library.core.claim_download_turn(lease_seconds=5)

    def test_the_lease_comes_before_the_revision(self, library):
        library.add_many(1)
        library.sync()
        library.core.claim_gallery_ingest(lease_seconds=300, periodic_scan=True)
        assert_refused(library.call(main=bootstrap.main), "holds the catalog's lease")

    @pytest.mark.slow
    def test_once_finishes_what_committed_before_a_crash(self, library):
        library.add_many(1)
        fault = ["h2hdb:H2HDB.publish_catalog_build_with_projection", "after", 1, "SIGKILL"]
        assert library.start("--once", fault=fault).wait(60) == -signal.SIGKILL
        assert_refused(library.call(main=bootstrap.main), "--once")
        assert library.cli("--once").returncode == 0
        library.check()


@pytest.mark.parametrize("flags", [[], ["--once"]])
class TestStartup:
    @pytest.mark.slow
    def test_it_never_creates_or_migrates_a_catalog(self, library, flags):
        library.add_many(1)
        catalog = library.config.sqlite_path
        catalog.unlink()
        assert_refused(library.cli(*flags), "does not exist")
        assert not catalog.exists()
        catalog.touch()
        assert_refused(library.cli(*flags), "h2hdb migrate")
        assert catalog.stat().st_size == 0

    @pytest.mark.slow
    def test_an_empty_or_missing_download_folder_is_refused(self, library, flags):
        assert_refused(library.cli(*flags), "no gallery")
        library.downloads.rmdir()
        assert_refused(library.cli(*flags), "Cannot read the download folder")
        assert not library.store.exists()


class TestLog:
    @pytest.mark.slow
    def test_events_go_through_the_cores_level_and_file(self, library):
        library.add_many(1)
        library.configure("core", logger={"level": "info", "file": library.home / "log"})
        done = library.cli("--once")
        for event in ("Scan done", "Book built", "Maintenance done", "Pass done"):
            assert event in done.stderr and event in (library.home / "log").read_text()
        library.configure("core", logger={"level": "warning"})
        library.add("No gid")
        [line] = library.cli("--once").stderr.splitlines()
        assert "Gallery held back" in line

    @pytest.mark.slow
    def test_every_line_is_json_on_request(self, library):
        library.add_many(1)
        events = [json.loads(x) for x in library.cli("--once", "--log-json").stderr.splitlines()]
        assert (events[-1]["event"], events[-1]["level"], events[-1]["added"]) == (
            "Pass done",
            "info",
            1,
        )
        library.remove("Book [1]")
        assert json.loads(library.cli("--once", "--log-json").stderr)["event"] == "Failed"

    @pytest.mark.slow
    def test_a_terminal_gets_a_bar_and_a_summary(self, library):
        library.add_many(1)
        library.add("Slow [2]", {"1.png": page(1, (6000, 8000), "PNG")})
        screen, terminal = pty.openpty()
        command = [sys.executable, "-m", "h2hdb_ingest", "--config", library.config_file, "--once"]
        shown, env = b"", os.environ | {"TERM": "xterm"}
        with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=env) as process:
            os.close(terminal)
            with suppress(OSError):  # How Linux ends a terminal's output.
                while True:
                    shown += os.read(screen, 4096)
        os.close(screen)
        assert process.returncode == 0
        assert re.search(rb"\d of 2 (books|galleries)", shown)
        assert b"lists 2 of 2 galleries" in shown and b"[INFO]" not in shown
