import shutil

import pytest

from support.checker import rot
from support.galleries import page


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("damaged", [["book"], ["copy"], ["book", "copy"]])
def test_damage_is_found_and_the_exact_bytes_are_restored(library, damaged):
    library.add("Book [1]", {"1.png": page(1, (900, 900), "PNG")})
    library.sync()
    assert library.call("verify").returncode == 0
    paths = {"book": library.artifact(1), "copy": library.komga / "Book [1].cbz"}
    for name in damaged:
        rot(paths[name])
    found = library.call("verify")
    assert found.returncode == 1
    assert [name for name, path in paths.items() if f"Damaged: {path}" in found.stdout] == damaged
    assert library.call("verify", "--repair").returncode == 0
    library.check()
    assert library.sync().komga_changes == 0


def test_what_cannot_be_restored_is_named_and_left_as_it_is(library):
    [folder] = library.add_many(1)
    library.sync()
    historical = library.artifact(1)
    (folder / "1.jpg").write_bytes(page("newer"))
    library.sync()
    rot(historical)
    remains = historical.read_bytes()
    done = library.call("verify", "--repair")
    assert (done.returncode, f"Cannot restore: {historical}" in done.stdout) == (1, True)
    assert historical.read_bytes() == remains


def test_a_copy_is_not_repaired_from_a_damaged_book(library):
    [folder] = library.add_many(1)
    library.sync()
    book, copy = library.artifact(1), library.komga / "Book [1].cbz"
    (folder / "1.jpg").write_bytes(page("no rebuild gives the old bytes"))
    book.write_bytes(b"lost")
    rot(copy)
    remains = copy.read_bytes()
    done = library.call("verify", "--repair")
    assert (done.returncode, done.stderr, copy.read_bytes()) == (1, "", remains)
    assert f"Cannot restore: {copy}" in done.stdout
    assert "Checked 2 files: 2 damaged, 0 repaired." in done.stdout


def faults(library, *flags):
    findings = library.answer("verify", *flags)["findings"]
    return {(finding["fault"], finding["path"]) for finding in findings}


def test_it_compares_with_the_catalog_and_needs_no_index(library):
    library.add_many(3)
    library.sync()
    lost_book, lost_copy = library.artifact(1), library.komga / "Book [1].cbz"
    library.state("DELETE FROM current_projection WHERE path_name = 'Book [1].cbz'")
    library.state("DELETE FROM artifacts WHERE gid = 1")
    for path in (lost_book, lost_copy, library.config.index_path):
        path.unlink()
    assert faults(library) == {("missing", str(lost_book)), ("missing", str(lost_copy))}
    found = library.call("verify", "--repair")
    assert (found.returncode, "Make a pass" in found.stdout) == (1, True)
    library.sync()
    assert library.call("verify").returncode == 0


def test_it_names_a_copy_whose_book_is_no_longer_current(library):
    library.add_many(2)
    library.sync()
    backups = {
        root: shutil.copytree(root, f"{root}-old") for root in (library.store, library.komga)
    }
    library.remove("Book [2]", queues=2)
    library.sync()
    for root, backup in backups.items():
        shutil.copytree(backup, root, dirs_exist_ok=True)
    assert faults(library) == {("outdated", str(library.komga / "Book [2].cbz"))}
    library.sync()
    assert faults(library) == set()


def test_it_says_so_if_it_cannot_compare(library, strike):
    def fail():
        raise OSError("cut short")

    library.add_many(1)
    library.sync()
    library.add("New [2]")
    strike("h2hdb_ingest.sync.project", "before", fail)
    with pytest.raises(OSError, match="cut short"):
        library.run()
    result = library.answer("verify")
    assert (result["damaged"], "cut short" in result["not_compared"]) == (0, True)
    library.config.sqlite_path.unlink()
    assert "Not compared with the catalog" in library.call("verify").stdout


@pytest.mark.slow
def test_copies_that_an_older_store_does_not_track_are_named_and_safely_deleted(library):
    library.add_many(1)
    library.sync()
    backup = shutil.copytree(library.store, library.home / "backup")
    library.add("New [2]")
    changing = library.add("Changing [3]")
    library.sync()
    (changing / "1.jpg").write_bytes(page("newer"))
    shutil.rmtree(library.store)
    shutil.copytree(backup, library.store)
    library.put_operator_file("Mine.cbz")
    library.run()
    untracked = [str(library.komga / name) for name in ("Changing [3].cbz", "New [2].cbz")]
    assert len(library.komga_names()) == 6
    assert library.answer("verify", "--repair")["untracked"] == untracked
    assert library.answer("status")["untracked"] == {"total": 2, "items": untracked}
    assert "--delete-untracked" in library.call("status").stdout

    result = library.answer("verify", "--delete-untracked")
    assert (result["untracked"], result["untracked_deleted"]) == (untracked[:1], untracked[1:])
    # The other is the last copy of an older version, so it is the user's to delete.
    assert library.komga_names() == {
        *("Book [1].cbz", "New [2] [2].cbz", "Changing [3] [3].cbz", "Changing [3].cbz", "Mine.cbz")
    }
