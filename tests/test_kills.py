"""SIGKILL at every durable step, and the order of flushes that a kill cannot show."""

import os
import signal

import pytest

from h2hdb_ingest.runtime.sqlite import Database
from support import wait_until
from support.galleries import page

pytestmark = pytest.mark.slow

CORE = "h2hdb:H2HDB"
STORE = "h2hdb_ingest.store.artifacts:Store"
PROJECTION = "h2hdb_ingest.komga.projection"

# Where to kill, and how many of the pass's two books may have to be built again.
POINTS = {
    "scanned": ("h2hdb_ingest.sync.scan_downloads", "after", 1, 2),
    "artifact recorded": (f"{STORE}.protect", "after", 1, 2),
    "artifact in place": (f"{STORE}.add", "after", 1, 1),
    "build begun": (f"{CORE}.begin_catalog_build", "after", 1, 0),
    "protected": (f"{CORE}.discover_catalog_sources", "before", 1, 0),
    "half staged": (f"{CORE}.stage_catalog_file_chunks", "after", 2, 0),
    "staged": (f"{CORE}.complete_catalog_source_staging", "after", 1, 0),
    "half decided": (f"{CORE}.stage_catalog_content_owners", "after", 1, 0),
    "half selected": (f"{CORE}.record_catalog_prepared_artifacts", "after", 1, 0),
    "sealed": (f"{CORE}.seal_catalog_build", "after", 1, 0),
    "committed": (f"{CORE}.publish_catalog_build_with_projection", "after", 1, 0),
    "intent written": (f"{PROJECTION}:_Projection.move", "before", 1, 0),
    "between copies": (f"{PROJECTION}.place_copy", "after", 1, 0),
    "copy removed": ("h2hdb_ingest.runtime.durable.remove_files", "after", 1, 0),
    "projected": (f"{CORE}.acknowledge_catalog_projection_finalized", "before", 1, 0),
    "pruning": (f"{CORE}.prune_catalog_build_projection", "after", 1, 0),
    "in maintenance": (f"{CORE}.run_scheduled_database_maintenance", "before", 1, 0),
}
ON_MARIADB_TOO = ("half staged", "sealed", "committed", "pruning")


@pytest.mark.parametrize(
    ("point", "backend", "komga_first"),
    [(point, "sqlite", komga_first) for point in POINTS for komga_first in (False, True)]
    + [(point, "mariadb", False) for point in ON_MARIADB_TOO],
    indirect=["backend"],
)
def test_the_next_pass_converges_after_a_kill(library, point, komga_first):
    *fault, may_rebuild = POINTS[point]
    library.configure("paths", scan_batch_galleries=1)
    library.configure("resident", komga_first=komga_first)
    _, changed, _ = library.add_many(3)
    library.sync()
    library.put_operator_file("notes.txt")
    (changed / "1.jpg").write_bytes(page("changed"))
    library.remove("Book [3]", queues=3)
    library.add("New [4]")

    victim = library.start("--once", fault=[*fault, "SIGKILL"])
    assert victim.wait(60) == -signal.SIGKILL
    wait_until(lambda: not victim.family())
    dead_token = library.core.get_gallery_ingest_state().owner_token
    assert dead_token

    assert library.sync().books_built <= may_rebuild
    assert set(library.publications()) == {1, 2, 4}
    assert library.members(2)["0001.jpg"] == page("changed")
    assert library.state("SELECT * FROM protections") == []
    assert library.state("SELECT * FROM pending_projection") == []
    assert set(library.store.glob("*.cbz")) == set(library.ever_published)
    assert not library.core.list_catalog_build_cleanup_candidates()


def test_a_sealed_build_is_resumed_whatever_the_tuning(library):
    library.add_many(3)
    library.start("--once", fault=[f"{CORE}.seal_catalog_build", "after", 1, "SIGKILL"]).wait(60)
    unfinished = library.core.get_working_catalog_build()
    assert library.state(
        "SELECT count(*) FROM protections WHERE protection_id = ?", unfinished.build_id
    ) == [(3,)]
    library.configure("paths", cbz_workers=7, scan_batch_files=5)
    library.sync()
    assert library.core.get_active_catalog_build().build_id == unfinished.build_id


def test_an_abandoned_builds_protections_are_released_before_its_rows(library, strike):
    library.add_many(1)
    library.start("--once", fault=[f"{CORE}.seal_catalog_build", "after", 1, "SIGKILL"]).wait(60)
    abandoned, holders = library.core.get_working_catalog_build().build_id, []
    library.add("New [2]")
    query = "SELECT protection_id FROM protections"
    strike(f"{CORE}.prune_catalog_build", "before", lambda: holders.append(library.state(query)))
    library.sync()
    assert holders and (abandoned,) not in holders[0]


def test_a_kill_while_pruning_books_is_finished_later(library):
    library.add_many(2)
    library.start("--once", fault=[f"{CORE}.seal_catalog_build", "after", 1, "SIGKILL"]).wait(60)
    library.remove("Book [2]")
    fault = ["h2hdb_ingest.runtime.durable.remove_files", "after", 1, "SIGKILL"]
    assert library.start("--once", fault=fault).wait(60) == -signal.SIGKILL
    library.sync()
    assert library.state("SELECT name FROM artifacts") == [(library.artifact(1).name,)]
    assert list(library.store.glob("*.cbz")) == [library.artifact(1)]


def test_a_file_put_at_a_pending_path_after_a_kill_is_not_claimed(library):
    library.add_many(2)
    library.start("--once", fault=[f"{PROJECTION}:_Projection.move", "before", 1, "SIGKILL"]).wait(
        60
    )
    assert len(library.state("SELECT * FROM pending_projection")) == 2
    assert library.komga_names() == set()
    library.put_operator_file("Book [1].cbz")
    library.sync()
    assert library.komga_names() == {"Book [1].cbz", "Book [1] [1].cbz", "Book [2].cbz"}


def test_files_are_flushed_before_they_are_renamed_and_recorded(library, monkeypatch):
    library.add_many(1)
    library.sync()
    library.remove("Book [1]", queues=1)
    library.add("New [2]")
    steps = []

    def note(owner, name, describe):
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, **k: steps.append(describe(*a)) or real(*a, **k)
        )

    def place(path):
        return os.path.relpath(path, library.home).partition("-projection-")[0]

    def statement(database, sql, *_):
        return " ".join(sql.split()[:5]) if "state" in database.path.name else ""

    note(os, "fsync", lambda fd: f"flush {place(os.readlink(f'/proc/self/fd/{fd}'))}")
    note(os, "replace", lambda _, target: f"rename into {place(target.parent)}")
    note(os, "unlink", lambda path: f"remove {place(path)}")
    note(Database, "run", statement)
    note(Database, "run_many", statement)
    library.run()
    remaining = iter(steps)
    for expected in [
        *("INSERT OR IGNORE INTO protections", "COMMIT", "rename into store", "flush store"),
        *("INSERT INTO pending_projection SELECT path_name,", "COMMIT"),
        *(
            "remove komga/Book [1].cbz",
            "flush komga",
            "DELETE FROM current_projection WHERE path_name",
        ),
        *("flush komga/.h2hdb-ingest", "rename into komga", "flush komga"),
        *("INSERT OR REPLACE INTO current_projection", "COMMIT"),
        *("UPDATE projection_revision SET current_revision =", "COMMIT"),
    ]:
        assert expected in remaining, expected
