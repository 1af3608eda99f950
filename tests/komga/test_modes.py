"""`paths.cbz_mode` opens Komga's copies to other users, and nothing else."""

import os
import stat

import pytest

from h2hdb_ingest.errors import RefusedError
from support.checker import rot


@pytest.fixture(autouse=True)
def strict_umask():
    before = os.umask(0o077)
    yield
    os.umask(before)


def mode(path):
    return f"{stat.S_IMODE(path.stat().st_mode):o}"


def modes(library):
    """Return the modes of the copies, and of the folders in Komga's."""
    paths = [*library.komga.rglob("*")]
    return {mode(p) for p in paths if p.is_file()}, {mode(p) for p in paths if p.is_dir()}


def files(library):
    return {
        path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in library.komga.rglob("*.cbz")
    }


@pytest.mark.slow
def test_a_change_of_mode_copies_nothing_again(library):
    library.configure("paths", cbz_folders="{language}/{artist}")
    library.add_many(2)
    library.sync()
    before, revision = files(library), library.revision
    assert modes(library) == ({"600"}, {"700"})
    for setting, expected in (
        ("644", ("644", "755")),
        ("0640", ("640", "750")),
        ("", ("600", "750")),
    ):
        library.configure("paths", cbz_mode=setting)
        for _ in range(2):
            assert library.sync().komga_changes == 0
        assert modes(library) == tuple({each} for each in expected)
    assert (files(library), library.revision, mode(library.komga)) == (before, revision, "755")
    assert library.call("verify").returncode == 0


def test_new_moved_and_repaired_copies_have_the_mode_and_the_store_does_not(library):
    library.configure("paths", cbz_mode="664", cbz_folders="{artist}")
    library.add("Book [1]")
    library.sync()
    library.put_operator_file("notes.txt")
    library.configure("paths", cbz_folders="{language}/{artist}")
    library.add("Book [2]", tags="artist:another")
    library.sync()
    first, second = files(library)
    rot(first)
    rot(library.artifact(int(second.stem[-2])))
    assert library.call("verify", "--repair").returncode == 0
    assert ({mode(first), mode(second)}, modes(library)[1]) == ({"664"}, {"775"})
    assert mode(library.komga / "notes.txt") == "600"
    assert {mode(book) for book in library.store.glob("*.cbz")} == {"600"}


@pytest.mark.parametrize("setting", [644, "rw-r--r--", "044", "4755", "688"])
def test_anything_but_three_octal_digits_is_refused(library, setting):
    library.configure("paths", cbz_mode=setting)
    with pytest.raises(RefusedError, match="cbz_mode"):
        library.run()
