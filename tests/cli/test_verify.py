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
