"""`prune` deletes old books and nothing else."""

import errno
import os
import random
import signal

import pytest

from h2hdb_ingest.errors import IngestError
from h2hdb_ingest.store.history import RETIRED
from support import on_both_databases
from support.checker import rot, signatures
from support.disks import fill_disk
from support.galleries import page
from support.peers import released_python

ALL = ("prune", "--older-than", 0)


def edit(library, label, **options):
    """Give gid 1 a new book, and return the previous one."""
    old = library.artifact(1)
    (library.downloads / "Book [1]" / "1.jpg").write_bytes(page(label))
    assert library.cli("--once", **options).returncode == 0 if options else library.sync()
    library.ever_published.pop(old, None)
    return old


def let_days_pass(library, days):
    library.state(f"UPDATE {RETIRED} SET since = since - ?", days * 86_400)


@pytest.fixture
def old(library):
    library.add_many(2)
    library.sync()
    return edit(library, "second")


@on_both_databases
def test_it_frees_what_it_says_and_verify_misses_nothing(library, old):
    freed, before = {"books": 1, "bytes": old.stat().st_size}, signatures(library.store)
    assert (library.answer(*ALL, "--dry-run"), signatures(library.store)) == (freed, before)
    assert "Deleted 1 historical book and freed" in library.call(*ALL).stdout
    assert not old.exists()
    assert library.answer("verify")["checked"] == 4
    assert library.answer("status")["store"]["historical"] == {"books": 0, "bytes": 0}
    assert library.sync().books_built == 0


@pytest.mark.slow
def test_age_counts_from_when_a_book_last_was_current(library, old):
    let_days_pass(library, 40)
    second = edit(library, "third")
    let_days_pass(library, 20)
    third = edit(library, "second")  # The second book is current again,
    edit(library, "fourth")  # and its clock starts anew.
    assert library.answer("prune", "--older-than", 61)["books"] == 0
    assert library.answer("prune", "--older-than", 10)["books"] == 1
    assert [book.exists() for book in (old, second, third)] == [False, True, True]


@pytest.mark.slow
def test_history_of_unknown_age_counts_as_new(library):
    library.add_many(1)
    python = released_python("1.0.0")
    library.cli("--once", python=python)
    old = edit(library, "second", python=python)
    assert library.answer("prune", "--older-than", 0.01)["books"] == 0
    assert (library.answer(*ALL)["books"], old.exists()) == (1, False)
    assert library.cli("verify", python=python).returncode == 0


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("loss", [rot, lambda book: book.unlink()], ids=["damaged", "lost"])
def test_it_accepts_a_loss(library, old, loss):
    loss(old)
    assert library.call("verify").returncode == 1
    assert library.call(*ALL).returncode == library.call("verify").returncode == 0


def test_files_that_are_not_ours_stay(library, old):
    strangers = [library.store / f"9-{'0' * 64}.cbz", library.store / "notes.txt"]
    for path in strangers:
        path.touch()
    old.unlink()
    old.symlink_to(strangers[1])
    assert library.answer(*ALL)["books"] == 0
    assert all(path.exists() for path in (*strangers, old))


def test_a_current_book_that_never_reached_komga_stays(library, strike):
    def no_room():
        raise OSError(errno.ENOSPC, "No space left on device")

    strike("h2hdb_ingest.runtime.durable.copy_to_temporary", "before", no_room, None)
    library.add_many(1)
    with pytest.raises(IngestError):
        library.run()
    assert (library.answer(*ALL)["books"], library.artifact(1).exists()) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "rebuilt"),
    [("h2hdb_ingest.sync.decide", 1), ("h2hdb:H2HDB.seal_catalog_build", 0)],
)
def test_a_book_that_a_running_pass_brings_back_is_never_missing(library, old, target, rebuilt):
    library.add("Book [1]", 1)
    running = library.start("--once", fault=[target, "after", 1, "SIGSTOP"])
    running.wait_until_paused()
    assert library.answer(*ALL)["books"] == rebuilt
    assert running.stop(signal.SIGCONT) == 0
    assert (len(running.logged("Book built")), library.artifact(1)) == (rebuilt, old)
    library.check()


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    ["h2hdb_ingest.store.history:History.unpublish", "h2hdb_ingest.runtime.durable.remove_files"],
)
def test_a_kill_is_harmless(library, old, target):
    victim = library.start(*map(str, ALL), fault=[target, "after", 1, "SIGKILL"])
    assert victim.wait(60) == -signal.SIGKILL
    assert library.call("verify").returncode == 0
    library.sync()
    assert (old.exists(), library.state("SELECT count(*) FROM artifacts")) == (False, [(2,)])


def test_another_catalog_is_refused(library, old, empty_catalog):
    empty_catalog.copy(library.config.sqlite_path)
    assert (library.call(*ALL).returncode, len(list(library.store.glob("*.cbz")))) == (2, 3)


def test_the_service_prunes_only_on_request(library, old):
    let_days_pass(library, 29)
    library.sync()
    library.configure("retention", history_days=30)
    library.sync()
    assert old.exists()
    let_days_pass(library, 1)
    library.sync()
    assert (old.exists(), library.logged("Pruned history")[0]["books"]) == (False, 1)


def test_a_book_that_cannot_be_deleted_stops_nothing(library, old, monkeypatch):
    second, unlink = edit(library, "third"), os.unlink

    def refuse(path, **options):  # Permission bits would not stop root.
        if path == old:
            raise PermissionError(errno.EACCES, "Permission denied")
        unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", refuse)
        assert (library.answer(*ALL)["books"], second.exists()) == (1, False)
        library.sync()
        assert library.logged("Cannot delete a book")[0]["path"] == old
    library.sync()
    assert not old.exists()


@pytest.fixture
def full_store(library, small_disk):
    """Return three historical books on a disk with no free byte. Two are 40 days old."""
    small_disk(library.store, "8m")
    library.add("Book [1]", {"1.jpg": page(1), "notes.bin": random.Random(0).randbytes(400_000)})
    library.sync()
    books = [edit(library, "second"), edit(library, "third")]
    let_days_pass(library, 40)
    books.append(edit(library, "fourth"))
    fill_disk(library.store / "ballast")
    return books


def test_a_full_disk_loses_only_the_books_that_are_due(library, full_store):
    assert library.answer("prune", "--older-than", 50)["books"] == 0
    freed = {"books": 2, "bytes": sum(book.stat().st_size for book in full_store[:2])}
    assert library.answer("prune", "--older-than", 30) == freed
    assert [book.exists() for book in full_store] == [False, False, True]
    assert library.call("verify").returncode == 0


@pytest.mark.slow
def test_a_full_disk_keeps_protected_books_in_a_store_without_our_tables(library, full_store):
    (library.store / "ballast").unlink()
    library.state(f"DROP TABLE {RETIRED}")
    library.state("INSERT INTO protections VALUES ('a build', ?)", full_store[0].name)
    library.state("DELETE FROM current_projection")
    fill_disk(library.store / "ballast")
    assert library.answer(*ALL)["books"] == 2
    assert set(library.store.glob("*.cbz")) == {full_store[0], library.artifact(1)}


@pytest.mark.slow
def test_freeing_too_little_on_a_full_disk_is_still_reported(library, small_disk):
    small_disk(library.store, "8m")
    library.add("Book [1]", 1)
    library.sync()
    old = edit(library, "second")
    fill_disk(library.store / "ballast")
    assert (library.answer(*ALL)["books"], old.exists()) == (1, False)
    (library.store / "ballast").unlink()
    assert library.call("verify").returncode == 0


@pytest.mark.slow
def test_retention_frees_a_full_disk(library, full_store):
    library.configure("retention", history_days=30)
    done = library.call("--once")
    assert done.returncode == 0, done.stderr
    assert [book.exists() for book in full_store] == [False, False, True]


@pytest.mark.slow
def test_a_kill_on_a_full_disk_is_harmless(library, full_store):
    fault = ["h2hdb_ingest.runtime.durable.remove_files", "after", 1, "SIGKILL"]
    assert library.start(*map(str, ALL), fault=fault).wait(60) == -signal.SIGKILL
    assert library.call("verify").returncode == 0
    assert library.answer(*ALL)["books"] == 2
    assert (library.sync().books_built, list(library.store.glob("*.pruned"))) == (0, [])
