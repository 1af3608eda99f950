"""An error in Komga's folder affects one file at most, and never loses a book's last copy."""

import errno
import os
import shutil
import signal

import pytest

from h2hdb_ingest.errors import IngestError
from support.checker import rot
from support.galleries import page

COPY = "Book [1].cbz"
CHANGES = {
    "renamed": lambda library, folder: folder.rename(folder.with_name("Renamed [1]")),
    "edited": lambda library, folder: (folder / "1.jpg").write_bytes(page("edited")),
    "removed": lambda library, folder: library.remove(folder, queues=1),
}


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("change", CHANGES)
def test_the_last_good_copy_of_a_book_survives(library, change):
    folder, _ = library.add_many(2)
    library.sync()
    rot(library.artifact(1))
    CHANGES[change](library, folder)
    library.run()
    assert library.call("verify", "--repair").returncode == 0
    library.check()


def test_publishing_goes_on_if_komgas_folder_is_no_folder(library):
    library.add_many(1)
    library.komga.write_text("in the way")
    assert (library.run().copy_errors, set(library.publications())) == (1, {1})
    library.komga.unlink()
    assert (library.sync().copy_errors, library.komga_names()) == (0, {COPY})


def test_a_rename_moves_the_file(library, strike):
    [folder] = library.add_many(1)
    library.sync()
    inode = (library.komga / COPY).stat().st_ino
    strike(
        "h2hdb_ingest.runtime.durable.copy_to_temporary", "before", lambda: pytest.fail("copied")
    )
    CHANGES["renamed"](library, folder)
    library.configure("paths", cbz_grouping="date-yyyy")
    library.sync()
    assert (library.komga / "2020/Renamed [1].cbz").stat().st_ino == inode
    assert library.sync().komga_changes == 0


@pytest.mark.slow
@pytest.mark.parametrize("edited", [False, True])
def test_a_kill_in_mid_move_leaves_no_untracked_file(library, edited):
    [folder] = library.add_many(1)
    library.sync()
    if edited:
        CHANGES["edited"](library, folder)
    CHANGES["renamed"](library, folder)
    fault = ["h2hdb_ingest.komga.projection:_Projection._move_files", "after", 1, "SIGKILL"]
    assert library.start("--once", fault=fault).wait(60) == -signal.SIGKILL
    library.sync()
    assert library.komga_names() == {"Renamed [1].cbz"}


def test_a_modified_copy_is_not_moved_as_if_it_were_intact(library):
    [folder] = library.add_many(1)
    library.sync()
    rot(library.komga / COPY)
    CHANGES["renamed"](library, folder)
    library.sync()


def test_on_a_nearly_full_disk_what_fits_goes_in(library, small_disk):
    small_disk(library.komga)
    folder = library.add("Book [1]", {"a.bin": os.urandom(3 << 20)})
    library.sync()
    CHANGES["renamed"](library, folder)
    for gid in range(2, 6):
        library.add(f"Large [{gid}]", {"a.bin": os.urandom(2 << 20)})
        library.add(f"Small [{gid + 4}]")
    with pytest.raises(IngestError, match="books left to copy: 4"):
        library.run()
    assert library.komga_names() == {"Renamed [1].cbz", *(f"Small [{n}].cbz" for n in range(6, 10))}
    assert "Make room" in library.call("status").stdout


def test_a_current_book_that_has_no_copy_is_not_counted_as_history(library, small_disk):
    small_disk(library.komga)
    library.add("Book [1]")
    library.sync()
    library.add("Book [1]", title="Another title")
    library.add("Large [2]", {"a.bin": os.urandom(5 << 20)})
    with pytest.raises(IngestError, match="books left to copy: 1"):
        library.run()
    store = library.answer("status")["store"]
    assert (store["current"]["books"], store["historical"]["books"]) == (2, 1)
    freed = library.answer("prune", "--older-than", "0", "--dry-run")
    assert freed["bytes"] == store["historical"]["bytes"]


def test_a_file_that_cannot_be_removed_stops_nothing_and_is_named(library, monkeypatch):
    library.add_many(2)
    library.sync()
    library.remove("Book [1]", queues=1)
    unlink = os.unlink

    def refuse(path, **options):  # Permission bits would not stop root.
        if str(path).endswith(COPY):
            raise PermissionError(errno.EACCES, "Permission denied")
        unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", refuse)
        for gid in (3, 4):
            library.add(f"New [{gid}]")
            assert library.run().should_retry
    assert library.komga_names() == {COPY, "Book [2].cbz", "New [3].cbz", "New [4].cbz"}
    [error] = library.answer("status")["komga"]["items"]
    assert (error["path"], "chown" in error["remedy"]) == (str(library.komga / COPY), True)
    library.sync()
    assert library.answer("status")["komga"]["total"] == 0


def test_a_read_only_folder_does_not_stop_the_catalog(library, small_disk):
    small_disk(library.komga)
    folder, _ = library.add_many(2)
    library.sync()
    (stale := library.komga / f".h2hdb-ingest-projection-{'a' * 32}.tmp").touch()
    os.utime(stale, (0, 0))
    assert os.system(f"mount -o remount,ro {library.komga}") == 0
    CHANGES["renamed"](library, folder)
    library.remove("Book [2]", queues=2)
    library.add("New [3]")
    assert [library.run().publications for _ in range(2)] == [2, 2]
    assert "writable" in library.call("status").stdout
    assert os.system(f"mount -o remount,rw {library.komga}") == 0
    library.sync()


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("refilled_first", [False, True])
def test_nothing_is_left_behind_when_the_folder_comes_back(library, refilled_first):
    _, renamed, _ = library.add_many(3)
    library.sync()
    disk = library.komga.rename(library.home / "disk")
    if refilled_first:
        assert library.sync().komga_changes == 3
    library.remove("Book [1]", queues=1)
    renamed.rename(renamed.with_name("Renamed [2]"))
    library.add("New [4]")
    library.sync()
    library.ever_published.clear()
    assert library.call("prune", "--older-than", 0).returncode == 0
    shutil.rmtree(library.komga)
    disk.rename(library.komga)
    library.sync()
    assert library.call("verify").returncode == 0
    assert len(list(library.store.glob("*.cbz"))) == len(library.komga_names()) == 3


@pytest.mark.parametrize("in_container", [False, True])
def test_nothing_is_copied_below_a_known_mount_point(library, bind, in_container):
    for folder in (library.komga, disk := library.home / "disk"):
        folder.mkdir()
    bind(library.komga, disk)
    library.add_many(2)
    library.sync()
    bind(library.komga)
    if in_container:  # It is given the host's bare mount point.
        bind(library.komga, library.komga)
    library.remove("Book [1]", queues=1)
    assert (library.run().publications, os.listdir(library.komga)) == (1, [])
    assert "not mounted" in library.call("status").stdout
    if in_container:
        bind(library.komga)
    bind(library.komga, disk)
    library.sync()
    (library.komga / "Book [2].cbz").unlink()
    assert library.sync().komga_changes == 1


def test_names_hold_no_controls_and_no_reversed_text(library):
    library.add("a\x85b\u2028c\u202ed\u2066e [1]")
    library.sync()
    assert library.komga_names() == {"a_b_c_d_e [1].cbz"}
