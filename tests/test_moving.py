"""A whole library, copied to other paths as docs/upgrading.md says."""

import shutil

from support.checker import sha256
from support.library import Library


def test_a_moved_library_builds_nothing_and_queues_nothing(library, tmp_path):
    library.add_many(3)
    library.sync()
    library.add("Book [1]", 2)
    library.call("override", "hide", 3)
    library.sync()
    home = tmp_path / "elsewhere"
    moved = Library(
        home, {"sql_type": "sqlite", "database": str(home / "catalog" / "catalog.sqlite3")}
    )
    shutil.copytree(library.home, home, dirs_exist_ok=True)
    moved.configure("paths")
    books = {path.name: sha256(path) for path in library.home.rglob("*.cbz")}
    shutil.rmtree(library.home)

    assert (moved.sync().books_built, set(moved.publications())) == (0, {1, 2})
    assert {path.name: sha256(path) for path in home.rglob("*.cbz")} == books
    assert moved.call("verify").returncode == 0
