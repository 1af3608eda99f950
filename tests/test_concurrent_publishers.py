"""Two publishers of one catalog, and a downloader."""

import fcntl
import signal
import sqlite3

import h2hdb
import pytest

from h2hdb_ingest.errors import CatalogError, LeaseBusyError, RefusedError
from h2hdb_ingest.runtime.locks import is_locked
from support import on_both_databases, wait_until
from support.galleries import page

pytestmark = pytest.mark.slow

CORE = "h2hdb:H2HDB"
LOCK = ".h2hdb-cbz-state.lock"


def pause_past_its_lease(library, target, when):
    library.configure("resident", lease_seconds=4, heartbeat_seconds=3)
    # One call runs at a time, so a pause inside a core call leaves no transaction open.
    sleeper = library.start("--once", fault=[target, when, 1, "SIGSTOP"])
    sleeper.wait_until_paused()
    library.configure("resident", lease_seconds=300)
    library.configure("paths", index_path=library.home / "second-index.sqlite3")
    return sleeper


def once_the_lease_is_free(attempt):
    def succeeds():
        try:
            return attempt()
        except LeaseBusyError:
            return None

    return wait_until(succeeds)


def test_a_rival_on_the_same_index_exits_4(library):
    library.add_many(1)
    sleeper = library.start("--once", fault=[f"{CORE}.seal_catalog_build", "after", 1, "SIGSTOP"])
    sleeper.wait_until_paused()
    rival = library.cli("--once")
    assert (rival.returncode, "Another h2hdb-ingest" in rival.stderr) == (4, True)
    assert sleeper.stop(signal.SIGCONT) == 0
    library.check()


def test_publishers_with_an_index_each_follow_one_another(library):
    first, second = library.home / "first.sqlite3", library.home / "second.sqlite3"
    for gid, index in enumerate([first, second, first, second], start=1):
        library.configure("paths", index_path=index)
        library.add(f"Book [{gid}]")
        summary = library.sync()
        assert (summary.added, summary.books_built, summary.komga_changes) == (1, 1, 1)


@on_both_databases
def test_one_paused_past_its_lease_cannot_take_komga_back(library):
    [folder] = library.add_many(1)
    sleeper = pause_past_its_lease(library, f"{CORE}.seal_catalog_build", "after")
    [its_book] = library.store.glob("*.cbz")
    (folder / "1.jpg").write_bytes(page("newer"))
    once_the_lease_is_free(library.sync)
    assert its_book.exists()  # Still protected by the publisher that prepared it.
    revision = library.revision
    assert sleeper.stop(signal.SIGCONT) == 1
    library.check()
    assert (library.revision, library.members(1)["0001.jpg"]) == (revision, page("newer"))


def test_no_newer_revision_commits_while_a_paused_one_holds_the_lock(library):
    library.add_many(1)
    sleeper = pause_past_its_lease(
        library, f"{CORE}.publish_catalog_build_with_projection", "after"
    )
    revision, old_token = library.revision, library.core.get_gallery_ingest_state().owner_token
    library.add("Newer [2]")
    library.configure("resident", poll_seconds=0.2, settle_seconds=0)
    rival = library.start()
    wait_until(lambda: library.core.get_gallery_ingest_state().owner_token != old_token)
    assert library.revision == revision
    assert sleeper.stop(signal.SIGCONT) == 1
    rival.wait_for("Pass done")
    library.check()
    assert set(library.publications()) == {1, 2}


def test_the_lock_is_held_from_the_commit_to_the_acknowledgement(library, strike):
    library.add_many(1)
    held = []
    for target in (
        f"{CORE}.publish_catalog_build_with_projection",
        "h2hdb_ingest.komga.projection.place_copy",
        f"{CORE}.acknowledge_catalog_projection_finalized",
    ):
        strike(target, "before", lambda: held.append(is_locked(library.store / LOCK)))
    library.sync()
    assert held == [True] * 3
    with (library.store / LOCK).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_komga_is_never_taken_back_to_an_older_revision(library):
    library.add_many(1)
    library.sync()
    library.state("UPDATE projection_revision SET current_revision = 99")
    library.add("New [2]")
    with pytest.raises(RefusedError, match="shows revision 99"):
        library.run()
    assert library.komga_names() == {"Book [1].cbz"}


@on_both_databases
def test_a_downloaders_turn_is_respected_and_then_released(library):
    library.add_many(1)
    library.sync()
    request = library.core.request_download(2)
    turn = library.core.claim_download_turn(lease_seconds=300)
    library.configure("resident", poll_seconds=0.2)
    service = library.start()
    service.wait_for("Service started")
    library.add("Downloaded [2]")
    assert library.cli("--once").returncode == 4
    assert set(library.publications()) == {1}
    assert library.core.finish_download_turn(turn, request)
    wait_until(
        lambda: library.core.get_gallery_ingest_state().completed_generation == turn.generation
    )
    assert set(library.publications()) == {1, 2}
    library.check()


@pytest.mark.parametrize(
    "step", ["publish_catalog_build_with_projection", "run_scheduled_database_maintenance"]
)
def test_a_failure_leaves_the_turn_unacknowledged_and_its_lease_short(library, strike, step):
    library.add_many(1)
    library.sync()
    library.add("New [2]")
    turn = library.core.claim_download_turn(lease_seconds=300)
    library.core.finish_download_turn(turn, library.core.request_download(2))

    def fail():
        raise sqlite3.OperationalError("disk I/O error")

    strike(f"{CORE}.{step}", "before", fail)
    with pytest.raises(CatalogError):
        library.run()
    state = library.core.get_gallery_ingest_state()
    assert state.phase is h2hdb.GalleryIngestPhase.ingesting
    assert state.completed_generation < turn.generation
    assert ("New [2].cbz" in library.komga_names()) == (2 in library.publications())
    # Anyone may claim it long before the five minutes are up.
    assert wait_until(
        lambda: library.core.claim_gallery_ingest(lease_seconds=2, periodic_scan=False)
    )


@on_both_databases
def test_a_commit_whose_reply_is_lost_is_resolved_by_its_receipt(library, strike):
    def lose_reply():
        raise ConnectionResetError

    library.add_many(1)
    strike(f"{CORE}.publish_catalog_build_with_projection", "after", lose_reply)
    assert library.sync().revision == library.revision > 0


def test_another_scopes_build_is_refused_until_it_is_abandoned(library):
    library.add_many(2)
    library.start("--once", fault=[f"{CORE}.seal_catalog_build", "after", 1, "SIGKILL"]).wait(60)
    build = library.core.get_working_catalog_build().build_id
    library.configure("paths", max_image_short_side=500)
    assert library.cli("--once", "--dry-run").returncode == 2
    assert "Unfinished" in library.cli("status").stdout
    refused = library.cli("--once")
    assert (refused.returncode, "abandon" in refused.stderr) == (2, True)
    assert library.core.get_working_catalog_build().build_id == build

    assert build in library.cli("abandon").stdout
    assert library.state("SELECT * FROM protections WHERE protection_id = ?", build) == []
    assert library.sync().books_built == 2
    assert len(list(library.store.glob("*.cbz"))) == 2
