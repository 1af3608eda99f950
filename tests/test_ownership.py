"""A command that runs as root leaves nothing that locks out the library's owner."""

import os
import tempfile
from pathlib import Path

import pytest

from h2hdb_ingest.errors import as_ingest_error
from h2hdb_ingest.resident.process import request_pass
from h2hdb_ingest.runtime.locks import is_locked
from h2hdb_ingest.runtime.ownership import create_owned

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
OWNER = (4321, 4322)


def owner_of(path):
    return path.stat().st_uid, path.stat().st_gid


@pytest.mark.slow
def test_all_that_root_creates_belongs_to_the_owner_of_its_folder(library):
    library.configure("paths", cbz_folders="{artist}/{name}", cbz_grouping="date-yyyy-mm")
    library.configure("paths", index_path=library.home / "cache" / "new" / "index.sqlite3")
    library.configure("core", logger={"file": library.home / "logs" / "ingest.log"})
    library.add_many(2)
    library.downloads.chmod(0o700)
    for path in (library.home, library.config.sqlite_path.parent, library.config.sqlite_path):
        os.chown(path, *OWNER)
    roots_own = {library.config_file, library.downloads, *library.downloads.rglob("*")}
    for command in (
        *("--once", "override hide 1", "--once", "compact", "prune --older-than 0"),
        *("similar", "verify --repair", "abandon", "status"),
    ):
        done = library.call(*command.split())
        assert done.returncode == 0, done.stderr
        request_pass(library.config)
        assert {p for p in library.home.rglob("*") if owner_of(p) != OWNER} == roots_own, command


def test_a_link_gives_none_of_roots_files_away(tmp_path):
    (folder := tmp_path / "store").mkdir()
    os.chown(folder, *OWNER)
    for link in (os.symlink, os.link):
        (target := tmp_path / link.__name__).touch()
        link(target, folder / link.__name__)
        create_owned(folder / link.__name__)
        assert target.stat().st_uid == 0


def test_a_lock_file_that_root_left_is_named_with_its_remedy():
    with tempfile.TemporaryDirectory() as folder:  # Only root can enter `tmp_path`.
        os.chown(folder, *OWNER)
        (lock := Path(folder, "once.lock")).touch(0o600)
        os.seteuid(OWNER[0])
        try:
            with pytest.raises(PermissionError) as raised:
                is_locked(lock)
            message = str(as_ingest_error(raised.value))
        finally:
            os.seteuid(0)
    assert (str(lock) in message, f"sudo chown -R {OWNER[0]}:" in message) == (True, True)
