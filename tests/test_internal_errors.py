"""A bug here or in a dependency fails the pass, and is never blamed on the user's data."""

import sqlite3

import pytest

from h2hdb_ingest.runtime.sqlite import Database
from support.galleries import page

BREAKAGES = {
    "a decoder is gone": "import imagecodecs; imagecodecs.png_decode = None",
    "a library is gone": "import sys; sys.modules['imagecodecs'] = None",
    "the resizer fails": "import pic_scale; pic_scale.resize = lambda *_: int('x')",
    "Pillow cannot open": "import PIL.Image; PIL.Image.open = lambda *_, **__: int('x')",
    "Pillow lacks a format": "import sys; sys.modules['PIL._webp'] = None",
}


@pytest.mark.slow
@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_broken_imaging_library_publishes_no_book(library, in_every_process, breakage):
    library.add("Book [1]", {f"1.{kind}": page(1, (900, 1200), kind) for kind in ("png", "webp")})
    in_every_process(BREAKAGES[breakage])
    done = library.cli("--once")
    assert (done.returncode, "no fault of its own" in done.stderr) == (1, True), done.stderr
    assert (library.revision, list(library.store.glob("*.cbz")), library.held_back()) == (0, [], {})


@pytest.mark.parametrize("sql", ["SELECT nonsense", "SELECT ?"])
def test_a_bad_query_leaves_the_index_alone(library, monkeypatch, sql, aged_files):
    library.add_many(1)
    library.sync()
    before, mapping = library.config.index_path.read_bytes(), Database.mapping
    monkeypatch.setattr(Database, "mapping", lambda database, *_: mapping(database, sql))
    with pytest.raises(sqlite3.DatabaseError):
        library.run()
    assert library.config.index_path.read_bytes() == before


def test_an_index_that_lacks_a_table_is_rebuilt(library):
    library.add_many(1)
    library.sync()
    library.query(library.config.index_path, "DROP TABLE spam")
    assert library.sync().books_built == 0
    assert "lacks spam" in library.logged("Rebuilding the index")[0]["cause"]


def test_an_old_sqlite_is_refused_at_start_up(library, in_every_process):
    library.add_many(1)
    in_every_process("import sqlite3; sqlite3.sqlite_version_info = (3, 38, 5)")
    done = library.cli("--once")
    assert (done.returncode, "3.39 or later" in done.stderr) == (2, True)
    assert not library.store.exists()


@pytest.mark.parametrize("bug", [TypeError, ValueError, KeyError, sqlite3.ProgrammingError])
def test_a_programming_error_is_not_database_trouble(library, strike, bug):
    def fail():
        raise bug

    library.add_many(1)
    strike("h2hdb:H2HDB.begin_catalog_build", "before", fail)
    with pytest.raises(bug):
        library.run()
